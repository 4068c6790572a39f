//! The references that are fully sorted: those of timers that are due soon, and the overflow.
//!
//! There are two [partitions](Partition), and each has a binary heap and an overflow list. The next timer
//! to fire is the earliest of those four fronts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::entries::{EntryRef, Sequence};
use super::packed_precision::PackedPrecision;
use crate::collections::SortedMap;
use crate::timer::time::Time;

/// The most references in the two heaps together, so that growing or sweeping them is always quick.
const HEAP_LIMIT: usize = 2_048;

/// A reference to an entry, with the sort key that its timer had when it was enqueued.
///
/// The derived order compares the fields from the top, and is the order of firing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortedRef {
    pub(super) firing_time: Time,
    pub(super) sequence: Sequence,
    pub(super) entry: EntryRef,
    pub(super) partition: Partition,
}

/// `Exact` timers are sorted apart from the rest: the loop must wake early for one even when a
/// `Standard` timer stands just before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Partition {
    /// `Standard` and `Within` timers.
    Standard,
    Exact,
}

impl Partition {
    pub(super) const BOTH: [Partition; 2] = [Partition::Standard, Partition::Exact];

    #[inline]
    pub(super) fn of(precision: PackedPrecision) -> Partition {
        if precision.is_exact() { Partition::Exact } else { Partition::Standard }
    }
}

pub(super) struct Near {
    /// Indexed by [`Partition`].
    partitions: [SortedRefs; 2],
    /// The first time of each partition, cached because the loop asks after every callback.
    first_times: [Time; 2],
    /// The earlier of `first_times`.
    first_time: Time,
}

/// The references of one partition.
#[derive(Default)]
struct SortedRefs {
    /// Some of these references may be stale.
    heap: BinaryHeap<Reverse<SortedRef>>,
    /// What the heaps or the wheel had no room for. None of these references is stale, so no long run
    /// of stale ones can stand in a timer's way.
    overflow: SortedMap<(Time, Sequence), EntryRef>,
    /// A copy of the front of `overflow`.
    overflow_first: Option<SortedRef>,
}

impl Near {
    pub(super) fn new() -> Near {
        Near {
            partitions: Default::default(),
            first_times: [Time::NEVER; 2],
            first_time: Time::NEVER,
        }
    }

    /// The earliest time of any reference here, stale or not.
    #[inline]
    pub(super) fn first_time(&self) -> Time {
        self.first_time
    }

    #[inline]
    pub(super) fn first_time_of(&self, partition: Partition) -> Time {
        self.first_times[partition as usize]
    }

    /// The first reference of a partition, in its heap or its overflow.
    #[inline]
    pub(super) fn first_of(&self, partition: Partition) -> Option<SortedRef> {
        earlier(self.heap_top_of(partition), self.partitions[partition as usize].overflow_first)
    }

    // The heaps.

    /// The number of references in both heaps, stale ones included.
    #[inline]
    pub(super) fn heap_len(&self) -> usize {
        self.partitions.iter().map(|refs| refs.heap.len()).sum()
    }

    #[inline]
    pub(super) fn are_heaps_full(&self) -> bool {
        self.heap_len() >= HEAP_LIMIT
    }

    /// The earlier of the two heaps' tops.
    #[inline]
    pub(super) fn heap_top(&self) -> Option<SortedRef> {
        earlier(self.heap_top_of(Partition::Standard), self.heap_top_of(Partition::Exact))
    }

    #[inline]
    pub(super) fn heap_top_of(&self, partition: Partition) -> Option<SortedRef> {
        self.partitions[partition as usize].heap.peek().map(|&Reverse(top)| top)
    }

    #[inline]
    pub(super) fn push_heap(&mut self, sorted: SortedRef) {
        debug_assert!(self.heap_len() < HEAP_LIMIT, "the overflow takes what does not fit");
        self.partitions[sorted.partition as usize].heap.push(Reverse(sorted));
        self.lower_first_times(sorted);
    }

    #[inline]
    pub(super) fn pop_heap(&mut self, partition: Partition) {
        let popped = self.partitions[partition as usize].heap.pop();
        debug_assert!(popped.is_some(), "the caller has seen the heap's top");
        self.recompute_first_times(partition);
    }

    pub(super) fn retain_in_heaps(&mut self, keep: impl Fn(&SortedRef) -> bool) {
        for refs in &mut self.partitions {
            refs.heap.retain(|Reverse(sorted)| keep(sorted));
        }
        for partition in Partition::BOTH {
            self.recompute_first_times(partition);
        }
    }

    pub(super) fn clear_heaps(&mut self) {
        self.retain_in_heaps(|_| false);
    }

    // The overflow.

    /// The earlier of the two overflow lists' fronts.
    #[inline]
    pub(super) fn overflow_first(&self) -> Option<SortedRef> {
        let [standard, exact] = &self.partitions;
        earlier(standard.overflow_first, exact.overflow_first)
    }

    pub(super) fn push_overflow(&mut self, sorted: SortedRef) {
        let refs = &mut self.partitions[sorted.partition as usize];
        refs.overflow.insert((sorted.firing_time, sorted.sequence), sorted.entry);
        refs.overflow_first = earlier(refs.overflow_first, Some(sorted));
        self.lower_first_times(sorted);
    }

    #[cold]
    pub(super) fn remove_overflow(
        &mut self,
        partition: Partition,
        firing_time: Time,
        sequence: Sequence,
    ) {
        let refs = &mut self.partitions[partition as usize];
        let removed = refs.overflow.remove((firing_time, sequence));
        debug_assert!(removed.is_some(), "an entry does not change while it is in the overflow");
        refs.overflow_first = refs.overflow.first().map(|item| from_overflow(item, partition));
        self.recompute_first_times(partition);
    }

    // Both.

    /// Visits the `Standard` partition's references up to `until`, in no particular order. It stops
    /// after `limit` of them, and then returns `false`.
    pub(super) fn visit_standard(
        &self,
        until: Time,
        limit: usize,
        mut visit: impl FnMut(SortedRef),
    ) -> bool {
        let refs = &self.partitions[Partition::Standard as usize];
        let mut visits_left = limit;
        visit_subtree(refs.heap.as_slice(), 0, until, &mut visits_left, &mut visit);
        for item in refs.overflow.iter() {
            let sorted = from_overflow(item, Partition::Standard);
            if sorted.firing_time > until || visits_left == 0 {
                break;
            }
            visits_left -= 1;
            visit(sorted);
        }
        visits_left > 0
    }

    #[inline]
    fn lower_first_times(&mut self, added: SortedRef) {
        let of_partition = &mut self.first_times[added.partition as usize];
        *of_partition = added.firing_time.min(*of_partition);
        self.first_time = self.first_time.min(added.firing_time);
    }

    #[inline]
    fn recompute_first_times(&mut self, changed: Partition) {
        let in_heap = time_of(self.heap_top_of(changed));
        let in_overflow = time_of(self.partitions[changed as usize].overflow_first);
        self.first_times[changed as usize] = in_heap.min(in_overflow);
        let [standard, exact] = self.first_times;
        self.first_time = standard.min(exact);
    }
}

/// Visits the reference at `root` in a binary heap's array, and those below it, up to `until`.
fn visit_subtree(
    heap: &[Reverse<SortedRef>],
    root: usize,
    until: Time,
    visits_left: &mut usize,
    visit: &mut impl FnMut(SortedRef),
) {
    let Some(&Reverse(sorted)) = heap.get(root) else { return };
    // Below a reference in a heap are only later ones.
    if sorted.firing_time > until || *visits_left == 0 {
        return;
    }
    *visits_left -= 1;
    visit(sorted);
    visit_subtree(heap, 2 * root + 1, until, visits_left, visit);
    visit_subtree(heap, 2 * root + 2, until, visits_left, visit);
}

#[inline]
fn from_overflow(item: &((Time, Sequence), EntryRef), partition: Partition) -> SortedRef {
    let &((firing_time, sequence), entry) = item;
    SortedRef { firing_time, sequence, entry, partition }
}

#[inline]
fn time_of(sorted: Option<SortedRef>) -> Time {
    sorted.map_or(Time::NEVER, |sorted| sorted.firing_time)
}

#[inline]
fn earlier(a: Option<SortedRef>, b: Option<SortedRef>) -> Option<SortedRef> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Near {
        /// Checks the cached fronts, and returns the references in the heaps and those in the overflow.
        pub(in crate::timer::queue) fn checked_refs(&self) -> (Vec<SortedRef>, Vec<SortedRef>) {
            let mut in_heaps = Vec::new();
            let mut in_overflow = Vec::new();
            for partition in Partition::BOTH {
                let refs = &self.partitions[partition as usize];
                let overflow: Vec<_> =
                    refs.overflow.iter().map(|item| from_overflow(item, partition)).collect();
                assert!(overflow.is_sorted());
                assert_eq!(refs.overflow_first, overflow.first().copied());
                assert_eq!(self.first_time_of(partition), time_of(self.first_of(partition)));
                in_heaps.extend(refs.heap.iter().map(|&Reverse(sorted)| sorted));
                in_overflow.extend(overflow);
            }
            assert!(in_heaps.len() <= HEAP_LIMIT);
            assert_eq!(
                self.first_time,
                time_of(in_heaps.iter().chain(&in_overflow).min().copied())
            );
            (in_heaps, in_overflow)
        }
    }
}
