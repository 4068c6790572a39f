//! A map that is mostly added to at its end and taken from at its start.
//!
//! The items are in sorted chunks. A tree finds a key's chunk, which is the first whose *bound* is not
//! below that key, or else the last chunk:
//!
//! ```text
//! earlier   7: [2 3 7]   15: [9 12]        last   [16 20 21]
//! ```

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use super::chunk_len;
use super::spare_chunks::SpareChunks;

/// Adding at the end and taking from the start cost what they do in a queue. Any other change
/// takes a search and a short move.
pub(crate) struct SortedMap<K, V> {
    /// All chunks but the last, by their bounds. A bound is at least its chunk's last key, and less than
    /// the next chunk's first. None of these chunks is empty.
    earlier: BTreeMap<K, VecDeque<(K, V)>>,
    /// The chunk with the highest keys. It may be empty.
    last: VecDeque<(K, V)>,
    spare: SpareChunks<(K, V), 1>,
}

impl<K: Ord + Copy, V> SortedMap<K, V> {
    const CHUNK_LEN: usize = chunk_len::<(K, V)>(8 << 10).next_power_of_two();

    #[inline]
    pub(crate) fn first(&self) -> Option<&(K, V)> {
        match self.earlier.first_key_value() {
            Some((_, chunk)) => chunk.front(),
            None => self.last.front(),
        }
    }

    #[cfg(feature = "pace")]
    pub(crate) fn last(&self) -> Option<&(K, V)> {
        self.last.back().or_else(|| {
            let (_, chunk) = self.earlier.last_key_value()?;
            chunk.back()
        })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.earlier.values().chain([&self.last]).flatten()
    }

    /// Adds an item under a key that is not in the map yet.
    pub(crate) fn insert(&mut self, key: K, value: V) {
        let goes_at_end = self.last.back().is_some_and(|(last_key, _)| *last_key < key);
        if goes_at_end && self.last.len() < Self::CHUNK_LEN {
            self.last.push_back((key, value));
            return;
        }
        let chunk = match self.earlier.range_mut(key..).next() {
            Some((_, chunk)) => chunk,
            None => &mut self.last,
        };
        if chunk.len() < Self::CHUNK_LEN {
            let position = chunk.partition_point(|(other, _)| *other < key);
            debug_assert!(
                chunk.get(position).is_none_or(|(next, _)| key < *next),
                "keys are unique"
            );
            chunk.insert(position, (key, value));
            return;
        }

        // The chunk is full, so its lower items move to a new one. If keys are arriving in order, all of
        // them do: nothing would ever fill the room that an even split leaves.
        let mut lower = VecDeque::from(self.spare.take(Self::CHUNK_LEN));
        if goes_at_end {
            mem::swap(chunk, &mut lower);
        } else {
            lower.extend(chunk.drain(..Self::CHUNK_LEN / 2));
        }
        let (bound, _) = lower[lower.len() - 1];
        debug_assert!(!self.earlier.contains_key(&bound), "a new chunk replaces none");
        self.earlier.insert(bound, lower);
        self.insert(key, value);
    }

    pub(crate) fn remove(&mut self, key: K) -> Option<V> {
        let (bound, chunk) = match self.earlier.range_mut(key..).next() {
            Some((&bound, chunk)) => (Some(bound), chunk),
            None => (None, &mut self.last),
        };
        let &(first_key, _) = chunk.front()?;
        let position = if first_key == key {
            0
        } else {
            chunk.binary_search_by_key(&key, |&(other, _)| other).ok()?
        };
        let (_, value) = chunk.remove(position)?;
        if chunk.is_empty()
            && let Some(bound) = bound
            && let Some(emptied) = self.earlier.remove(&bound)
        {
            self.spare.keep(emptied);
        }
        Some(value)
    }
}

impl<K, V> Default for SortedMap<K, V> {
    fn default() -> Self {
        SortedMap { earlier: BTreeMap::new(), last: VecDeque::new(), spare: SpareChunks::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_tree_whatever_the_order_of_the_keys() {
        let orders: [fn(u32) -> u32; 3] = [|i| i, |i| !i, |i| i.wrapping_mul(0x9E37_79B9)];
        for key_of in orders {
            let mut random = fastrand::Rng::with_seed(1);
            let mut map = SortedMap::default();
            let mut model = BTreeMap::new();
            for i in 0..20_000 {
                map.insert(key_of(i), [i; 32]);
                model.insert(key_of(i), [i; 32]);
                let key = key_of(random.u32(..=2 * i));
                assert_eq!(map.remove(key), model.remove(&key));
            }
            while let Some((key, value)) = model.pop_first() {
                assert_eq!(map.first(), Some(&(key, value)));
                assert_eq!(map.remove(key), Some(value));
            }
            assert!(map.first().is_none() && map.earlier.is_empty());
        }
    }
}
