use std::time::Duration;

use punctual::{MissedTicks, Precision};

use crate::common::*;
use crate::with;

#[test]
fn remote_timers_take_the_same_options_and_outlive_their_handles() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let handle = event_loop.handle();
    let start = event_loop.now();
    handle.run_at(start + 2 * MS, log.record("at")).unwrap();
    handle.timer().precision(Precision::Exact).after(MS, log.record("after")).unwrap();
    let burst = handle.timer().on_missed(MissedTicks::Burst).starting_at(start - SECOND);
    burst.every(SECOND, with!(log => move |_, _| log.push("tick"))).unwrap();
    run_for(&mut event_loop, 3 * MS);
    assert_eq!(log.entries(), ["tick", "tick", "after", "at"]);
}

#[test]
fn cancel_is_true_exactly_when_it_kept_the_callback_from_starting() {
    let pool = pool(1);
    let ran = Log::new();
    let mut expected = Vec::new();
    for i in 0..2_000 {
        let timer = pool.pick().run_after(Duration::ZERO, ran.record(i)).unwrap();
        for _ in 0..i % 8 {
            std::thread::yield_now();
        }
        if !timer.cancel() {
            expected.push(i);
        }
        assert!(!timer.cancel());
    }
    drop(pool);
    assert_eq!(ran.entries(), expected);
}

#[test]
fn a_remote_change_holds_before_the_loop_has_heard_of_it() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let handle = event_loop.handle();
    let start = event_loop.now();
    let cancelled = handle.run_after(MS, |_| panic!("it was cancelled")).unwrap();
    let moved = handle.run_after(MS, with!(log => move |cx| log.push(cx.now() - start))).unwrap();
    // Armed ahead of the two, so it runs first in the same pass.
    event_loop.run_after(
        MS,
        with!(moved => move |_| {
            assert!(cancelled.cancel() && moved.reschedule(start + 4 * MS));
        }),
    );

    run_for(&mut event_loop, 9 * MS);

    assert_eq!(log.entries(), [4 * MS]);
    assert!(!moved.reschedule(start) && !moved.cancel());
    assert_eq!(handle.stats().timers, 0);
}

#[test]
fn a_remote_periodic_timer_can_be_hastened_and_cancelled() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let handle = event_loop.handle();
    let start = event_loop.now();
    let timer =
        handle.run_every(10 * MS, with!(log => move |_, tick| log.push(tick.due - start))).unwrap();
    assert!(timer.reschedule(start + MS));
    run_for(&mut event_loop, 15 * MS);
    assert!(timer.cancel());
    run_for(&mut event_loop, 50 * MS);
    assert_eq!(log.entries(), [MS, 11 * MS]);
}

#[test]
fn a_remote_timer_that_ended_on_the_loop_cannot_be_cancelled() {
    let mut event_loop = virtual_loop();
    let handle = event_loop.handle();
    let ended = handle.run_every(MS, |cx, tick| _ = cx.cancel(tick.id)).unwrap();
    let orphaned = handle.run_after(SECOND, |_| ()).unwrap();
    run_for(&mut event_loop, 2 * MS);
    assert!(!ended.cancel());
    drop(event_loop);
    assert!(!orphaned.cancel());
    assert!(handle.run_after(MS, |_| ()).is_err());
}

#[test]
fn many_reschedules_cost_one_waiting_task() {
    let mut event_loop = virtual_loop();
    let handle = event_loop.handle();
    let timer = handle.run_after(SECOND, |_| ()).unwrap();
    turn(&mut event_loop);
    assert!((0..100).all(|i| timer.reschedule(handle.now() + i * SECOND)));
    assert_eq!(handle.stats().queued_tasks, 1);
}

#[test]
fn a_remote_timer_does_not_wait_for_the_end_of_an_io_batch() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let _peers = [(); 2].map(|()| {
        let (near, far) = ready_pair();
        let on_ready = with!(log => move |cx: &mut punctual::Context, _: &_, _| {
            log.push("io");
            cx.handle().run_after(Duration::ZERO, log.record("timer")).unwrap();
        });
        event_loop.watch(near, punctual::Interest::READ, on_ready).unwrap();
        far
    });
    turn(&mut event_loop);
    assert_eq!(log.entries(), ["io", "timer", "io", "timer"]);
}
