use std::time::{Duration, SystemTime};

use punctual::{EventLoop, MissedTicks, Period, Precision};

use crate::common::*;
use crate::with;

/// Ticks every 10 ms of a timer whose first tick is 35 ms overdue, as (ms from it, missed).
fn ticks_after_a_stall(rule: MissedTicks) -> Vec<(u128, u64)> {
    let mut event_loop = virtual_loop();
    let log = Log::new();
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
    let mut event_loop = real_loop();
    let log = Log::new();
    let start = event_loop.now();
    let mut n = 0;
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
    let mut event_loop = virtual_loop();
    let log = Log::new();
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
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let start = event_loop.now();
    let mut gap = MS;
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
    let mut event_loop = virtual_loop();
    let log = Log::new();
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
    for _ in 0..10 {
        event_loop.handle().post(|_| ()).unwrap();
    }
}

#[test]
fn a_tick_after_a_stall_says_how_late_it_really_is() {
    for (rule, expected) in [
        (MissedTicks::Skip, &[35, 0][..]),
        (MissedTicks::Restart, &[35, 0]),
        (MissedTicks::Burst, &[35, 25, 15, 5, 0]),
    ] {
        let mut event_loop = virtual_loop();
        let log = Log::new();
        let start = event_loop.now() - 35 * MS;
        let timer = event_loop.timer().on_missed(rule).starting_at(start);
        timer.every(10 * MS, with!(log => move |_, tick| log.push(tick.late.as_millis())));
        run_for(&mut event_loop, 11 * MS);
        assert_eq!(log.entries(), expected);
    }
}

#[test]
fn a_ticks_lateness_includes_the_slack_that_it_used() {
    let mut event_loop = virtual_loop();
    event_loop.timer().precision(Precision::Within(8 * MS)).every(10 * MS, |cx, tick| {
        assert!(!tick.late.is_zero());
        assert_eq!(tick.late, cx.now() - tick.due);
        cx.stop();
    });
    event_loop.run().unwrap();
}

const NTSC: Period = Period::ticks_per(60_000, Duration::from_secs(1_001));

/// The exact time of an NTSC frame, rounded up to a nanosecond.
fn frame_time(frame: u64) -> Duration {
    Duration::from_nanos((u128::from(frame) * 1_001_000_000_000).div_ceil(60_000) as u64)
}

#[test]
fn a_ratio_never_drifts() {
    let mut event_loop = virtual_loop();
    let start = event_loop.now();
    let mut frame = 0;
    event_loop.run_every(NTSC, move |cx, tick| {
        frame += 1;
        assert_eq!((tick.due - start, cx.now()), (frame_time(frame), tick.due));
        if frame == 120_000 {
            cx.stop();
        }
    });
    event_loop.run().unwrap();
    assert_eq!(event_loop.now() - start, 2_002 * SECOND);
}

#[test]
fn a_ratio_keeps_its_grid_through_a_stall_and_restarts_it_when_rescheduled() {
    for stalled in 1..10 {
        let mut event_loop = virtual_loop();
        let log = Log::new();
        let start = event_loop.now() - frame_time(stalled);
        let record =
            with!(log => move |_: &mut _, tick: punctual::Tick| log.push((tick.due, tick.missed)));
        let id = event_loop.timer().starting_at(start).every(NTSC, record);
        run_for(&mut event_loop, 40 * MS);
        let restart = event_loop.now();
        event_loop.reschedule(id, restart);
        run_for(&mut event_loop, 40 * MS);

        let expected = [
            (start + frame_time(stalled), stalled),
            (start + frame_time(stalled + 1), 0),
            (start + frame_time(stalled + 2), 0),
            (restart, 0),
            (restart + frame_time(1), 0),
            (restart + frame_time(2), 0),
        ];
        assert_eq!(log.entries(), expected);
    }
}

#[test]
fn a_ratio_of_no_ticks_never_ticks() {
    let mut event_loop = virtual_loop();
    event_loop.run_every(Period::ticks_per(0, SECOND), |_, _| panic!("it ticked"));
    run_for(&mut event_loop, 1_000 * SECOND);
    assert_eq!(event_loop.handle().stats().lateness.count, 1);
}

#[test]
fn aligned_ticks_are_at_whole_periods_since_the_epoch_from_any_thread() {
    let mut event_loop = virtual_loop();
    let dates = [Log::new(), Log::new()];
    let [here, afar] = dates.clone().map(|dates| {
        move |cx: &mut punctual::Context, _| {
            dates.push(cx.system_time().duration_since(SystemTime::UNIX_EPOCH).unwrap());
        }
    });
    let started = event_loop.system_time().duration_since(SystemTime::UNIX_EPOCH).unwrap();
    event_loop.timer().aligned_to_system_time().every(NTSC, here);
    event_loop.handle().timer().aligned_to_system_time().every(NTSC, afar).unwrap();
    run_for(&mut event_loop, SECOND);

    let first = (started.as_nanos() * 60_000).div_ceil(1_001_000_000_000) as u64;
    // Windows keeps dates to 100 ns.
    let as_a_date =
        |time| (SystemTime::UNIX_EPOCH + time).duration_since(SystemTime::UNIX_EPOCH).unwrap();
    let expected: Vec<_> = (first..first + 59).map(frame_time).map(as_a_date).collect();
    assert_eq!(dates[0].entries()[..59], expected);
    assert_eq!(dates[1].entries()[..59], expected);
}

#[test]
fn an_aligned_timer_that_is_rescheduled_is_an_ordinary_one() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let start = event_loop.now();
    let timer = event_loop.timer().aligned_to_system_time();
    let id = timer.every(SECOND, with!(log => move |cx, _| log.push(cx.now() - start)));
    event_loop.reschedule(id, start + 7 * MS);
    run_for(&mut event_loop, 3 * SECOND);
    assert_eq!(log.entries(), [0, 1, 2].map(|seconds| seconds * SECOND + 7 * MS));
}
