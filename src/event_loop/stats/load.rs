//! How busy a loop is. The loop writes, and any thread reads without a lock.
//!
//! The loop publishes its total working time, and a checkpoint of that total for each recent
//! interval of time. A reader takes the difference, so the figure moves on by itself while the loop
//! is asleep or stuck in a callback.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use crate::timer::Time;

/// An interval is 2²⁶ ns, about 67 ms.
const INTERVAL_BITS: u32 = 26;
/// The window is this many whole intervals and the current one so far: 0.94 to 1.01 s.
const WINDOW: i64 = 14;
const CHECKPOINTS: i64 = 16;

#[derive(Default)]
pub(in crate::event_loop) struct Load {
    /// A [`Total`], packed so that one load reads it: `worked` as it is, or `waited` with its bits inverted.
    total: AtomicI64,
    /// When the loop last began or ended work.
    since: AtomicI64,
    /// A ring with a checkpoint for each recent interval. Its high half is the low 32 bits of the interval's
    /// number, and its low half is the work done before that interval, in microseconds.
    checkpoints: [AtomicU64; CHECKPOINTS as usize],
}

/// The loop's time so far, in nanoseconds. It is either working or waiting, so one of those two totals is
/// standing still. That one is stored, and the other follows from the time.
#[derive(Clone, Copy)]
enum Total {
    Waiting { worked: i64 },
    Working { waited: i64 },
}

impl Load {
    #[inline]
    pub(in crate::event_loop) fn begin_work(&self, now: Time) {
        self.change(now, |worked| Total::Working { waited: now.0 - worked });
    }

    #[inline]
    pub(in crate::event_loop) fn end_work(&self, now: Time) {
        self.change(now, |worked| Total::Waiting { worked });
    }

    /// The share of the window before `now` that the loop spent working.
    pub(in crate::event_loop) fn share(&self, now: Time) -> f64 {
        let total = self.total();
        let interval = (now.0 >> INTERVAL_BITS) - WINDOW;
        let start = interval << INTERVAL_BITS;
        let checkpoint = self.checkpoints[interval.rem_euclid(CHECKPOINTS) as usize].load(Relaxed);
        let before = if interval <= 0 {
            0
        } else if (checkpoint >> 32) as u32 == interval as u32 {
            checkpoint as u32
        } else {
            // Nothing has changed since the window began.
            return if matches!(total, Total::Working { .. }) { 1.0 } else { 0.0 };
        };
        let worked = micros(total.worked_by(now.0)).wrapping_sub(before) as i32;
        (f64::from(worked) * 1e3 / (now.0 - start) as f64).clamp(0.0, 1.0)
    }

    pub(in crate::event_loop) fn busy_for(&self, now: Time) -> Duration {
        match self.total() {
            Total::Working { .. } => now.since(Time(self.since.load(Relaxed))),
            Total::Waiting { .. } => Duration::ZERO,
        }
    }

    /// Writes a checkpoint for each interval that has begun since the last change, and then the new total.
    /// `to` makes that from the work done so far.
    #[inline]
    fn change(&self, now: Time, to: impl FnOnce(i64) -> Total) {
        let total = self.total();
        let current = now.0 >> INTERVAL_BITS;
        let written = (self.since.load(Relaxed) >> INTERVAL_BITS).max(current - CHECKPOINTS);
        for interval in written + 1..current + 1 {
            let worked = micros(total.worked_by(interval << INTERVAL_BITS));
            let checkpoint = (interval as u64) << 32 | u64::from(worked);
            self.checkpoints[(interval % CHECKPOINTS) as usize].store(checkpoint, Relaxed);
        }
        self.since.store(now.0, Relaxed);
        let packed = match to(total.worked_by(now.0)) {
            Total::Waiting { worked } => worked,
            Total::Working { waited } => !waited,
        };
        self.total.store(packed, Release);
    }

    #[inline]
    fn total(&self) -> Total {
        match self.total.load(Acquire) {
            worked @ 0.. => Total::Waiting { worked },
            packed => Total::Working { waited: !packed },
        }
    }
}

impl Total {
    fn worked_by(self, time: i64) -> i64 {
        match self {
            Total::Waiting { worked } => worked,
            Total::Working { waited } => time - waited,
        }
    }
}

/// Converts to microseconds. The result wraps every 71 minutes, which a difference over one second does not mind.
fn micros(nanos: i64) -> u32 {
    (nanos / 1000) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: i64) -> Time {
        Time(millis * 1_000_000)
    }

    fn assert_near(load: f64, expected: f64) {
        assert!((load - expected).abs() < 0.04, "{load} is not near {expected}");
    }

    #[test]
    fn load_is_the_share_of_the_last_second_spent_working() {
        let load = Load::default();
        // Long enough for the microsecond total to wrap.
        for period in 0..2_000_000 {
            load.begin_work(ms(10 * period));
            load.end_work(ms(10 * period + 3));
            if period > 100 {
                assert_near(load.share(ms(10 * period + 5)), 0.3);
            }
        }
    }

    #[test]
    fn load_rises_during_a_callback_and_falls_during_a_sleep() {
        let load = Load::default();
        load.begin_work(ms(5_000));
        assert_near(load.share(ms(5_500)), 0.5);
        assert_eq!(load.share(ms(9_000)), 1.0);
        assert_eq!(load.busy_for(ms(9_000)), Duration::from_secs(4));

        load.end_work(ms(9_000));
        assert_near(load.share(ms(9_500)), 0.5);
        assert_eq!(load.share(ms(10_100)), 0.0);
        assert_eq!(load.busy_for(ms(10_100)), Duration::ZERO);
    }
}
