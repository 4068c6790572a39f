//! Noticing that busy threads share the loop's core.
//!
//! Linux lets a thread that wakes take the core at once, until that thread has used up a time slice
//! in all. Then it waits for the others' slices, which makes a timer milliseconds late. So on a shared
//! core, every few milliseconds that the loop is awake cost one such timer, and time spent spinning counts.

use std::time::Duration;

use crate::timer::time::Time;

/// Longer than the scheduler's time slices.
const LONGEST_SLICE: Duration = Duration::from_millis(6);
/// Any machine preempts a thread now and then. This many in a row, each within a slice, is a pattern.
const SHARED_CORE_STREAK: u32 = 4;

#[derive(Debug, Default)]
pub(super) struct Contention {
    /// When the last sleep ended.
    woke_at: Time,
    awake_since_preemption: Duration,
    /// How many preemptions in a row have each come within a slice of time awake.
    streak: u32,
}

impl Contention {
    #[inline]
    pub(super) fn is_core_shared(&self) -> bool {
        self.streak >= SHARED_CORE_STREAK
    }

    #[inline]
    pub(super) fn note_sleep(&mut self, from: Time, until: Time) {
        self.awake_since_preemption += from.since(self.woke_at);
        self.woke_at = until;
        if self.awake_since_preemption > LONGEST_SLICE {
            self.streak = 0;
        }
    }

    pub(super) fn note_preemption(&mut self) {
        self.streak = self.streak.saturating_add(1);
        self.awake_since_preemption = Duration::ZERO;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stays awake for `awake`, sleeps for a second, and is preempted as it wakes.
    fn preempt_after(contention: &mut Contention, awake: Duration) {
        let from = contention.woke_at + awake;
        contention.note_sleep(from, from + Duration::from_secs(1));
        contention.note_preemption();
    }

    #[test]
    fn the_core_is_shared_from_the_fourth_preemption_in_a_row_until_a_whole_slice_has_none() {
        let mut contention = Contention::default();
        for _ in 0..4 {
            assert!(!contention.is_core_shared());
            preempt_after(&mut contention, LONGEST_SLICE);
        }
        assert!(contention.is_core_shared());

        preempt_after(&mut contention, LONGEST_SLICE + Duration::from_nanos(1));
        assert!(!contention.is_core_shared());
    }
}
