use std::time::Duration;

use punctual::{EventLoop, MissedTicks};

use crate::common::*;
use crate::with;

/// Ticks every 10 ms of a timer whose first tick is 35 ms overdue, as (ms from it, missed).
fn ticks_after_a_stall(rule: MissedTicks) -> Vec<(u128, u64)> {
    let (mut event_loop, log) = (virtual_loop(), Log::new());
    let start = event_loop.now() - 35 * MS;
    let timer = event_loop.timer().on_missed(rule).starting_at(start);
    timer.every(
        10 * MS,
        with!(log => move |_, tick| log.push(((tick.due - start).as_millis(), tick.missed))),
    );
    run_for(&mut event_loop, 21 * MS);
    log.entries()
}

#[test]
fn after_a_stall_a_timer_fires_once_and_stays_on_its_grid() {
    assert_eq!(ticks_after_a_stall(MissedTicks::Skip), [(30, 3), (40, 0), (50, 0)]);
}

#[test]
fn a_burst_makes_up_every_missed_tick() {
    assert_eq!(ticks_after_a_stall(MissedTicks::Burst), [0, 10, 20, 30, 40, 50].map(|ms| (ms, 0)));
}

#[test]
fn a_restart_begins_a_new_grid_after_a_stall() {
    assert_eq!(ticks_after_a_stall(MissedTicks::Restart), [(30, 3), (45, 0), (55, 0)]);
}

#[test]
fn real_ticks_never_leave_the_grid() {
    let (mut event_loop, log) = (real_loop(), Log::new());
    let (start, mut n) = (event_loop.now(), 0);
    event_loop.timer().starting_at(start).every(
        300 * US,
        with!(log => move |cx, tick| {
            n += tick.missed as u32;
            log.push(tick.due == start + 300 * US * n && cx.now() >= tick.due);
            n += 1;
            if log.len() == 5 {
                std::thread::sleep(2 * MS);
            }
        }),
    );
    run_until(&mut event_loop, || log.len() >= 30);
    assert!(!log.entries().contains(&false));
}

#[test]
fn a_rescheduled_tick_is_due_when_asked_however_late_it_runs() {
    let (mut event_loop, log) = (virtual_loop(), Log::new());
    let when = event_loop.now() - 95 * MS;
    let record =
        with!(log => move |_: &mut _, tick: punctual::Tick| log.push((tick.due, tick.missed)));
    let id = event_loop.run_every(10 * MS, record);
    assert!(event_loop.reschedule(id, when));

    run_for(&mut event_loop, 6 * MS);

    assert_eq!(log.entries(), [(when, 0), (when + 90 * MS, 8), (when + 100 * MS, 0)]);
}

#[test]
fn rescheduling_from_the_tick_gives_varying_gaps_without_drift() {
    let (mut event_loop, log) = (virtual_loop(), Log::new());
    let (start, mut gap) = (event_loop.now(), MS);
    event_loop.run_every(
        MS,
        with!(log => move |cx, tick| {
            log.push((cx.now() - start).as_millis());
            gap *= 2;
            assert!(cx.reschedule(tick.id, tick.due + gap));
        }),
    );
    run_for(&mut event_loop, 40 * MS);
    assert_eq!(log.entries(), [1, 3, 7, 15, 31]);
}

#[test]
fn a_periodic_timer_that_cancels_itself_is_removed_once_when_it_returns() {
    let (mut event_loop, log) = (virtual_loop(), Log::new());
    let held = log.on_drop("dropped");
    event_loop.run_every(
        MS,
        with!(log => move |cx, tick| {
            held.keep();
            assert!(cx.cancel(tick.id));
            cx.run_after(3 * MS, log.record("in the same slot"));
            assert!(!cx.cancel(tick.id));
            log.push("returning");
        }),
    );
    run_for(&mut event_loop, 10 * MS);
    assert_eq!(log.entries(), ["returning", "dropped", "in the same slot"]);
}

#[test]
fn a_zero_period_means_once_a_turn() {
    for mut event_loop in [real_loop(), virtual_loop()] {
        let log = Log::new();
        event_loop.run_every(Duration::ZERO, with!(log => move |_, _| log.push(())));
        for turns in 1..5 {
            post_some(&event_loop);
            event_loop.run_once(None).unwrap();
            assert_eq!(log.len(), turns);
        }
    }
}

fn post_some(event_loop: &EventLoop) {
    (0..10).for_each(|_| event_loop.handle().post(|_| ()).unwrap());
}
