//! How long to allow for a timer's warm-up hook.

use std::time::Duration;

/// An estimate of the longest that a hook usually takes. It rises fast, and falls slowly.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WarmUpTime(Duration);

impl Default for WarmUpTime {
    fn default() -> WarmUpTime {
        WarmUpTime(Duration::from_micros(50))
    }
}

impl WarmUpTime {
    #[inline]
    pub(crate) fn get(self) -> Duration {
        self.0
    }

    /// The estimate after the hook has run for `time`.
    pub(crate) fn after_taking(self, time: Duration) -> WarmUpTime {
        let with_margin = time + time / 8;
        let least = self.0 - self.0 / 32;
        // The rise is limited, because the thread may have been paused during the hook.
        let most = 4 * self.0.max(Duration::from_micros(10));
        WarmUpTime(with_margin.clamp(least, most))
    }

    /// The estimate after the loop has skipped the hook. It is a little lower, or else one slow run could
    /// keep the hook from ever running again.
    pub(crate) fn after_skipping(self) -> WarmUpTime {
        WarmUpTime(self.0 - self.0 / 256)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const US: Duration = Duration::from_micros(1);

    #[test]
    fn the_estimate_rises_to_a_slow_run_with_a_margin_but_at_most_fourfold() {
        assert_eq!(WarmUpTime(50 * US).after_taking(80 * US).get(), 90 * US);
        assert_eq!(WarmUpTime(50 * US).after_taking(5_000 * US).get(), 200 * US);
        assert_eq!(WarmUpTime(Duration::ZERO).after_taking(5_000 * US).get(), 40 * US);
    }

    #[test]
    fn the_estimate_falls_slowly_after_a_quick_run_and_more_slowly_after_a_skipped_one() {
        assert_eq!(WarmUpTime(256 * US).after_taking(US).get(), 248 * US);
        assert_eq!(WarmUpTime(256 * US).after_skipping().get(), 255 * US);
    }
}
