//! The time between two ticks, as an exact fraction.

use std::time::Duration;

/// The time between two ticks of a periodic timer. Any `Duration` converts into one.
///
/// A media clock's period is seldom a whole number of nanoseconds, and a timer whose period was rounded
/// drifts. [`ticks_per`](Self::ticks_per) keeps the exact ratio.
///
/// # Examples
///
/// NTSC video, at 59.94 frames a second:
///
/// ```
/// use std::time::Duration;
/// use punctual::{EventLoop, Period};
///
/// let mut event_loop = EventLoop::builder().virtual_time().build()?;
/// let start = event_loop.now();
/// let mut frames = 0;
/// event_loop.run_every(Period::ticks_per(60_000, Duration::from_secs(1_001)), move |cx, tick| {
///     frames += 1;
///     if frames == 60 {
///         assert_eq!(tick.due - start, Duration::from_millis(1_001));
///         cx.stop();
///     }
/// });
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Period {
    span: Duration,
    /// How many ticks there are in each `span`. Never zero.
    ticks: u32,
}

impl Period {
    /// Exactly `ticks` ticks in each `span`. Each is due at its exact time, rounded up to a nanosecond.
    ///
    /// Zero ticks make a period of `Duration::MAX`, so the next tick never comes.
    pub const fn ticks_per(ticks: u32, span: Duration) -> Period {
        if ticks == 0 { Period { span: Duration::MAX, ticks: 1 } } else { Period { span, ticks } }
    }

    /// Whether the period is shorter than a nanosecond, which counts as zero.
    #[inline]
    pub(crate) fn is_zero(self) -> bool {
        self.span < Duration::from_nanos(self.ticks.into())
    }

    /// The time from tick `from` to tick `until`, where tick 0 is at a whole nanosecond.
    #[inline]
    pub(super) fn between(self, from: u128, until: u128) -> Duration {
        if self.ticks == 1 && until == from + 1 {
            return self.span;
        }
        let nanos = self.nanos_to(until) - self.nanos_to(from);
        u64::try_from(nanos).map_or(Duration::MAX, Duration::from_nanos)
    }

    /// The last tick that comes no more than `time` after tick `from`.
    pub(super) fn last_within(self, from: u128, time: Duration) -> u128 {
        debug_assert!(!self.is_zero(), "a zero period has no last tick");
        (self.nanos_to(from) + time.as_nanos()) * u128::from(self.ticks) / self.span.as_nanos()
    }

    /// The number of `tick` within its span. Each span is a whole number of nanoseconds, so ticks
    /// with the same phase are followed by the same rounded gaps.
    #[inline]
    pub(super) fn phase_of(self, tick: u128) -> u32 {
        if self.ticks == 1 { 0 } else { (tick % u128::from(self.ticks)) as u32 }
    }

    /// The time from tick 0 to `tick`, rounded up.
    fn nanos_to(self, tick: u128) -> u128 {
        (tick * self.span.as_nanos()).div_ceil(self.ticks.into())
    }
}

impl From<Duration> for Period {
    #[inline]
    fn from(period: Duration) -> Period {
        Period { span: period, ticks: 1 }
    }
}
