//! A table that picks the index of each item.

use std::ops::{Index, IndexMut};

use super::chunked_array::ChunkedArray;
use super::index_allocator::IndexAllocator;

const CHUNK_LEN: usize = 64;

/// An item keeps its index until it is removed. The next item may then get the same one.
pub(crate) struct Slab<T> {
    indexes: IndexAllocator<CHUNK_LEN>,
    items: ChunkedArray<Option<T>, CHUNK_LEN>,
}

impl<T> Slab<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.indexes.len()
    }

    /// Stores an item at the lowest free index, and returns that index.
    #[inline]
    pub(crate) fn insert(&mut self, item: T) -> u32 {
        let index = self.indexes.allocate();
        if self.items.get(index).is_none() {
            self.items.add_chunk(index, || None);
        }
        debug_assert!(self.items[index].is_none(), "a free index has no item");
        self.items[index] = Some(item);
        index
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.items.get_mut(index)?.as_mut()
    }

    #[inline]
    pub(crate) fn remove(&mut self, index: u32) -> Option<T> {
        let item = self.items.get_mut(index)?.take()?;
        if let Some(empty_chunk_start) = self.indexes.free(index) {
            self.items.remove_chunk(empty_chunk_start);
        }
        Some(item)
    }

    /// The items with their indexes, lowest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.items.iter().filter_map(|(index, item)| Some((index, item.as_ref()?)))
    }
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Slab { indexes: IndexAllocator::default(), items: ChunkedArray::default() }
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        self.items[index].as_ref().expect("the index is in use")
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.items[index].as_mut().expect("the index is in use")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_takes_the_lowest_index_and_keeps_at_most_one_empty_chunk() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut slab = Slab::default();
        let mut used = Vec::new();
        let mut free: BTreeSet<u32> = (0..20_000).collect();
        for size in [10_000, 3, 5_000, 4_000, 9_000, 0] {
            while used.len() != size {
                if used.is_empty() || (used.len() < size) == (random.u8(..4) > 0) {
                    let lowest = free.pop_first().unwrap();
                    assert_eq!(slab.insert(lowest), lowest);
                    used.push(lowest);
                } else {
                    let index = used.swap_remove(random.usize(..used.len()));
                    assert_eq!(slab.remove(index), Some(index));
                    assert_eq!(slab.remove(index), None);
                    free.insert(index);
                }
            }
            assert!(slab.len() == size && slab.iter().all(|(index, &item)| index == item));
            let chunks: BTreeSet<_> =
                used.iter().map(|index| *index as usize / CHUNK_LEN).collect();
            assert!(slab.items.iter().count() <= (chunks.len() + 1) * CHUNK_LEN);
        }
    }
}
