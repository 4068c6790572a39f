//! Choosing where a timer's reference goes: a heap, the wheel or the overflow.

use super::TimerQueue;
use super::entries::{EntryRef, Location};
use super::near::{Partition, SortedRef};
use crate::timer::time::Time;

/// Up to this many timers all go in the heaps, so the loop never wakes just for the wheel's upkeep.
pub(super) const HEAP_ONLY_TIMERS: usize = 512;

impl<T> TimerQueue<T> {
    /// Tells the wheel the time, so that new timers do not go to buckets that are about to come due.
    #[inline]
    pub(crate) fn advance(&mut self, now: Time) {
        self.wheel.advance(now);
    }

    /// Whether it is worth a read of the clock to call [`advance`](Self::advance) before an insert.
    /// That is so just before the wheel comes into use, and at each further multiple of that size.
    #[inline]
    pub(crate) fn should_advance(&self) -> bool {
        self.entries.scheduled() % HEAP_ONLY_TIMERS == HEAP_ONLY_TIMERS - 1
    }

    /// Puts a new reference to a timer where its firing time belongs. Its earlier ones become stale.
    #[inline]
    pub(super) fn enqueue(&mut self, index: u32) {
        let sorted = self.new_sorted_ref(index);
        if sorted.firing_time == Time::NEVER {
            self.keep_as_unset(index);
            return;
        }
        let is_far =
            self.entries.scheduled() > HEAP_ONLY_TIMERS && self.wheel.accepts(sorted.firing_time);
        if is_far && self.wheel.try_push(sorted.firing_time, sorted.entry) {
            return;
        }
        if is_far || self.near.are_heaps_full() {
            self.entries.at(index).location = Location::Overflow;
            self.near.push_overflow(sorted);
        } else {
            self.near.push_heap(sorted);
        }
    }

    /// Finds a new place for a reference that was taken out of its old one, unless it is stale.
    pub(super) fn enqueue_if_current(&mut self, entry: EntryRef) {
        if self.entries.is_current(entry) {
            self.enqueue(entry.index);
        }
    }

    /// Makes a timer's one current reference. The caller must store it, or the timer never fires.
    #[inline]
    pub(super) fn new_sorted_ref(&mut self, index: u32) -> SortedRef {
        let entry = self.entries.at(index);
        let partition = Partition::of(entry.precision);
        SortedRef {
            firing_time: entry.firing_time(),
            sequence: entry.sequence,
            entry: entry.new_ref(index),
            partition,
        }
    }

    /// Whether a reference from a heap is current, and its timer has not been postponed.
    #[inline]
    pub(super) fn is_in_place(&self, sorted: SortedRef) -> bool {
        self.entries.current(sorted.entry).is_some_and(|entry| entry.sequence == sorted.sequence)
    }

    /// Pops `top`, which is not [in place](Self::is_in_place), and enqueues its timer if that was postponed.
    pub(super) fn replace_heap_top(&mut self, top: SortedRef) {
        debug_assert_eq!(self.near.heap_top_of(top.partition), Some(top), "only a top is popped");
        self.near.pop_heap(top.partition);
        self.enqueue_if_current(top.entry);
    }

    /// Empties the heaps and the wheel, when no timer is left that has a deadline.
    #[inline(never)]
    pub(super) fn drop_all_refs(&mut self) {
        if self.near.heap_len() > 0 {
            self.near.clear_heaps();
        }
        if self.wheel.len() > 0 {
            self.wheel.clear();
        }
        debug_assert_eq!(
            self.near.first_time(),
            Time::NEVER,
            "the overflow has no stale reference"
        );
    }

    #[inline(never)]
    fn keep_as_unset(&mut self, index: u32) {
        self.entries.enter_unset(index);
        if self.entries.scheduled() == 0 {
            self.drop_all_refs();
        }
    }
}
