//! Removing entries, and giving their memory back.
//!
//! In a large table a removal mostly waits for memory, and the less else it does, the more of those
//! waits overlap. So there it only marks the entry as free, and the indexes are freed later, in a batch.

use super::entry::{Key, Location};
use super::{Entries, chunk_of, offset_of};

/// Removal is lazy only in a table with more scheduled timers than this.
pub(super) const LARGE_TABLE: usize = 2_048;
/// The most indexes that wait to be freed.
pub(super) const BATCH_LEN: usize = 256;
/// Freeing a batch pauses once it has given back this many chunks, so that it never takes long.
pub(super) const CHUNKS_FREED_AT_ONCE: usize = 2;
/// An entry that reaches this generation is never used again, because its keys would start to repeat.
/// It keeps its index, and so its chunk stays too.
pub(super) const RETIRED: u32 = u32::MAX;

impl<T> Entries<T> {
    /// Removes a queued timer from a large table, and leaves its index for a later
    /// [`remove`](Self::remove) to free. In any other case it does nothing, and returns `false`.
    #[inline(always)]
    pub(in crate::timer::queue) fn try_remove_lazily(&mut self, key: Key) -> bool {
        if self.scheduled() <= LARGE_TABLE
            || self.awaiting_free.len() == BATCH_LEN
            || key.generation == RETIRED - 1
        {
            return false;
        }
        let Some(chunk) = self.chunks.get_mut(chunk_of(key.index)) else { return false };
        let value = &mut chunk.values[offset_of(key.index)];
        // This lets the cache miss for the value overlap that for the entry.
        crate::sys::prefetch(value);
        let entry = &mut chunk.entries[offset_of(key.index)];
        if entry.generation != key.generation || entry.location != Location::Queued {
            return false;
        }
        debug_assert!(value.is_some(), "a timer that is waiting has its value");
        entry.location = Location::FreeOrRunning;
        entry.generation += 1;
        self.live -= 1;
        self.awaiting_free.push(key.index);
        // Last, so that a destructor which panics finds everything else done.
        drop(value.take());
        true
    }

    /// Frees a live entry, and drops its value unless the timer is running.
    #[inline]
    pub(in crate::timer::queue) fn remove(&mut self, index: u32) {
        let chunk = &mut self.chunks[chunk_of(index)];
        let value = chunk.values[offset_of(index)].take();
        let entry = &mut chunk.entries[offset_of(index)];
        debug_assert_ne!(
            entry.location,
            Location::Unset,
            "the count of unset timers would be wrong"
        );
        entry.location = Location::FreeOrRunning;
        entry.generation += 1;
        self.live -= 1;
        if entry.generation != RETIRED
            && let Some(empty_chunk_start) = self.indexes.free(index)
        {
            self.remove_chunk(chunk_of(empty_chunk_start));
        }
        if !self.awaiting_free.is_empty() {
            self.free_batch();
        }
        self.debug_assert_counts_agree();
        // Last, so that a destructor which panics finds everything else done.
        drop(value);
    }

    /// Frees the indexes of entries that were removed lazily, and the chunks that this empties.
    #[inline(never)]
    fn free_batch(&mut self) {
        let mut chunks_freed = 0;
        while chunks_freed < CHUNKS_FREED_AT_ONCE
            && let Some(index) = self.awaiting_free.pop()
        {
            if let Some(empty_chunk_start) = self.indexes.free(index) {
                self.remove_chunk(chunk_of(empty_chunk_start));
                chunks_freed += 1;
            }
        }
    }
}
