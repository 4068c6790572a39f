//! One timer's entry, and the two ways to name it: a [`Key`] and an [`EntryRef`].

use crate::timer::queue::packed_precision::PackedPrecision;
use crate::timer::time::Time;

/// Names one timer of a queue, and never another. The queue's user holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub(super) index: u32,
    pub(super) generation: u32,
}

impl Key {
    /// The index is in the high half. No queue has room for 2³⁰ timers, so the top two bits are zero.
    #[inline]
    pub(crate) fn to_bits(self) -> u64 {
        u64::from(self.index) << 32 | u64::from(self.generation)
    }

    #[inline]
    pub(crate) fn from_bits(bits: u64) -> Key {
        Key { index: (bits >> 32) as u32, generation: bits as u32 }
    }
}

/// What the heaps and the wheel hold: a reminder to look at an entry no later than its firing time.
/// It is stale once the entry has another version, or is no longer [`Location::Queued`].
///
/// Versions wrap, so a stale reference can pass for current. That is harmless: the timer is then
/// enqueued again, by its own deadline and under a new version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::timer::queue) struct EntryRef {
    pub(in crate::timer::queue) index: u32,
    pub(super) version: u8,
}

/// Numbers the deadlines of a queue in the order in which they were set. It breaks ties between timers
/// with the same firing time, and shows whether a timer has been rescheduled since it was enqueued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sequence(u64);

/// Where the reference to an entry is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::timer::queue) enum Location {
    /// There is none: the entry holds no timer, or the timer's value is out with the loop.
    #[default]
    FreeOrRunning,
    /// In a heap or the wheel, or held back for the next pass or turn. The reference is left behind
    /// when the timer changes.
    Queued,
    /// In the overflow, from which the reference must be taken before the timer changes.
    Overflow,
    /// There is none: the timer has no deadline, so it costs other timers nothing.
    Unset,
}

/// All that the queue knows of a timer, apart from its value.
#[derive(Clone, Copy, Default)]
pub(in crate::timer::queue) struct Entry {
    pub(in crate::timer::queue) deadline: Time,
    pub(in crate::timer::queue) sequence: Sequence,
    /// Goes up when the timer is removed, so that its key no longer matches.
    pub(super) generation: u32,
    /// Goes up when a new reference is made, so that the earlier ones no longer match.
    pub(super) version: u8,
    pub(in crate::timer::queue) precision: PackedPrecision,
    /// Whether `reschedule` has set the deadline since the timer last started to run.
    pub(in crate::timer::queue) rescheduled: bool,
    pub(in crate::timer::queue) location: Location,
}

// Postponing and upkeep are limited by how many entries stay in the cache.
const _: () = assert!(size_of::<Entry>() == 24);

impl Key {
    #[inline]
    pub(in crate::timer::queue) fn index(self) -> u32 {
        self.index
    }
}

impl Sequence {
    #[inline]
    pub(in crate::timer::queue) fn next(self) -> Sequence {
        Sequence(self.0 + 1)
    }
}

impl Entry {
    /// The key of the timer in this entry, which is at `index`.
    #[inline]
    pub(in crate::timer::queue) fn key(&self, index: u32) -> Key {
        Key { index, generation: self.generation }
    }

    #[inline]
    pub(in crate::timer::queue) fn firing_time(&self) -> Time {
        self.precision.firing_time(self.deadline)
    }

    #[inline]
    pub(in crate::timer::queue) fn reschedule(&mut self, deadline: Time, sequence: Sequence) {
        debug_assert!(sequence > self.sequence, "a new deadline has a new sequence number");
        self.deadline = deadline;
        self.sequence = sequence;
        self.rescheduled = true;
    }

    /// Makes a reference to this entry, which is at `index`, and makes all its earlier ones stale.
    #[inline]
    pub(in crate::timer::queue) fn new_ref(&mut self, index: u32) -> EntryRef {
        debug_assert_ne!(
            self.location,
            Location::Unset,
            "the count of unset timers would be wrong"
        );
        self.version = self.version.wrapping_add(1);
        self.location = Location::Queued;
        EntryRef { index, version: self.version }
    }
}
