//! An array that grows without moving, so that growth never pauses the loop.

use std::ops::{Index, IndexMut};

const CHUNK: usize = 256;

pub(super) struct Arena<T> {
    chunks: Vec<Box<[T; CHUNK]>>,
    len: u32,
}

impl<T: Default> Arena<T> {
    pub(super) fn new() -> Arena<T> {
        Arena { chunks: Vec::new(), len: 0 }
    }

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    /// Adds a default element and returns its index.
    #[inline]
    pub(super) fn grow(&mut self) -> u32 {
        let index = self.len;
        if index as usize == self.chunks.len() * CHUNK {
            self.add_chunk();
        }
        self.len = index.checked_add(1).expect("a loop holds fewer than 2³² timers");
        index
    }

    #[cold]
    fn add_chunk(&mut self) {
        let chunk: Box<[T]> = std::iter::repeat_with(T::default).take(CHUNK).collect();
        self.chunks.push(chunk.try_into().unwrap_or_else(|_| unreachable!("CHUNK were taken")));
    }
}

impl<T> Index<u32> for Arena<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.chunks[index as usize / CHUNK][index as usize % CHUNK]
    }
}

impl<T> IndexMut<u32> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.chunks[index as usize / CHUNK][index as usize % CHUNK]
    }
}
