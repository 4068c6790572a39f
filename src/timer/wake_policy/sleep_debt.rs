//! Keeps a real-time loop's spinning from starving the ordinary threads on its core.
//!
//! Such a thread runs only while the loop sleeps, and may be the one that the loop is waiting for. So
//! the loop runs up a debt of sleep while it is awake. Once the debt reaches its limit, the loop
//! does not spin until it has slept all of it off.

use std::time::Duration;

use crate::timer::time::Time;

/// The debt reaches its limit after this long awake.
const LONGEST_AWAKE: Duration = Duration::from_millis(1);
const DEBT_LIMIT: Duration = Duration::from_micros(250);
/// How much time awake adds one unit of debt.
const AWAKE_PER_DEBT: u32 = (LONGEST_AWAKE.as_micros() / DEBT_LIMIT.as_micros()) as u32;

#[derive(Debug, Default)]
pub(super) struct SleepDebt {
    /// The sleep that was owed at `updated_at`.
    owed: Duration,
    updated_at: Time,
    /// Whether the debt has reached its limit, and is not yet paid in full.
    must_repay: bool,
}

impl SleepDebt {
    /// From when the loop may spin, if it sleeps from `now` until then.
    pub(super) fn may_spin_from(&mut self, now: Time) -> Time {
        self.note_awake_until(now);
        if self.must_repay { now + self.owed } else { now }
    }

    pub(super) fn note_sleep(&mut self, from: Time, until: Time) {
        self.note_awake_until(from);
        self.owed = self.owed.saturating_sub(until.since(from));
        self.updated_at = until;
        if self.owed.is_zero() {
            self.must_repay = false;
        }
    }

    #[inline]
    fn note_awake_until(&mut self, now: Time) {
        self.owed = (self.owed + now.since(self.updated_at) / AWAKE_PER_DEBT).min(DEBT_LIMIT);
        self.updated_at = now;
        if self.owed == DEBT_LIMIT {
            self.must_repay = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_that_always_wants_to_spin_sleeps_for_a_fifth_of_the_time() {
        let mut debt = SleepDebt::default();
        let mut now = Time::ZERO;
        let mut slept = Duration::ZERO;
        let interval = Duration::from_micros(10);
        while now < Time::ZERO + Duration::from_secs(1) {
            // Work cuts each sleep short.
            if debt.may_spin_from(now) > now {
                debt.note_sleep(now, now + interval);
                slept += interval;
            }
            now = now + interval;
        }
        assert_eq!(slept.as_millis(), 200);
    }

    #[test]
    fn spinning_stops_at_the_limit_and_resumes_only_when_the_debt_is_paid_in_full() {
        let at = |micros| Time::ZERO + Duration::from_micros(micros);
        let mut debt = SleepDebt::default();
        assert_eq!(debt.may_spin_from(at(996)), at(996));
        assert_eq!(debt.may_spin_from(at(1_000)), at(1_250));

        debt.note_sleep(at(1_000), at(1_200));
        assert_eq!(debt.may_spin_from(at(1_200)), at(1_250));

        debt.note_sleep(at(1_200), at(1_250));
        assert_eq!(debt.may_spin_from(at(1_650)), at(1_650));
    }
}
