//! Upkeep keeps passes short, and stale references few.

use super::*;

#[test]
fn stale_refs_stay_in_proportion_to_live_timers() {
    for live in [1, 100, 2_000] {
        let mut queue = new_queue();
        for i in 0..live {
            queue.insert(Time(scatter(i, 1 << 36)), Precision::Standard, ());
        }
        // More rounds than there are versions, so that they wrap.
        for i in 0..200_000 {
            let key = queue.insert(Time(scatter(i, 1 << 36)), Precision::Standard, ());
            queue.remove(key);
            assert!(
                queue.ref_count() < 3 * live as usize + 200,
                "{} for {live}",
                queue.ref_count()
            );
        }
    }
}

#[test]
fn timely_upkeep_leaves_no_sorting_to_its_passes() {
    let mut queue = new_queue();
    for i in 0..20_000 {
        queue.insert(Time((1 << 32) + scatter(i, 1 << 33)), Precision::Standard, ());
    }
    while queue.len() > 0 {
        let now = queue.next_wake_at();
        let pass = queue.begin_pass(now);
        let refs = queue.ref_count();
        let mut fired = 0;
        while let Some((due, ())) = queue.pop(&pass) {
            assert_eq!(due.deadline, now);
            queue.remove(due.key);
            fired += 1;
        }
        assert_eq!(queue.ref_count(), refs - fired);
        while queue.do_some_upkeep(now) {}
        assert!(queue.earliest_firing() > now);
    }
}

#[test]
fn no_pass_has_much_sorting_or_many_stale_refs_ahead_of_its_first_timer() {
    for cancelled in [0, 49_999] {
        let mut queue = new_queue();
        let arm = |i| queue.insert(Time((1 << 32) + scatter(i, 1_000)), Precision::Standard, ());
        let keys: Vec<_> = (0..50_000).map(arm).collect();
        // Upkeep is on time, but for the last bucket.
        for ms in 0..4_090 {
            while queue.do_some_upkeep(Time(ms << 20)) {}
        }
        for &key in &keys[..cancelled] {
            assert!(queue.remove(key));
        }
        assert!(queue.ref_count() < 2_000, "{}", queue.ref_count());
        assert!(queue.pop(&queue.begin_pass(Time(1 << 33))).is_some());
    }
}

#[test]
fn a_cascade_begins_on_time_and_moves_a_page_at_once() {
    let mut queue = queue_using_its_wheel();
    arm_many(&mut queue, Time(10 * WIDTH), 3 * REFS_PER_PAGE);

    assert_eq!(finish_upkeep(&mut queue, Time(9 * WIDTH - 1)), 0);
    assert_eq!(finish_upkeep(&mut queue, Time(9 * WIDTH)), 3);
    assert_eq!(queue.wheel.len(), 0);
}

#[test]
fn arming_does_not_sweep_while_stale_refs_are_few() {
    // A deadline for the heaps, and one for the wheel.
    for deadline in [Time(5), Time(100 * WIDTH)] {
        let mut queue = queue_using_its_wheel();
        for stale in 1..=HEAP_ONLY_TIMERS + 60 {
            let key = queue.insert(deadline, Precision::Standard, ());
            queue.remove(key);
            assert_eq!(queue.ref_count(), HEAP_ONLY_TIMERS + stale);
        }
    }
}

#[test]
fn upkeep_sweeps_a_wheel_only_while_nearly_all_its_refs_are_stale() {
    let mut queue = queue_using_its_wheel();
    // This timer comes first, so no pruning is called for.
    queue.insert(Time(5), Precision::Standard, ());
    let keys = arm_many(&mut queue, Time(10_000 * WIDTH), 20_000);
    let (first_cancelled, last_cancelled) = keys.split_at(18_000);

    for &key in first_cancelled {
        queue.remove(key);
    }
    assert_eq!(queue.next_wake_at(), Time(5));
    assert_eq!(finish_upkeep(&mut queue, Time::ZERO), 0);

    for &key in last_cancelled {
        queue.remove(key);
    }
    assert_eq!(queue.next_wake_at(), Time::ZERO);
    finish_upkeep(&mut queue, Time::ZERO);
    let limit = 8 * queue.len() + 4_096;
    assert!((limit - REFS_PER_PAGE..=limit).contains(&queue.wheel.len()), "{}", queue.wheel.len());
}

#[test]
fn an_emptied_queue_is_idle_only_once_upkeep_has_freed_its_pages() {
    let mut queue = new_queue();
    for key in arm_many(&mut queue, FAR, HEAP_ONLY_TIMERS + 100 * REFS_PER_PAGE) {
        assert!(!queue.is_idle());
        queue.remove(key);
    }
    assert!(!queue.is_idle());
    assert_eq!(queue.next_wake_at(), Time::ZERO);

    assert_eq!(finish_upkeep(&mut queue, Time::ZERO), 4);
    assert!(queue.is_idle());
    assert_eq!(queue.next_wake_at(), Time::NEVER);
}

#[test]
fn the_first_timer_armed_after_many_were_cancelled_sweeps_the_heaps() {
    let mut queue = new_queue();
    let keys = arm_many(&mut queue, Time(5), 500);
    for &key in &keys[1..] {
        queue.remove(key);
    }

    queue.insert(Time(5), Precision::Standard, ());

    assert_eq!(queue.ref_count(), 2);
}
