//! A limit on the share of a core that spinning takes.

use std::time::Duration;

use crate::timer::time::Time;

/// A new budget has been saving for this long.
const HEAD_START: Duration = Duration::from_millis(100);
/// However small the share, unused budget is saved up for no longer.
const LONGEST_SAVING: Duration = Duration::from_secs(3_600);
/// A lead is allowed only if the savings would pay for this many of that length.
const LEADS_SAVED: f64 = 8.0;

/// A token bucket, kept as the time at which it will have paid for all spinning so far.
#[derive(Debug)]
pub(super) struct Budget {
    /// The share of a core that spinning may take, which is the rate at which savings grow.
    share: f64,
    /// Unused budget is saved up for this long.
    saving_time: Duration,
    paid_until: Time,
}

impl Budget {
    /// Makes a budget that stops saving once it allows a lead of `longest_lead`.
    pub(super) fn new(share: f64, longest_lead: Duration) -> Budget {
        let seconds = longest_lead.as_secs_f64() * LEADS_SAVED / share;
        let saving_time = Duration::from_secs_f64(seconds.min(LONGEST_SAVING.as_secs_f64()));
        let paid_until = if share > 0.0 { Time::ZERO - HEAD_START } else { Time::NEVER };
        Budget { share, saving_time, paid_until }
    }

    /// The longest lead that the budget allows for `deadline`.
    ///
    /// The lead is in proportion to the savings, so on a short budget it settles at the one length that spends
    /// the income. A steady lead misses fewer deadlines than a long one for some and a short one for others.
    #[inline]
    pub(super) fn longest_lead(&self, deadline: Time) -> Duration {
        let saved_nanos = deadline.0.saturating_sub(self.paid_until.0);
        let saved_nanos = saved_nanos.clamp(0, self.saving_time.as_nanos() as i64);
        Duration::from_nanos((saved_nanos as f64 * self.share / LEADS_SAVED) as u64)
    }

    /// Pays for a spin.
    pub(super) fn charge(&mut self, from: Time, until: Time) {
        let cost = Duration::from_nanos((until.since(from).as_nanos() as f64 / self.share) as u64);
        self.paid_until = self.paid_until.max(from - self.saving_time) + cost;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const US: Duration = Duration::from_micros(1);

    #[test]
    fn savings_stop_at_the_longest_lead_and_a_spin_spends_them() {
        let mut budget = Budget::new(0.125, 1_000 * US);
        let now = Time::ZERO + Duration::from_secs(60);
        assert_eq!(budget.longest_lead(now), 1_000 * US);

        // Half of the eight leads that were saved.
        budget.charge(now, now + 4_000 * US);
        assert_eq!(budget.longest_lead(now), 500 * US);
        assert_eq!(budget.longest_lead(now + 32_000 * US), 1_000 * US);
    }

    #[test]
    fn a_new_budget_has_savings_unless_its_share_is_zero() {
        assert_eq!(Budget::new(0.125, 1_000 * US).longest_lead(Time::ZERO), 1_000 * US);
        assert_eq!(Budget::new(0.0, 1_000 * US).longest_lead(Time(1 << 60)), Duration::ZERO);
    }
}
