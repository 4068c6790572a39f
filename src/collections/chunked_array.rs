//! An array that has memory only for the chunks that are in use.
//!
//! Its owner adds and removes the chunks, as an [`IndexAllocator`](super::IndexAllocator) directs.

use std::ops::{Index, IndexMut};

use super::spare_chunks::SpareChunks;

pub(crate) struct ChunkedArray<T, const CHUNK_LEN: usize> {
    /// `None` where a chunk has been removed, or never added.
    chunks: Vec<Option<Box<[T; CHUNK_LEN]>>>,
    spare: SpareChunks<T, 2>,
}

impl<T, const CHUNK_LEN: usize> ChunkedArray<T, CHUNK_LEN> {
    /// The element at `index`, if its chunk exists.
    #[inline]
    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        let chunk = self.chunks.get(index as usize / CHUNK_LEN)?.as_ref()?;
        Some(&chunk[index as usize % CHUNK_LEN])
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        let chunk = self.chunks.get_mut(index as usize / CHUNK_LEN)?.as_mut()?;
        Some(&mut chunk[index as usize % CHUNK_LEN])
    }

    /// Adds the chunk that has `index` in it, with elements that `fill` makes.
    #[cold]
    pub(crate) fn add_chunk(&mut self, index: u32, fill: impl FnMut() -> T) {
        debug_assert!(self.get(index).is_none(), "a new chunk replaces none");
        let number = index as usize / CHUNK_LEN;
        let mut chunk = self.spare.take(CHUNK_LEN);
        chunk.resize_with(CHUNK_LEN, fill);
        if self.chunks.len() <= number {
            self.chunks.resize_with(number + 1, || None);
        }
        self.chunks[number] = chunk.into_boxed_slice().try_into().ok();
    }

    /// Removes the chunk that has `index` in it, and drops its elements.
    #[cold]
    pub(crate) fn remove_chunk(&mut self, index: u32) {
        debug_assert!(self.get(index).is_some(), "a chunk is removed once");
        if let Some(chunk) = self.chunks[index as usize / CHUNK_LEN].take() {
            self.spare.keep(chunk as Box<[T]>);
        }
    }

    /// Every element of the chunks that exist, with its index.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.chunks.iter().enumerate().flat_map(|(number, chunk)| {
            let indexes = (number * CHUNK_LEN) as u32..;
            let elements = chunk.iter().flat_map(|chunk| chunk.iter());
            indexes.zip(elements)
        })
    }
}

impl<T, const CHUNK_LEN: usize> Default for ChunkedArray<T, CHUNK_LEN> {
    fn default() -> Self {
        ChunkedArray { chunks: Vec::new(), spare: SpareChunks::default() }
    }
}

impl<T, const CHUNK_LEN: usize> Index<u32> for ChunkedArray<T, CHUNK_LEN> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        self.get(index).expect("an index in use has its chunk")
    }
}

impl<T, const CHUNK_LEN: usize> IndexMut<u32> for ChunkedArray<T, CHUNK_LEN> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).expect("an index in use has its chunk")
    }
}
