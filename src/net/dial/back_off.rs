//! How long to wait before connecting again.

use std::time::Duration;

/// A delay of zero would never grow by doubling, so every delay after the first is at least this.
const MIN_LATER_DELAY: Duration = Duration::from_millis(1);

/// Delays that double from `first` up to `longest`. Each is cut by up to a quarter at random, so that
/// clients which lost one server together do not all return together.
#[derive(Clone, Copy, Debug)]
pub(in crate::net) struct BackOff {
    first: Duration,
    longest: Duration,
    /// The previous delay, before its random cut.
    last: Option<Duration>,
}

impl BackOff {
    pub(in crate::net) fn new(first: Duration, longest: Duration) -> BackOff {
        BackOff { first, longest, last: None }
    }

    /// Whether a connection that was open for this long makes the delay start over.
    pub(in crate::net) fn is_lasting(&self, lasted: Duration) -> bool {
        lasted > self.longest
    }

    /// The delay before the next dial. `lasted` is how long the connection that has just ended was open.
    pub(in crate::net) fn next(
        &mut self,
        lasted: Duration,
        random: &mut fastrand::Rng,
    ) -> Duration {
        let delay = match self.last {
            Some(last) if !self.is_lasting(lasted) => {
                last.saturating_mul(2).min(self.longest).max(MIN_LATER_DELAY)
            }
            _ => self.first.min(self.longest),
        };
        self.last = Some(delay);
        delay - (delay / 4).mul_f64(random.f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_even_from_zero_and_starts_over_after_a_lasting_connection() {
        let ms = Duration::from_millis;
        let mut random = fastrand::Rng::with_seed(1);
        let mut back_off = BackOff::new(ms(0), ms(6));
        for (lasted, most) in [(0, 0), (0, 1), (0, 2), (6, 4), (0, 6), (0, 6), (7, 0)] {
            let delay = back_off.next(ms(lasted), &mut random);
            assert!((ms(most) * 3 / 4..=ms(most)).contains(&delay), "{delay:?} for {most} ms");
        }
    }
}
