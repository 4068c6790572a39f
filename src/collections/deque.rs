//! A first-in, first-out queue.
//!
//! ```text
//! pop_front ◄── [chunk] [chunk] [chunk]   [back] ◄── push_back
//!               └─────── earlier ─────┘
//! ```

use std::collections::VecDeque;
use std::mem;

use super::chunk_len;
use super::spare_chunks::SpareChunks;

/// While a long queue drains, the allocator merges what has been freed after this many chunks.
const CHUNKS_BETWEEN_MERGES: usize = 4;

/// A queue that has never outgrown one chunk is just a `VecDeque`, and allocates nothing else.
pub(crate) struct Deque<T> {
    /// The newest items. When it is full, it joins `earlier`.
    back: VecDeque<T>,
    earlier: Option<Box<Earlier<T>>>,
}

/// The items that are ahead of those in [`Deque::back`].
struct Earlier<T> {
    /// The oldest chunk is first. No chunk is empty.
    chunks: VecDeque<VecDeque<T>>,
    /// The number of items in all the chunks.
    len: usize,
    spare: SpareChunks<T, 1>,
}

impl<T> Deque<T> {
    const CHUNK_LEN: usize = chunk_len::<T>(16 << 10).next_power_of_two();

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.back.len() + self.earlier.as_ref().map_or(0, |earlier| earlier.len)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(crate) fn push_back(&mut self, item: T) {
        debug_assert!(self.back.len() <= Self::CHUNK_LEN, "no chunk outgrows its size");
        if self.back.len() == Self::CHUNK_LEN {
            self.start_chunk();
        }
        self.back.push_back(item);
    }

    #[inline]
    pub(crate) fn pop_front(&mut self) -> Option<T> {
        match &mut self.earlier {
            Some(earlier) if earlier.len > 0 => earlier.pop_front(),
            _ => self.back.pop_front(),
        }
    }

    /// Moves all of `other` to the back, a chunk at a time.
    pub(crate) fn append(&mut self, other: &mut Deque<T>) {
        if self.is_empty() {
            mem::swap(self, other);
            return;
        }
        if let Some(earlier) = &mut other.earlier {
            earlier.len = 0;
            for chunk in earlier.chunks.drain(..) {
                self.replace_back(chunk);
            }
        }
        for item in other.back.drain(..) {
            self.push_back(item);
        }
    }

    #[cold]
    fn start_chunk(&mut self) {
        let chunk = self.earlier_or_new().spare.take(Self::CHUNK_LEN);
        self.replace_back(chunk.into());
    }

    /// Makes `chunk` the back, behind all the items so far.
    fn replace_back(&mut self, chunk: VecDeque<T>) {
        let old_back = mem::replace(&mut self.back, chunk);
        if !old_back.is_empty() {
            let earlier = self.earlier_or_new();
            earlier.len += old_back.len();
            earlier.chunks.push_back(old_back);
        }
    }

    fn earlier_or_new(&mut self) -> &mut Earlier<T> {
        let new = || Earlier { chunks: VecDeque::new(), len: 0, spare: SpareChunks::default() };
        self.earlier.get_or_insert_with(|| Box::new(new()))
    }
}

#[cfg_attr(not(all(feature = "broadcast", feature = "net")), allow(dead_code))]
impl<T> Deque<T> {
    #[inline]
    pub(crate) fn front_mut(&mut self) -> Option<&mut T> {
        let first = self.earlier.as_mut().and_then(|earlier| earlier.chunks.front_mut());
        first.unwrap_or(&mut self.back).front_mut()
    }

    /// At most how many bytes are reserved for items that are not there.
    pub(crate) fn spare_memory(&self) -> usize {
        // The first chunk may be nearly empty, and one more is kept for reuse.
        let in_earlier = self.earlier.as_ref().map_or(0, |earlier| {
            let list = earlier.chunks.capacity() * size_of::<VecDeque<T>>();
            list + 2 * Self::CHUNK_LEN * size_of::<T>()
        });
        in_earlier + (self.back.capacity() - self.back.len()) * size_of::<T>()
    }

    /// The items from position `start` onwards. Finding the first takes time for each chunk before it.
    pub(crate) fn iter_from(&self, mut start: usize) -> impl Iterator<Item = &T> {
        let chunks = self.earlier.iter().flat_map(|earlier| &earlier.chunks).chain([&self.back]);
        chunks.flat_map(move |chunk| {
            let skipped = start.min(chunk.len());
            start -= skipped;
            chunk.range(skipped..)
        })
    }
}

impl<T> Earlier<T> {
    fn pop_front(&mut self) -> Option<T> {
        debug_assert!(!self.chunks.is_empty(), "`len` counts the items in the chunks");
        let first = self.chunks.front_mut()?;
        let item = first.pop_front();
        debug_assert!(item.is_some(), "no chunk is empty");
        self.len -= 1;
        if first.is_empty()
            && let Some(emptied) = self.chunks.pop_front()
            && let Some(surplus) = self.spare.keep(emptied)
            && self.chunks.len().is_multiple_of(CHUNKS_BETWEEN_MERGES)
        {
            // The thread that filled the chunk probably allocated what its items own.
            crate::sys::free_and_merge(surplus);
        }
        item
    }
}

impl<T> Default for Deque<T> {
    fn default() -> Self {
        Deque { back: VecDeque::new(), earlier: None }
    }
}

/// Iterating takes the items out, from the front.
impl<T> Iterator for Deque<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_order_across_chunks_and_appends() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pairs: [(Deque<[u32; 64]>, VecDeque<u32>); 2] = Default::default();
        for _ in 0..2_000 {
            pairs.swap(0, random.usize(..2));
            let [(deque, model), (other, others_model)] = &mut pairs;
            match (random.u8(..5), random.usize(..200)) {
                (0 | 1, count) => {
                    for _ in 0..count {
                        model.push_back(random.u32(..));
                        deque.push_back([model[model.len() - 1]; 64]);
                    }
                }
                (2 | 3, count) => {
                    for _ in 0..count {
                        assert_eq!(deque.front_mut().map(|item| item[0]), model.front().copied());
                        assert_eq!(deque.pop_front().map(|item| item[0]), model.pop_front());
                    }
                }
                _ => {
                    deque.append(other);
                    model.append(others_model);
                }
            }
            let start = random.usize(..model.len() + 2);
            assert_eq!(deque.len(), model.len());
            assert!(deque.iter_from(start).map(|item| &item[0]).eq(model.iter().skip(start)));
        }
    }
}
