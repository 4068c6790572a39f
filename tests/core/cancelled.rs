//! A cancelled timer leaves no trace in time.

use std::time::Duration;

use punctual::{EventLoop, Precision, TimerId};

use crate::common::*;

const DAY: Duration = Duration::from_secs(86_400);

/// Timers of every kind, from a microsecond to half a day away.
fn arm_thousands(event_loop: &mut EventLoop) -> Vec<TimerId> {
    let mut random = fastrand::Rng::with_seed(1);
    let arm = |i: usize| {
        let bits = random.u32(11..46);
        let delay = US + Duration::from_nanos(random.u64(..1 << bits));
        let date = event_loop.system_time() + delay;
        let precision = [Precision::Standard, Precision::Exact, Precision::Within(MS)][i % 3];
        let timer = event_loop.timer().precision(precision);
        match i % 4 {
            0 => timer.every(delay, |_, _| panic!("it was cancelled")),
            1 => timer.at_system_time(date, |_| panic!("it was cancelled")),
            _ => timer.after(delay, |_| panic!("it was cancelled")),
        }
    };
    (0..10_000).map(arm).collect()
}

#[test]
fn virtual_time_goes_straight_past_thousands_of_cancelled_timers() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let start = event_loop.now();
    event_loop.run_after(DAY, log.record(()));
    for id in arm_thousands(&mut event_loop) {
        assert!(event_loop.cancel(id));
    }
    while event_loop.now() == start {
        event_loop.run_once(None).unwrap();
    }
    assert_eq!((event_loop.now() - start, log.len()), (DAY, 1));
}

#[test]
fn virtual_time_stands_still_when_only_cancelled_timers_are_left() {
    let mut event_loop = virtual_loop();
    let start = event_loop.now();
    let handle = event_loop.handle();
    for id in arm_thousands(&mut event_loop) {
        assert!(event_loop.cancel(id));
    }
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until(|| handle.stats().turns > 0 && handle.busy_for().is_zero());
            handle.stop();
        });
        event_loop.run().unwrap();
    });
    assert_eq!(event_loop.now(), start);
}

#[test]
fn virtual_time_stops_only_at_the_timers_that_are_left_among_cancelled_ones() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let start = event_loop.now();
    let ids: Vec<_> =
        (1..=5_000).map(|i| event_loop.run_after(SECOND * i, log.record(i))).collect();
    let cancelled = ids.iter().zip(1..).filter(|(_, i)| i % 500 != 0);
    for (&id, _) in cancelled {
        assert!(event_loop.cancel(id));
    }
    for count in 1..=10 {
        event_loop.run_once(None).unwrap();
        assert_eq!((event_loop.now() - start, log.len()), (SECOND * 500 * count, count as usize));
    }
}
