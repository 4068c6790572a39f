//! Collections that never pause the loop, however large they get.
//!
//! A `Vec` or a `HashMap` copies all that it holds when it grows, and keeps its peak size for ever.
//! These collections are made of small chunks instead: they grow by one, and give one back when it
//! empties. `BTreeMap` works the same way, and serves where the size is that of a server's sessions.
//!
//! | use | in place of | for |
//! | --- | --- | --- |
//! | [`Deque`] | `VecDeque` | a first-in, first-out queue |
//! | [`SortedMap`] | `BTreeMap` | keys that mostly arrive in order, and leave from the front |
//! | [`Slab`] | `Vec<Option<T>>` | a table that picks each item's index, and reuses indexes |
//! | [`Registry`] | `HashMap<Id, T>` | a table whose keys stay safe to use after their items have gone |
//!
//! The tables are built from two parts, which the timer queue also uses directly:
//!
//! ```text
//! Registry ──► Slab ──┬──► IndexAllocator   which indexes are in use, and which chunks are empty
//!                     └──► ChunkedArray     the chunks themselves
//! ```
//!
//! Freeing memory can pause the loop too, when the allocator returns much of it to the system at once.
//! `spare_chunks` and `highest_blocks` prevent that.
//! Each table keeps its chunk at the highest address, so that glibc does not shrink the heap in one long call
//! after a burst. `sys::memory` also has glibc merge freed blocks a few hundred at a time.

mod chunked_array;
mod deque;
#[cfg(feature = "net")]
mod highest_blocks;
mod index_allocator;
mod registry;
mod slab;
mod sorted_map;
mod spare_chunks;

pub(crate) use chunked_array::ChunkedArray;
pub(crate) use deque::Deque;
#[cfg(feature = "net")]
pub(crate) use highest_blocks::HighestBlocks;
pub(crate) use index_allocator::IndexAllocator;
pub(crate) use registry::{Key, Registry};
pub(crate) use slab::Slab;
pub(crate) use sorted_map::SortedMap;

/// How many items go in a chunk of about `bytes`. It is at least 8, however large an item is.
const fn chunk_len<T>(bytes: usize) -> usize {
    match bytes.checked_div(size_of::<T>()) {
        Some(len) if len > 8 => len,
        _ => 8,
    }
}
