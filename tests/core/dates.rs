//! Timers for a time of day, while the wall clock runs evenly. `sim` and `syscalls` step it.

use std::time::{Duration, SystemTime};

use punctual::Precision;

use crate::common::*;
use crate::with;

const YEAR: Duration = Duration::from_secs(365 * 86_400);

#[test]
fn dated_timers_fire_at_their_dates_in_order_with_other_timers() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let start = event_loop.system_time();
    let note = |name| {
        with!(log => move |cx: &mut punctual::Context| {
            log.push((name, cx.system_time().duration_since(start).unwrap()));
        })
    };
    event_loop.run_at_system_time(start + 3 * SECOND, note("third"));
    event_loop.run_at_system_time(start + SECOND, note("first"));
    event_loop.run_after(2 * SECOND, note("second"));
    event_loop.handle().run_at_system_time(start + 4 * SECOND, note("posted")).unwrap();
    event_loop.run_at_system_time(start + 3 * SECOND, note("tied"));
    run_for(&mut event_loop, YEAR);
    let expected = [("first", 1), ("second", 2), ("third", 3), ("tied", 3), ("posted", 4)];
    assert_eq!(log.entries(), expected.map(|(name, seconds)| (name, SECOND * seconds)));
}

#[test]
fn a_date_in_the_past_fires_at_once_and_is_not_counted_late() {
    for mut event_loop in [virtual_loop(), real_loop()] {
        let log = Log::new();
        for date in [event_loop.system_time() - MS, SystemTime::UNIX_EPOCH - 100 * YEAR] {
            event_loop.run_at_system_time(date, log.record(()));
        }
        turn(&mut event_loop);
        assert_eq!(log.len(), 2);
        assert!(event_loop.handle().stats().lateness.max < PATIENCE);
    }
}

#[test]
fn a_date_centuries_away_waits_and_can_be_cancelled() {
    for (mut event_loop, wait) in [(virtual_loop(), 100 * YEAR), (real_loop(), MS)] {
        let dates = [200, 500, 7_000].map(|years| event_loop.system_time() + YEAR * years);
        let ids = dates.map(|date| event_loop.run_at_system_time(date, |_| panic!("too early")));
        run_for(&mut event_loop, wait);
        assert_eq!(ids.map(|id| event_loop.cancel(id)), [true; 3]);
    }
}

#[test]
fn a_real_dated_timer_is_never_early() {
    let mut event_loop = real_loop();
    let log = Log::new();
    for i in 0..60 {
        let date = event_loop.system_time() + 170 * US * i;
        let precision = [Precision::Standard, Precision::Exact][i as usize % 2];
        let check =
            with!(log => move |cx: &mut punctual::Context| log.push(cx.system_time() >= date));
        event_loop.timer().precision(precision).at_system_time(date, check);
    }
    run_until(&mut event_loop, || log.len() == 60);
    assert_eq!(log.entries(), [true; 60]);
}

#[test]
fn the_loop_listens_to_the_wall_clock_only_while_it_has_a_dated_timer() {
    let mut event_loop = real_loop();
    let held = |event_loop: &mut punctual::EventLoop| {
        turns(event_loop, 2);
        let stats = event_loop.handle().stats();
        stats.watches + stats.timers
    };
    for _ in 0..2 {
        assert_eq!(held(&mut event_loop), 0);
        let date = event_loop.system_time() + YEAR;
        let ids = [(); 3].map(|()| event_loop.run_at_system_time(date, |_| ()));
        assert_eq!(held(&mut event_loop), 4, "three timers share one listener");
        for id in ids {
            assert!(event_loop.cancel(id));
        }
    }
}

#[test]
fn rescheduling_makes_a_dated_timer_an_ordinary_one() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let date = event_loop.system_time() + YEAR;
    let id = event_loop.run_at_system_time(date, log.record(()));
    let soon = event_loop.now() + SECOND;
    assert!(event_loop.reschedule(id, soon));
    run_for(&mut event_loop, 2 * SECOND);
    assert_eq!(log.len(), 1);
}

#[test]
#[cfg(feature = "task")]
fn a_future_sleeps_until_a_date_on_its_loop_or_from_outside() {
    let mut event_loop = virtual_loop();
    let date = event_loop.system_time() + YEAR;
    event_loop.block_on(punctual::task::sleep_until_system_time(date)).unwrap();
    assert_eq!(event_loop.system_time(), date);

    let pool = pool(1);
    let date = pool.pick().system_time() + 2 * MS;
    futures_lite::future::block_on(pool.pick().sleep_until_system_time(date)).unwrap();
    assert!(pool.pick().system_time() >= date);
}
