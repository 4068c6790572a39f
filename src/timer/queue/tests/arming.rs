//! Where a timer goes when it is armed, and what changing it costs.

use std::rc::Rc;

use super::*;

#[test]
fn postponing_and_cancelling_leave_the_reference_where_it_is() {
    let mut queue = queue_using_its_wheel();
    let key = queue.insert(Time(10 * WIDTH), Precision::Standard, ());
    let refs = queue.wheel.checked_refs();

    for deadline in [10 * WIDTH, 20 * WIDTH] {
        assert!(queue.reschedule(key, Time(deadline)));
        assert_eq!(queue.deadline(key), Some(Time(deadline)));
        assert_eq!(queue.wheel.checked_refs(), refs);
    }

    assert!(queue.remove(key));
    assert_eq!(queue.deadline(key), None);
    assert_eq!(queue.wheel.checked_refs(), refs);
}

#[test]
fn removing_a_timer_drops_its_value_at_once_in_a_queue_of_any_size() {
    let mut queue = new_queue();
    let value = Rc::new(());
    let arm = |i| queue.insert(Time(i * WIDTH), Precision::Standard, Rc::clone(&value));
    let keys: Vec<_> = (0..3_000).map(arm).collect();
    for key in keys {
        assert!(queue.remove(key));
        assert_eq!(Rc::strong_count(&value), queue.len() + 1);
    }
}

#[test]
fn the_queue_asks_for_the_time_just_before_it_starts_to_use_the_wheel() {
    let mut queue = new_queue();
    let mut asked_at = Vec::new();
    for _ in 0..2 * HEAP_ONLY_TIMERS {
        if queue.should_advance() {
            asked_at.push(queue.len());
        }
        queue.insert(FAR, Precision::Standard, ());
    }
    assert_eq!(asked_at, [HEAP_ONLY_TIMERS - 1, 2 * HEAP_ONLY_TIMERS - 1]);
    assert_eq!(queue.wheel.len(), HEAP_ONLY_TIMERS);
}

#[test]
fn a_timer_that_is_near_the_present_skips_the_wheel() {
    let mut queue = queue_using_its_wheel();
    queue.advance(Time(1_000 * WIDTH));
    queue.insert(Time(1_001 * WIDTH), Precision::Standard, ());
    assert_eq!(queue.wheel.len(), 0);
}

#[test]
fn what_does_not_fit_in_the_heaps_or_its_bucket_goes_to_the_overflow() {
    for (deadline, room) in [(Time(5), 2_048 - HEAP_ONLY_TIMERS), (Time(5 * WIDTH), 360)] {
        let mut queue = queue_using_its_wheel();
        arm_many(&mut queue, deadline, room + 10);
        let (_, in_overflow) = queue.near.checked_refs();
        assert_eq!(in_overflow.len(), 10);
    }
}
