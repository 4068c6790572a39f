//! A timer's precision, in the form in which its entry stores it.

use crate::timer::precision::Precision;
use crate::timer::time::Time;

/// A [`Precision`] in one byte: the power of two to which a deadline is rounded up, or `EXACT`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PackedPrecision(u8);

impl PackedPrecision {
    const STANDARD: PackedPrecision = PackedPrecision(0);
    /// A shift counts modulo 64, so this rounds nothing, and `firing_time` needs no branch for it.
    const EXACT: PackedPrecision = PackedPrecision(64);
    /// The largest power of two, about a second. Wake-ups rarer than that save nothing more.
    const COARSEST: u32 = 30;

    #[inline]
    pub(super) fn is_exact(self) -> bool {
        self == PackedPrecision::EXACT
    }

    #[inline]
    pub(super) fn is_standard(self) -> bool {
        self == PackedPrecision::STANDARD
    }

    /// When a timer with this deadline fires: later than the deadline only for a `Within` timer.
    #[inline]
    pub(super) fn firing_time(self, deadline: Time) -> Time {
        let mask = (1 << (self.0 % 64)) - 1;
        deadline.0.checked_add(mask).map_or(Time::NEVER, |late| Time(late & !mask))
    }
}

impl From<Precision> for PackedPrecision {
    #[inline]
    fn from(precision: Precision) -> PackedPrecision {
        match precision {
            Precision::Standard => PackedPrecision::STANDARD,
            Precision::Exact => PackedPrecision::EXACT,
            Precision::Within(slack) => {
                // A quarter of the slack is left for the wake-up itself.
                let usable_nanos = slack.as_nanos() * 3 / 4;
                let power = usable_nanos.checked_ilog2().unwrap_or(0);
                PackedPrecision(power.min(PackedPrecision::COARSEST) as u8)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn firing_time(precision: Precision, deadline: i64) -> Time {
        PackedPrecision::from(precision).firing_time(Time(deadline))
    }

    fn within(nanos: u64) -> Precision {
        Precision::Within(Duration::from_nanos(nanos))
    }

    #[test]
    fn a_timer_without_slack_fires_at_its_deadline() {
        for precision in [Precision::Standard, Precision::Exact, within(0), within(2)] {
            assert_eq!(firing_time(precision, 1_001), Time(1_001));
        }
    }

    #[test]
    fn slack_rounds_up_to_the_largest_power_of_two_in_three_quarters_of_it() {
        assert_eq!(firing_time(within(1_365), 1), Time(512));
        assert_eq!(firing_time(within(1_366), 1), Time(1_024));
        assert_eq!(firing_time(within(1_366), 1_024), Time(1_024));
        assert_eq!(firing_time(within(1_366), 1_025), Time(2_048));
        assert_eq!(firing_time(within(1_366), -1), Time(0));
        assert_eq!(firing_time(within(1_366), i64::MAX - 5), Time::NEVER);
        assert_eq!(firing_time(Precision::Within(Duration::MAX), 1), Time(1 << 30));
    }
}
