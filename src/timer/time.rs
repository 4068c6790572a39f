//! A point on a loop's clock.

use std::ops::{Add, Sub};
use std::time::Duration;

/// Nanoseconds since a loop was made, or before it if negative. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub(crate) i64);

impl Time {
    pub(crate) const ZERO: Time = Time(0);
    /// 292 years on. No clock gets here, not even a virtual one.
    pub(crate) const NEVER: Time = Time(i64::MAX);

    /// The time from `earlier` to `self`, or zero if `earlier` is the later of the two.
    #[inline]
    pub(crate) fn since(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    #[inline]
    fn add(self, duration: Duration) -> Time {
        nanos(duration).and_then(|nanos| self.0.checked_add(nanos)).map_or(Time::NEVER, Time)
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    #[inline]
    fn sub(self, duration: Duration) -> Time {
        Time(self.0.saturating_sub(nanos(duration).unwrap_or(i64::MAX)))
    }
}

/// The duration in nanoseconds, if that fits. This is cheaper than the 128 bits of `Duration::as_nanos`.
#[inline]
fn nanos(duration: Duration) -> Option<i64> {
    const BILLION: i64 = 1_000_000_000;
    if duration.as_secs() < (i64::MAX / BILLION) as u64 {
        Some(duration.as_secs() as i64 * BILLION + i64::from(duration.subsec_nanos()))
    } else {
        None
    }
}
