//! When a flow may send: a leaky bucket in exact arithmetic. Time is an argument.

use std::time::{Duration, Instant};

/// How fast a flow or a connection sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rate(u64);

impl Rate {
    /// No limit. It suits a flow whose packets all have their own send times.
    pub const UNLIMITED: Rate = Rate(u64::MAX);

    /// A rate in bits of payload a second. Headers are not counted, unless a paced packet's size
    /// includes them. A rate of zero pauses the sending.
    pub const fn bits_per_second(bits: u64) -> Rate {
        Rate(bits)
    }

    /// The rate in bits a second.
    pub const fn as_bits_per_second(self) -> u64 {
        self.0
    }
}

/// Billionths of a bit: what a rate of one bit a second sends in a nanosecond.
type Nanobits = u128;

/// Each packet that is sent adds its size to a debt, which the passing of time pays off at the rate. A
/// packet may go when it and the debt fit within the burst, or else when there is no debt.
pub(crate) struct Bucket {
    rate: Rate,
    burst: Nanobits,
    /// What was still owed at `debt_at`.
    debt: Nanobits,
    debt_at: Instant,
}

impl Bucket {
    /// `burst` is in bytes.
    pub(crate) fn new(rate: Rate, burst: usize, now: Instant) -> Bucket {
        Bucket { rate, burst: nanobits(burst), debt: 0, debt_at: now }
    }

    #[cfg(feature = "net")]
    pub(crate) fn set_burst(&mut self, burst: usize) {
        self.burst = nanobits(burst);
    }

    #[cfg(any(feature = "pace", all(feature = "handover", unix)))]
    pub(crate) fn rate(&self) -> Rate {
        self.rate
    }

    /// What is still owed is paid at the new rate.
    pub(crate) fn set_rate(&mut self, rate: Rate, now: Instant) {
        self.pay_until(now);
        self.rate = rate;
    }

    /// When a packet of `size` bytes may go. `None` if at this rate it never may.
    pub(crate) fn allows_at(&self, size: usize) -> Option<Instant> {
        let allowed_debt = self.burst.saturating_sub(nanobits(size));
        let excess = self.debt.saturating_sub(allowed_debt);
        self.debt_at.checked_add(self.time_to_pay(excess)?)
    }

    /// Counts a packet that was `due`, and goes `now`.
    ///
    /// Lateness of up to half the packet's own time is made up on the next one, so the rate holds.
    /// Any more is forgone, so a stall is followed by no more than the burst.
    pub(crate) fn charge(&mut self, size: usize, due: Instant, now: Instant) {
        let most_made_up = self.time_to_pay(nanobits(size) / 2).unwrap_or_default();
        let made_up = (now - due).min(most_made_up);
        self.pay_until(now - made_up);
        if self.rate != Rate::UNLIMITED {
            self.debt += nanobits(size);
        }
    }

    fn pay_until(&mut self, time: Instant) {
        let paid = (time - self.debt_at).as_nanos().saturating_mul(self.rate.0.into());
        self.debt = self.debt.saturating_sub(paid);
        self.debt_at = self.debt_at.max(time);
    }

    /// `None` if the rate is zero, or the time is too long to represent.
    fn time_to_pay(&self, amount: Nanobits) -> Option<Duration> {
        if self.rate.0 == 0 {
            return None;
        }
        let nanos = amount.div_ceil(self.rate.0.into());
        nanos.try_into().ok().map(Duration::from_nanos)
    }
}

fn nanobits(bytes: usize) -> Nanobits {
    bytes as Nanobits * 8_000_000_000
}
