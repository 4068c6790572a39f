//! What the queue tells the loop about its next wake-up.

use std::time::Duration;

use super::*;

#[test]
fn the_first_exact_timer_is_shown_unless_an_outdated_ref_is_ahead() {
    let mut queue = new_queue();
    queue.insert(Time(1), Precision::Standard, "standard");
    let first = queue.insert(Time(2), Precision::Exact, "first");
    let second = queue.insert(Time(3), Precision::Exact, "second");
    assert_eq!(queue.first_exact(), Some((first, &"first")));

    queue.reschedule(first, Time(4));
    assert_eq!(queue.first_exact(), None);

    queue.next_wake_at();
    assert_eq!(queue.first_exact(), Some((second, &"second")));
}

#[test]
fn the_first_exact_timer_is_found_behind_standard_ones_and_in_the_overflow() {
    for standard_timers in [1, 3_000] {
        let mut queue = new_queue();
        arm_many(&mut queue, Time(1), standard_timers);
        assert_eq!(queue.earliest_exact_firing(), Time::NEVER);

        let key = queue.insert(Time(9), Precision::Exact, ());
        assert_eq!(queue.earliest_firing(), Time(1));
        assert_eq!(queue.earliest_exact_firing(), Time(9));
        assert_eq!(queue.first_exact(), Some((key, &())));

        queue.remove(key);
        assert_eq!(queue.first_exact(), None);
    }
}

#[test]
fn the_loop_wakes_for_a_cascade_unless_its_timers_are_all_cancelled() {
    let mut queue = queue_using_its_wheel();
    let first_bucket = arm_many(&mut queue, Time(10 * WIDTH), 2);
    let second_bucket = arm_many(&mut queue, Time(20 * WIDTH), 1);
    assert_eq!(queue.next_cascade(), Time(9 * WIDTH));
    assert_eq!(queue.next_wake_at(), Time(9 * WIDTH));

    queue.remove(first_bucket[1]);
    assert_eq!(queue.next_wake_at(), Time(9 * WIDTH));

    queue.remove(first_bucket[0]);
    assert_eq!(queue.next_wake_at(), Time(19 * WIDTH));

    // The live timer that is known in the second bucket says nothing of a bucket ahead of it.
    let ahead = queue.insert(Time(5 * WIDTH), Precision::Standard, ());
    queue.remove(ahead);
    assert_eq!(queue.next_wake_at(), Time(19 * WIDTH));

    queue.remove(second_bucket[0]);
    assert_eq!(queue.next_wake_at(), FAR);
}

#[test]
fn planning_a_wake_up_prunes_only_a_few_pages_and_leaves_the_rest_to_upkeep() {
    let mut queue = queue_using_its_wheel();
    for key in arm_many(&mut queue, Time(100 * WIDTH), 20 * REFS_PER_PAGE) {
        queue.remove(key);
    }

    assert_eq!(queue.next_wake_at(), Time::ZERO);
    assert_eq!(queue.wheel.len(), 4 * REFS_PER_PAGE);

    assert_eq!(finish_upkeep(&mut queue, Time::ZERO), 4);
    assert_eq!(queue.next_wake_at(), FAR);
}

#[test]
fn cancelled_timers_behind_the_next_wake_up_are_not_pruned() {
    let mut queue = queue_using_its_wheel();
    queue.insert(Time(WIDTH), Precision::Standard, ());
    let key = queue.insert(Time(10 * WIDTH), Precision::Standard, ());
    queue.remove(key);

    assert_eq!(queue.next_wake_at(), Time(WIDTH));
    assert_eq!(queue.wheel.len(), 1);
}

/// Queues whose next timers go to a heap, and to the overflow.
fn queues_with_and_without_room() -> [TimerQueue<()>; 2] {
    let mut full = new_queue();
    arm_many(&mut full, Time(WIDTH), 2_048);
    [new_queue(), full]
}

#[test]
fn a_shared_wake_up_is_at_the_last_live_timer_in_the_window() {
    for last in 1..=20 {
        for mut queue in queues_with_and_without_room() {
            for i in 0..20 {
                queue.insert(Time(10 + i * 7 % 20 * 10), Precision::Standard, ());
            }
            let cancelled = queue.insert(Time(last * 10 + 1), Precision::Standard, ());
            let postponed = queue.insert(Time(last * 10 + 2), Precision::Standard, ());
            queue.remove(cancelled);
            queue.reschedule(postponed, FAR);

            let all = queue.next_sequence();
            assert_eq!(queue.shared_wake(Time(last * 10 + 9), all), Time(last * 10));
            assert_eq!(queue.shared_wake(Time(last * 10), all), Time(last * 10));
        }
    }
}

#[test]
fn a_shared_wake_up_is_no_later_than_a_timer_that_may_not_wait() {
    let mut queue = new_queue();
    queue.insert(Time(10), Precision::Standard, ());
    queue.insert(Time(90), Precision::Standard, ());
    let before_the_young_one = queue.next_sequence();
    queue.insert(Time(50), Precision::Standard, ());
    assert_eq!(queue.shared_wake(Time(100), before_the_young_one), Time(50));
    assert_eq!(queue.shared_wake(Time(100), queue.next_sequence()), Time(90));

    queue.insert(Time(32), Precision::Within(Duration::from_nanos(16)), ());
    assert_eq!(queue.shared_wake(Time(100), queue.next_sequence()), Time(32));
}

#[test]
fn a_crowded_window_is_not_searched_to_its_end() {
    for (timers, wake) in [(63, Time(10)), (64, Time(100)), (200, Time(100))] {
        for mut queue in queues_with_and_without_room() {
            arm_many(&mut queue, Time(10), timers);
            assert_eq!(queue.shared_wake(Time(100), queue.next_sequence()), wake);
        }
    }
}
