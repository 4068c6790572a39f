//! The queue's housekeeping, done a page of the wheel at a time.
//!
//! - *Cascading* moves the timers of a bucket that will soon be due into finer buckets or the heaps.
//! - *Sweeping* goes round all buckets, and drops stale references to free their memory.
//! - *Pruning* drops the stale references of the next bucket to cascade, so that the loop does not
//!   wake for timers that were all cancelled.

use super::entries::EntryRef;
use super::wheel::{Page, REFS_PER_PAGE};
use super::{KnownLiveTimer, TimerQueue};
use crate::timer::time::Time;

/// Arming sweeps a part that has more than two references for each timer, plus this many.
const SPARE_REFS: usize = 64;
/// Upkeep sweeps the wheel while it has more than this many references for each timer, plus `SMALL_WHEEL`.
const WASTEFUL_REFS_PER_TIMER: usize = 8;
/// A wheel with no more references than this is not worth upkeep's sweeping.
const SMALL_WHEEL: usize = 4_096;
/// How many discarded pages one piece of upkeep frees.
const PAGES_FREED_AT_ONCE: usize = 30;

impl<T> TimerQueue<T> {
    /// When the wheel's next bucket should cascade. From then on, putting upkeep off may delay a timer.
    #[inline]
    pub(crate) fn next_cascade(&self) -> Time {
        self.wheel.next_cascade()
    }

    /// Does one small piece of upkeep, the most urgent first. Returns `false` if there was none to do.
    ///
    /// Without upkeep the queue is still right, but a pass may have much sorting to do at once.
    #[inline]
    pub(crate) fn do_some_upkeep(&mut self, now: Time) -> bool {
        self.wheel.advance(now);
        let page = if self.wheel.next_cascade() <= now {
            self.wheel.take_page_to_cascade()
        } else if self.wheel.has_discarded() {
            self.wheel.free_discarded(PAGES_FREED_AT_ONCE);
            return true;
        } else if self.wastes_memory() {
            self.wheel.take_page_to_sweep()
        } else {
            return self.prune_page();
        };
        debug_assert!(page.is_some(), "a wheel that needs a cascade or a sweep has a page for it");
        let Some(page) = page else { return false };
        self.enqueue_page(&page);
        true
    }

    /// Whoever adds a reference pays to sweep a few, so memory is bounded even if the loop never turns.
    #[inline]
    pub(super) fn limit_stale_refs(&mut self) {
        if self.near.heap_len() > self.ref_limit() {
            self.near.retain_in_heaps(|sorted| self.entries.is_current(sorted.entry));
        }
        if self.wheel.len() > self.ref_limit()
            && let Some(page) = self.wheel.take_page_to_sweep()
        {
            self.enqueue_page(&page);
        }
    }

    /// Whether the wheel holds enough garbage that the loop should clear it up before it sleeps.
    #[inline]
    pub(super) fn wastes_memory(&self) -> bool {
        self.wheel.len() > WASTEFUL_REFS_PER_TIMER * self.entries.scheduled() + SMALL_WHEEL
            || self.wheel.has_discarded()
    }

    /// If the next wake-up would be to cascade a page of cancelled timers, drops it and returns `true`.
    #[inline]
    pub(super) fn prune_page(&mut self) -> bool {
        let cascade_at = self.wheel.next_cascade();
        if cascade_at >= self.near.first_time() {
            return false;
        }
        if let Some(known) = self.known_live_timer
            && known.cascade_at == cascade_at
            && self.entries.is_current(known.entry)
        {
            return false;
        }
        self.drop_next_page_if_stale()
    }

    /// Scans the next page to cascade. Remembers a live timer in it, or else drops it and returns `true`.
    #[inline(never)]
    fn drop_next_page_if_stale(&mut self) -> bool {
        let page = self.wheel.peek_next_page();
        debug_assert!(page.is_some(), "a wheel with a cascade to come has a page");
        let Some(page) = page else { return false };
        // Timers tend to be cancelled in the order in which they were armed, so the last lives longest.
        let live = page.refs().iter().rfind(|&&entry| self.entries.is_current(entry));
        if let Some(&entry) = live {
            let cascade_at = self.wheel.next_cascade();
            self.known_live_timer = Some(KnownLiveTimer { cascade_at, entry });
            return false;
        }
        self.known_live_timer = None;
        self.wheel.drop_next_page();
        true
    }

    #[inline]
    fn ref_limit(&self) -> usize {
        2 * self.entries.scheduled() + SPARE_REFS
    }

    /// Enqueues again the timers of a page that was taken out of the wheel, and drops its stale references.
    fn enqueue_page(&mut self, page: &Page) {
        // Reading all the entries first, with no branch on the result, lets their cache misses overlap.
        let mut current = [EntryRef::default(); REFS_PER_PAGE];
        let mut count = 0;
        for &entry in page.refs() {
            current[count] = entry;
            count += usize::from(self.entries.is_current(entry));
        }
        for &entry in &current[..count] {
            self.enqueue_if_current(entry);
        }
    }
}
