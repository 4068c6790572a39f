//! Telling the loop when the queue next needs it.
//!
//! The methods that take `&self` are cheap enough to call after every callback, but may answer with
//! the old time of a timer that was cancelled or postponed. `next_wake_at` clears those away first.

use super::entries::{Key, Sequence};
use super::near::Partition;
use super::{ClockMode, TimerQueue};
use crate::timer::time::Time;

/// The most pages of cancelled timers that are dropped while planning one wake-up.
const MOST_PAGES_PRUNED: usize = 16;
/// The most timers that are looked at to plan one shared wake-up. A search of the whole window could
/// itself make a timer late, and a wake-up for every 64 would take a large part of the core.
const MOST_SHARERS_VISITED: usize = 64;

impl<T> TimerQueue<T> {
    /// No timer fires before this time. It may be too early, but is cheap to ask for.
    #[inline]
    pub(crate) fn earliest_firing(&self) -> Time {
        self.near.first_time().min(self.wheel.first_start())
    }

    /// Like [`earliest_firing`](Self::earliest_firing), for the `Exact` timers that have left the wheel.
    /// Upkeep takes a timer out of the wheel before its lead begins.
    #[inline]
    pub(crate) fn earliest_exact_firing(&self) -> Time {
        self.near.first_time_of(Partition::Exact)
    }

    /// The first `Exact` timer, unless the reference of a cancelled or postponed one is still ahead of it.
    #[inline]
    pub(crate) fn first_exact(&self) -> Option<(Key, &T)> {
        let first = self.near.first_of(Partition::Exact)?;
        let entry = self.entries.unchanged(first.entry, first.sequence)?;
        let value = self.entries.value(first.entry.index)?;
        Some((entry.key(first.entry.index), value))
    }

    /// When the queue next needs the loop, to fire a timer or to [do upkeep](Self::do_some_upkeep).
    /// With a clock that jumps, it is always the time of a timer.
    #[inline]
    pub(crate) fn next_wake_at(&mut self) -> Time {
        if self.is_idle() {
            return Time::NEVER;
        }
        self.correct_heap_tops();
        if self.clock_mode == ClockMode::Jumping {
            self.cascade_until_first_is_near();
            return self.near.first_time();
        }
        let has_upkeep_now = self.wastes_memory() || !self.try_prune_all();
        let upkeep_at = if has_upkeep_now { Time::ZERO } else { self.wheel.next_cascade() };
        self.near.first_time().min(upkeep_at)
    }

    /// The time, no later than `until`, at which one wake-up can fire the most timers.
    ///
    /// Only a `Standard` timer that was armed before `may_wait_before` is made to wait for a later one.
    /// In a window with more than `MOST_SHARERS_VISITED` timers, the rest are taken to be such timers.
    pub(crate) fn shared_wake(&mut self, until: Time, may_wait_before: Sequence) -> Time {
        let mut last_timer = Time::ZERO;
        let mut limit = until;
        let has_seen_all = self.near.visit_standard(until, MOST_SHARERS_VISITED, |sorted| {
            let Some(entry) = self.entries.unchanged(sorted.entry, sorted.sequence) else { return };
            last_timer = last_timer.max(sorted.firing_time);
            if sorted.sequence >= may_wait_before || !entry.precision.is_standard() {
                limit = limit.min(sorted.firing_time);
            }
        });
        if has_seen_all { last_timer.min(limit) } else { limit }
    }

    /// Makes the top of each heap a timer that will fire at that time.
    #[inline]
    fn correct_heap_tops(&mut self) {
        for partition in Partition::BOTH {
            while let Some(top) = self.near.heap_top_of(partition)
                && !self.is_in_place(top)
            {
                self.replace_heap_top(top);
            }
        }
    }

    /// Cascades buckets ahead of their time, until no timer in the wheel comes before the first near one.
    #[inline(never)]
    fn cascade_until_first_is_near(&mut self) {
        while self.wheel.first_start() < self.near.first_time() {
            self.do_some_upkeep(self.wheel.first_start());
            self.correct_heap_tops();
        }
    }

    /// Prunes pages of cancelled timers. Returns `false` if it stopped at its limit, so more may be left.
    #[inline]
    fn try_prune_all(&mut self) -> bool {
        for _ in 0..MOST_PAGES_PRUNED {
            if !self.prune_page() {
                return true;
            }
        }
        false
    }
}
