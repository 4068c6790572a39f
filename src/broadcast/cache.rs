//! The items that a channel keeps. This does no I/O.

use crate::collections::Deque;
use crate::util::ITEM_OVERHEAD;

/// One new item evicts at most about this many bytes, plus twice its own cost. A new key item can leave a
/// whole cache unwanted, and the items after it then share the work of freeing that.
const EVICTION_STRIDE: usize = 32 << 10;

/// An item's place in its stream, from zero.
pub(super) type Position = u64;

/// Which items a channel keeps: those at `first..end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Extent {
    pub(super) first: Position,
    pub(super) end: Position,
    pub(super) key: LatestKey,
    /// The publisher has gone.
    pub(super) has_ended: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum LatestKey {
    /// The stream has had no key item, so a subscriber can start at any item.
    #[default]
    NeverSent,
    /// The item's position. If that is before the extent's `first`, the item is no longer kept.
    At(Position),
}

impl Extent {
    /// Where a new subscriber starts, and a slow one skips to. `None` if it must wait for a key item.
    pub(super) fn start(self) -> Option<Position> {
        match self.key {
            LatestKey::At(key) => (key >= self.first).then_some(key),
            LatestKey::NeverSent if self.first == 0 => Some(0),
            // From the oldest item, the next one to be sent would leave a subscriber too far behind.
            LatestKey::NeverSent => Some(self.end - 1),
        }
    }
}

pub(super) struct Cache<T> {
    pub(super) items: Deque<Entry<T>>,
    pub(super) extent: Extent,
    /// The total cost of `items`.
    cost: usize,
    /// How much is always kept, for subscribers that fall behind.
    backlog_limit: usize,
    /// How much is kept so that a new subscriber can start at the oldest item.
    cache_limit: usize,
}

pub(super) struct Entry<T> {
    item: T,
    /// The bytes that the item counts for.
    cost: usize,
}

impl<T: Clone> Cache<T> {
    pub(super) fn new(backlog_limit: usize, cache_limit: usize) -> Cache<T> {
        let extent = Extent::default();
        Cache { items: Deque::default(), extent, cost: 0, backlog_limit, cache_limit }
    }

    pub(super) fn next_is_key(&mut self) {
        self.extent.key = LatestKey::At(self.extent.end);
    }

    /// Returns the items that the new one evicted. The newest is always kept.
    pub(super) fn push(&mut self, item: T, size: usize) -> Vec<T> {
        let cost = size.saturating_add(ITEM_OVERHEAD).min(usize::MAX / 4);
        self.items.push_back(Entry { item, cost });
        self.cost += cost;
        self.extent.end += 1;

        let mut evicted = Vec::new();
        let floor = self.cost.saturating_sub(2 * cost + EVICTION_STRIDE);
        while self.items.len() > 1
            && self.cost > self.limit().max(floor)
            && let Some(oldest) = self.items.pop_front()
        {
            self.cost -= oldest.cost;
            self.extent.first += 1;
            evicted.push(oldest.item);
        }
        debug_assert_eq!(
            self.extent.end - self.extent.first,
            self.items.len() as u64,
            "the extent must describe the items"
        );
        evicted
    }

    /// Up to `count` items from `position`. There are none if the item at `position` is no longer kept.
    pub(super) fn read(&self, position: Position, count: usize) -> impl Iterator<Item = T> {
        let skip = position.checked_sub(self.extent.first).map_or(usize::MAX, |skip| skip as usize);
        self.items.iter_from(skip).take(count).map(|entry| entry.item.clone())
    }

    /// The total cost above which the oldest item is evicted.
    fn limit(&self) -> usize {
        let joiners_need_all = self.extent.start() == Some(self.extent.first);
        self.backlog_limit.max(if joiners_need_all { self.cache_limit } else { 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The extent after `count` items that cost 100 each, with a key at each multiple of `every`.
    fn after(count: u64, every: u64) -> (Position, Option<Position>) {
        let mut cache = Cache::new(300, 1_000);
        for position in 0..count {
            if position % every == 0 {
                cache.next_is_key();
            }
            cache.push(position, 100 - ITEM_OVERHEAD);
        }
        assert!(cache.read(cache.extent.first, 99).eq(cache.extent.first..count));
        (cache.extent.first, cache.extent.start())
    }

    #[test]
    fn it_keeps_the_backlog_or_all_since_the_key_whichever_is_more() {
        assert_eq!(after(9, 8), (6, Some(8)));
        assert_eq!(after(16, 8), (8, Some(8)));
    }

    #[test]
    fn a_key_with_too_much_after_it_is_given_up() {
        assert_eq!(after(10, 99), (0, Some(0)));
        assert_eq!(after(11, 99), (8, None));
    }
}
