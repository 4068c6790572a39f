//! Timers with no deadline cost the others nothing.

use super::*;

/// Each way in which a timer comes to have no deadline.
const WAYS_TO_UNSET: [fn(&mut TimerQueue<()>, Precision) -> Key; 4] = [
    |queue, precision| queue.insert(Time::NEVER, precision, ()),
    |queue, precision| {
        let key = queue.insert(Time(1 << 40), precision, ());
        assert!(queue.reschedule(key, Time::NEVER));
        key
    },
    |queue, precision| {
        let key = start_running(queue, precision);
        assert_eq!(queue.put_back(key, (), Rearm::At(Time::NEVER)), Ok(()));
        key
    },
    |queue, precision| {
        let key = start_running(queue, precision);
        assert!(queue.reschedule(key, Time::NEVER));
        assert_eq!(queue.put_back(key, (), Rearm::At(Time(1))), Ok(()));
        key
    },
];

fn start_running(queue: &mut TimerQueue<()>, precision: Precision) -> Key {
    queue.insert(Time::ZERO, precision, ());
    let (due, ()) = queue.pop(&queue.begin_pass(Time::ZERO)).unwrap();
    due.key
}

#[test]
fn unset_timers_have_no_refs_and_can_be_listed_set_and_removed() {
    for unset in WAYS_TO_UNSET {
        for precision in [Precision::Standard, Precision::Exact] {
            let mut queue = new_queue();
            let keys: Vec<_> = (0..3_000).map(|_| unset(&mut queue, precision)).collect();

            assert_eq!(queue.ref_count(), 0);
            assert_eq!(queue.earliest_firing(), Time::NEVER);
            assert!(queue.first_exact().is_none());
            assert!(queue.is_idle());
            assert_eq!(queue.len(), keys.len());
            assert_eq!(queue.keys(), keys);

            assert!(queue.reschedule(keys[7], Time(5)));
            assert_eq!(queue.next_wake_at(), Time(5));
            let (due, ()) = queue.pop(&queue.begin_pass(Time(5))).unwrap();
            assert_eq!(due.key, keys[7]);

            for key in keys {
                assert!(queue.remove(key));
            }
            assert_eq!(queue.len(), 0);
        }
    }
}

#[test]
fn a_few_timers_stay_in_the_heaps_beside_many_unset_ones() {
    for unset in WAYS_TO_UNSET {
        let mut queue = new_queue();
        for _ in 0..10_000 {
            unset(&mut queue, Precision::Standard);
        }
        for i in 0..HEAP_ONLY_TIMERS as i64 {
            queue.insert(Time((1 << 32) + i), Precision::Standard, ());
        }
        assert_eq!(queue.ref_count(), HEAP_ONLY_TIMERS);
        assert_eq!(queue.wheel.len(), 0);
        assert_eq!(queue.next_wake_at(), Time(1 << 32));
    }
}

#[test]
fn nothing_is_due_once_the_last_deadline_is_unset_or_cancelled() {
    let endings: [fn(&mut TimerQueue<()>, Key) -> bool; 2] =
        [|queue, key| queue.reschedule(key, Time::NEVER), TimerQueue::remove];
    for end in endings {
        let mut queue = new_queue();
        queue.insert(Time::NEVER, Precision::Standard, ());
        // Enough, and close enough, to be in the heaps, the wheel and the overflow.
        let arm = |i: i64| queue.insert(Time((1 << 22) + i), Precision::Standard, ());
        let keys: Vec<_> = (0..5_000).map(arm).collect();
        for key in keys {
            assert!(end(&mut queue, key));
        }
        assert_eq!(queue.ref_count(), 0);
        assert_eq!(queue.earliest_firing(), Time::NEVER);
    }
}

#[test]
fn stale_refs_do_not_grow_with_the_number_of_unset_timers() {
    let mut queue = new_queue();
    queue.insert(Time(1), Precision::Standard, ());
    for _ in 0..10_000 {
        let key = queue.insert(Time(1 << 32), Precision::Standard, ());
        assert!(queue.reschedule(key, Time::NEVER));
        assert!(queue.ref_count() < 100, "{}", queue.ref_count());
    }
}
