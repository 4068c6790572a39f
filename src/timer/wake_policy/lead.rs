//! How long before a deadline the loop stops sleeping, and stops starting callbacks.
//!
//! A lead is an estimate of one percentile of the loop's *delay*: how long after it wants control it gets
//! control. The lead rises after a delay that it did not cover, and falls after one that it did. The ratio
//! of the rise to the fall sets the percentile. This needs no histogram, which would be out of the cache
//! after a sleep.

use std::time::Duration;

/// No lead is longer, because the timer queue may keep a timer in its wheel until this long before it is due.
pub(super) const MAX_LEAD: Duration = Duration::from_millis(1);
const MIN_LEAD: Duration = Duration::from_micros(1);

/// How a lead moves. Each change is the lead divided by one of the divisors.
#[derive(Debug)]
pub(super) struct Tuning {
    initial: Duration,
    pub(super) longest: Duration,
    /// After a delay that it did not cover, the lead rises to that delay, but by no less and no more than
    /// these two allow.
    least_rise_divisor: u32,
    most_rise_divisor: u32,
    /// After a delay that it covered, the lead falls by this.
    fall_divisor: u32,
}

/// Covers about two delays in three. Past that, each microsecond of lead is nearly all spent spinning.
pub(super) const STANDARD: Tuning = Tuning {
    initial: Duration::from_micros(40),
    longest: Duration::from_micros(200),
    least_rise_divisor: 16,
    most_rise_divisor: 16,
    fall_divisor: 32,
};

/// Covers over 99% of delays.
pub(super) const EXACT: Tuning = Tuning {
    initial: Duration::from_micros(100),
    longest: MAX_LEAD,
    least_rise_divisor: 8,
    most_rise_divisor: 2,
    fall_divisor: 768,
};

#[derive(Debug)]
pub(super) struct Lead {
    tuning: &'static Tuning,
    wanted: Duration,
}

impl Lead {
    pub(super) fn new(tuning: &'static Tuning) -> Lead {
        Lead { tuning, wanted: tuning.initial }
    }

    /// What the lead would be with no limit on spinning.
    #[inline]
    pub(super) fn wanted(&self) -> Duration {
        self.wanted
    }

    pub(super) fn learn(&mut self, delay: Duration) {
        let Tuning { least_rise_divisor, most_rise_divisor, fall_divisor, longest, .. } =
            *self.tuning;
        let lead = self.wanted;
        let next = if delay > lead {
            delay.clamp(lead + lead / least_rise_divisor, lead + lead / most_rise_divisor)
        } else {
            lead - lead / fall_divisor
        };
        self.wanted = next.clamp(MIN_LEAD, longest);
    }

    /// Cuts the lead down to `limit` now. Later delays can raise it again.
    pub(super) fn limit_to(&mut self, limit: Duration) {
        self.wanted = self.wanted.min(limit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const US: Duration = Duration::from_micros(1);

    fn after(tuning: &'static Tuning, wanted: Duration, delay: Duration) -> Duration {
        let mut lead = Lead { tuning, wanted };
        lead.learn(delay);
        lead.wanted()
    }

    #[test]
    fn a_lead_rises_to_a_delay_that_it_missed_by_a_bounded_amount() {
        assert_eq!(after(&EXACT, 80 * US, 81 * US), 90 * US);
        assert_eq!(after(&EXACT, 80 * US, 100 * US), 100 * US);
        assert_eq!(after(&EXACT, 80 * US, 900 * US), 120 * US);
        assert_eq!(after(&EXACT, 900 * US, 1_000 * US), MAX_LEAD);
    }

    #[test]
    fn a_lead_falls_after_a_delay_that_it_covered_but_never_to_nothing() {
        assert_eq!(after(&STANDARD, 64 * US, 64 * US), 62 * US);
        assert_eq!(after(&STANDARD, MIN_LEAD, Duration::ZERO), MIN_LEAD);
    }
}
