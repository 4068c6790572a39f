//! The table in which timers live. The heaps and the wheel hold only [`EntryRef`]s that point here.
//!
//! A timer has one index for its whole life, which finds its [`Entry`] and its value:
//!
//! ```text
//! index / 256 ──► chunk ┌──────────────────────────┬──────────────────────────┐
//!                       │ 256 entries, of 24 bytes │        256 values        │
//!                       └──────────────────────────┴──────────────────────────┘
//! index % 256 ─────────────────▲──────────────────────────▲
//! ```
//!
//! A new timer takes the lowest free index, so the high chunks empty after a burst and are freed.
//! Indexes are therefore reused, and an entry has two counters to tell old names from new ones: a
//! *generation* for the user's [`Key`], and a *version* for the queue's own references.

mod entry;
mod removal;
#[cfg(test)]
mod tests;

pub(super) use self::entry::{Entry, EntryRef, Location};
pub(crate) use self::entry::{Key, Sequence};

use super::packed_precision::PackedPrecision;
use crate::collections::{ChunkedArray, IndexAllocator};
use crate::timer::time::Time;

const CHUNK_LEN: usize = 256;

/// Values are kept apart from entries, because postponing and upkeep need only the entries and
/// are limited by how many of those stay in the cache. One look-up finds both. The alignment
/// keeps each of the loop's values within one cache line.
#[repr(align(64))]
struct Chunk<T> {
    entries: [Entry; CHUNK_LEN],
    /// `None` where the entry is free, or its timer is running.
    values: [Option<T>; CHUNK_LEN],
}

pub(super) struct Entries<T> {
    indexes: IndexAllocator<CHUNK_LEN>,
    /// Indexed by the number of the chunk.
    chunks: ChunkedArray<Chunk<T>, 1>,
    /// The indexes of removed entries that have not yet gone back to `indexes`.
    awaiting_free: Vec<u32>,
    /// For each chunk, the generation that its entries start from when it is made again.
    first_generations: Vec<u32>,
    /// How many entries hold a timer.
    live: usize,
    /// How many of the live entries are [`Location::Unset`].
    unset: usize,
}

impl<T> Entries<T> {
    pub(super) fn new() -> Entries<T> {
        Entries {
            indexes: IndexAllocator::default(),
            chunks: ChunkedArray::default(),
            awaiting_free: Vec::new(),
            first_generations: Vec::new(),
            live: 0,
            unset: 0,
        }
    }

    /// The number of timers.
    pub(super) fn live(&self) -> usize {
        self.live
    }

    /// The number of timers that are waiting for a deadline, or running.
    #[inline]
    pub(super) fn scheduled(&self) -> usize {
        self.live - self.unset
    }

    /// Adds a timer. The caller must enqueue it next.
    #[inline]
    pub(super) fn insert(
        &mut self,
        deadline: Time,
        sequence: Sequence,
        precision: PackedPrecision,
        value: T,
    ) -> Key {
        let index = self.indexes.allocate();
        if self.chunks.get(chunk_of(index)).is_none() {
            self.add_chunk(chunk_of(index));
        }
        self.live += 1;
        self.debug_assert_counts_agree();
        let chunk = &mut self.chunks[chunk_of(index)];
        debug_assert!(chunk.values[offset_of(index)].is_none(), "a free entry has no value");
        chunk.values[offset_of(index)] = Some(value);
        let entry = &mut chunk.entries[offset_of(index)];
        debug_assert_eq!(entry.location, Location::FreeOrRunning, "a free entry is not queued");
        *entry = Entry { deadline, sequence, precision, rescheduled: false, ..*entry };
        entry.key(index)
    }

    // Changes of location.

    /// Moves an entry to [`Location::Unset`], which makes its references stale.
    pub(super) fn enter_unset(&mut self, index: u32) {
        let entry = self.at(index);
        debug_assert_ne!(entry.location, Location::Unset, "an unset timer is counted once");
        entry.location = Location::Unset;
        self.unset += 1;
    }

    /// Takes an entry out of [`Location::Unset`]. The caller must enqueue or remove it next.
    pub(super) fn leave_unset(&mut self, index: u32) {
        let entry = self.at(index);
        debug_assert_eq!(entry.location, Location::Unset, "only an unset timer was counted");
        entry.location = Location::FreeOrRunning;
        self.unset -= 1;
    }

    /// Takes out the value of a timer that is about to fire.
    pub(super) fn start_running(&mut self, index: u32) -> Option<T> {
        self.at(index).location = Location::FreeOrRunning;
        let value = self.value_at(index).take();
        debug_assert!(value.is_some(), "a timer that is waiting has its value");
        value
    }

    /// Stores a running timer's value again, or hands it back if the timer was removed while it ran.
    pub(super) fn stop_running(&mut self, key: Key, value: T) -> Result<&mut Entry, T> {
        if self.get_mut(key).is_none() {
            return Err(value);
        }
        debug_assert!(self.value(key.index).is_none(), "only a running timer is put back");
        *self.value_at(key.index) = Some(value);
        Ok(self.at(key.index))
    }

    // Look-ups.

    /// The entry of the timer that `key` names, unless that timer has been removed.
    #[inline]
    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut Entry> {
        let entry = &mut self.chunks.get_mut(chunk_of(key.index))?.entries[offset_of(key.index)];
        (entry.generation == key.generation).then_some(entry)
    }

    /// The entry of a timer that the caller knows to be live.
    #[inline]
    pub(super) fn at(&mut self, index: u32) -> &mut Entry {
        &mut self.chunks[chunk_of(index)].entries[offset_of(index)]
    }

    /// A timer's value, unless the timer is running.
    #[inline]
    pub(super) fn value(&self, index: u32) -> Option<&T> {
        self.chunks.get(chunk_of(index))?.values[offset_of(index)].as_ref()
    }

    /// The entry that a reference points to, unless the reference is stale. It is not for the
    /// references in the overflow, which would all seem stale.
    #[inline]
    pub(super) fn current(&self, reference: EntryRef) -> Option<&Entry> {
        let entry = self.get(reference.index);
        entry.filter(|entry| {
            entry.version == reference.version && entry.location == Location::Queued
        })
    }

    #[inline]
    pub(super) fn is_current(&self, reference: EntryRef) -> bool {
        self.current(reference).is_some()
    }

    /// The entry that a reference in a heap or the overflow points to, if its timer is still waiting for
    /// the deadline that was given `sequence`.
    pub(super) fn unchanged(&self, reference: EntryRef, sequence: Sequence) -> Option<&Entry> {
        let entry = self.get(reference.index);
        entry
            .filter(|entry| entry.sequence == sequence && entry.location != Location::FreeOrRunning)
    }

    /// The keys of all timers but those that are running.
    pub(super) fn waiting_keys(&self) -> Vec<Key> {
        let mut keys = Vec::new();
        for (number, chunk) in self.chunks.iter() {
            for (offset, entry) in chunk.entries.iter().enumerate() {
                if entry.location != Location::FreeOrRunning {
                    keys.push(entry.key(number * CHUNK_LEN as u32 + offset as u32));
                }
            }
        }
        keys
    }

    /// The entry at `index`, live or free. A stale reference may point into a chunk that has gone.
    #[inline]
    fn get(&self, index: u32) -> Option<&Entry> {
        Some(&self.chunks.get(chunk_of(index))?.entries[offset_of(index)])
    }

    #[inline]
    fn value_at(&mut self, index: u32) -> &mut Option<T> {
        &mut self.chunks[chunk_of(index)].values[offset_of(index)]
    }

    // Chunks.

    #[cold]
    fn add_chunk(&mut self, number: u32) {
        if self.first_generations.len() == number as usize {
            self.first_generations.push(0);
        }
        let generation = self.first_generations[number as usize];
        let entry = Entry { generation, ..Entry::default() };
        let empty = || Chunk { entries: [entry; CHUNK_LEN], values: [const { None }; CHUNK_LEN] };
        self.chunks.add_chunk(number, empty);
    }

    /// Frees an empty chunk. Its highest generation is kept, so that no old key matches if it is made again.
    #[cold]
    fn remove_chunk(&mut self, number: u32) {
        let chunk = &self.chunks[number];
        debug_assert!(chunk.values.iter().all(Option::is_none), "a freed chunk holds no timer");
        let generations = chunk.entries.iter().map(|entry| entry.generation);
        self.first_generations[number as usize] = generations.fold(0, u32::max);
        self.chunks.remove_chunk(number);
    }

    #[inline(always)]
    fn debug_assert_counts_agree(&self) {
        debug_assert!(self.unset <= self.live, "every unset timer is live");
        // Not equal, because a retired entry keeps its index.
        debug_assert!(
            self.live + self.awaiting_free.len() <= self.indexes.len(),
            "every entry that is live or awaits freeing has an index"
        );
    }
}

/// The number of the chunk that has `index` in it.
#[inline]
fn chunk_of(index: u32) -> u32 {
    index / CHUNK_LEN as u32
}

#[inline]
fn offset_of(index: u32) -> usize {
    index as usize % CHUNK_LEN
}
