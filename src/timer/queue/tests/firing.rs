//! Passes, and what can happen to a timer while it runs.

use std::time::Duration;

use super::*;
use crate::timer::queue::Due;

fn pop_at<T>(queue: &mut TimerQueue<T>, now: i64) -> Option<Due> {
    let pass = queue.begin_pass(Time(now));
    queue.pop(&pass).map(|(due, _)| due)
}

#[test]
fn a_due_timer_says_how_it_was_armed() {
    let mut queue = new_queue();
    queue.insert(Time(1), Precision::Exact, ());
    queue.insert(Time(2), Precision::Within(Duration::from_nanos(16)), ());
    let moved = queue.insert(Time(3), Precision::Standard, ());
    queue.reschedule(moved, Time(9));

    let facts = |due: Due| (due.deadline.0, due.firing_time.0, due.is_exact, due.rescheduled);
    assert_eq!(pop_at(&mut queue, 10).map(facts), Some((1, 1, true, false)));
    assert_eq!(pop_at(&mut queue, 10).map(facts), Some((2, 8, false, false)));
    assert_eq!(pop_at(&mut queue, 10).map(facts), Some((9, 9, false, true)));

    queue.put_back(moved, (), Rearm::At(Time(10))).unwrap();
    assert_eq!(pop_at(&mut queue, 10).map(facts), Some((10, 10, false, false)));
}

#[test]
fn a_timer_that_is_put_back_for_the_next_turn_waits_for_it() {
    let mut queue = new_queue();
    let key = queue.insert(Time(1), Precision::Standard, ());
    pop_at(&mut queue, 1).unwrap();

    queue.put_back(key, (), Rearm::NextTurn(Time(1))).unwrap();
    queue.check_invariants();
    assert!(pop_at(&mut queue, 5).is_none());

    queue.begin_turn();
    assert_eq!(pop_at(&mut queue, 5).map(|due| due.key), Some(key));
}

#[test]
fn rescheduling_a_running_timer_wins_over_how_it_is_put_back() {
    for rearm in [Rearm::At(Time(2)), Rearm::NextTurn(Time(2))] {
        let mut queue = new_queue();
        let key = queue.insert(Time(1), Precision::Standard, ());
        pop_at(&mut queue, 1).unwrap();

        assert!(queue.reschedule(key, Time(7)));
        assert!(pop_at(&mut queue, 7).is_none(), "it is still running");
        queue.put_back(key, (), rearm).unwrap();

        assert_eq!(pop_at(&mut queue, 7).map(|due| due.deadline), Some(Time(7)));
    }
}

#[test]
fn a_timer_that_was_removed_while_it_ran_is_not_put_back() {
    let mut queue = new_queue();
    let key = queue.insert(Time(1), Precision::Standard, "value");
    pop_at(&mut queue, 1).unwrap();

    assert!(queue.remove(key));

    assert_eq!(queue.put_back(key, "value", Rearm::At(Time(2))), Err("value"));
    assert!(queue.is_idle());
}

#[test]
fn a_timer_that_is_armed_during_a_pass_fires_in_the_next_even_if_the_pass_is_cut_short() {
    let mut queue = new_queue();
    let old = queue.insert(Time(5), Precision::Standard, ());
    let pass = queue.begin_pass(Time(5));
    let new = queue.insert(Time(1), Precision::Standard, ());

    assert_eq!(queue.pop(&pass).map(|(due, ())| due.key), Some(old));
    queue.end_pass();

    assert_eq!(pop_at(&mut queue, 5).map(|due| due.key), Some(new));
}

#[test]
fn a_new_timer_does_not_count_as_rescheduled_because_the_last_at_its_index_was() {
    let mut queue = new_queue();
    let old = queue.insert(Time(1), Precision::Standard, ());
    queue.reschedule(old, Time(2));
    queue.remove(old);

    let new = queue.insert(Time(1), Precision::Standard, ());

    assert_eq!(new.index(), old.index());
    assert!(!pop_at(&mut queue, 1).unwrap().rescheduled);
}
