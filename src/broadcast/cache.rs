//! The items that a channel keeps. This does no I/O, and time is an argument.

use std::collections::VecDeque;
use std::time::Instant;

use super::lag::{Lag, Mark, Position, Progress};
use crate::collections::Deque;
use crate::util::ITEM_OVERHEAD;

/// One new item evicts at most about this many bytes, plus twice its own cost. A new key item can leave a
/// whole cache unwanted, and the items after it then share the work of freeing that.
const EVICTION_STRIDE: usize = 32 << 10;

/// Which items a channel keeps: those from `first` up to `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Extent {
    pub(super) first: Position,
    pub(super) end: Mark,
    /// Where a new subscriber starts. `None` if it must wait for a key item.
    pub(super) start: Option<Mark>,
    /// Where a slow subscriber skips to: the latest key item, or the newest item if the stream has had no
    /// key. `None` if that is not kept.
    pub(super) latest: Option<Mark>,
    /// The publisher has gone.
    pub(super) has_ended: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ItemKind {
    Ordinary,
    Key,
}

pub(super) struct Cache<T> {
    pub(super) items: Deque<Entry<T>>,
    pub(super) has_ended: bool,
    first: Position,
    end: Mark,
    newest: Option<Mark>,
    /// The latest key items that are kept: up to `cached_keys` of them, or one if that is zero.
    keys: VecDeque<Mark>,
    has_had_key: bool,
    /// How many key items a new subscriber is given from the past.
    cached_keys: usize,
    /// The total cost of `items`.
    cost: usize,
    /// How much is always kept, for subscribers that fall behind.
    backlog_limit: usize,
    /// How much is kept so that a new subscriber can start at the oldest item.
    cache_limit: usize,
}

#[derive(Clone)]
pub(super) struct Entry<T> {
    pub(super) item: T,
    pub(super) size: usize,
    pub(super) published: Instant,
}

impl<T> Entry<T> {
    /// The bytes that the item counts for.
    fn cost(&self) -> usize {
        self.size.saturating_add(ITEM_OVERHEAD).min(usize::MAX / 4)
    }
}

impl<T: Clone> Cache<T> {
    pub(super) fn new(backlog_limit: usize, cache_limit: usize) -> Cache<T> {
        Cache {
            items: Deque::default(),
            has_ended: false,
            first: 0,
            end: Mark::default(),
            newest: None,
            keys: VecDeque::new(),
            has_had_key: false,
            cached_keys: 1,
            cost: 0,
            backlog_limit,
            cache_limit,
        }
    }

    pub(super) fn set_cached_keys(&mut self, count: usize) {
        self.cached_keys = count;
        self.forget_old_keys();
    }

    pub(super) fn extent(&self) -> Extent {
        let latest = if self.has_had_key { self.keys.back().copied() } else { self.newest };
        let Cache { first, end, has_ended, .. } = *self;
        Extent { first, end, start: self.start(), latest, has_ended }
    }

    /// Returns the items that the new one evicted. The newest is always kept.
    pub(super) fn push(&mut self, entry: Entry<T>, kind: ItemKind) -> Vec<T> {
        if kind == ItemKind::Key {
            self.has_had_key = true;
            self.keys.push_back(self.end);
            self.forget_old_keys();
        }
        let cost = entry.cost();
        self.newest = Some(self.end);
        self.end = self.end.after(entry.size);
        self.cost += cost;
        self.items.push_back(entry);

        let mut evicted = Vec::new();
        let floor = self.cost.saturating_sub(2 * cost + EVICTION_STRIDE);
        while self.items.len() > 1
            && self.cost > self.limit().max(floor)
            && let Some(oldest) = self.items.pop_front()
        {
            if self.keys.front().is_some_and(|key| key.position == self.first) {
                self.keys.pop_front();
            }
            self.cost -= oldest.cost();
            self.first += 1;
            evicted.push(oldest.item);
        }
        debug_assert_eq!(
            self.end.position - self.first,
            self.items.len() as u64,
            "the extent must describe the items"
        );
        evicted
    }

    /// The items from `position` on. There are none if the item at `position` is no longer kept.
    pub(super) fn read(&self, position: Position) -> impl Iterator<Item = &Entry<T>> {
        let skip = position.checked_sub(self.first).map_or(usize::MAX, |skip| skip as usize);
        self.items.iter_from(skip)
    }

    pub(super) fn lag(&self, progress: Progress, now: Instant) -> Lag {
        let Progress { next, published } = progress;
        // An item that went before anyone noted its time is at least as old as the oldest that is left.
        let oldest = self.read(next.position.max(self.first)).next().map(|entry| entry.published);
        Lag {
            items: self.end.position - next.position,
            bytes: self.end.offset.wrapping_sub(next.offset),
            time: published
                .or(oldest)
                .map(|at| now.saturating_duration_since(at))
                .unwrap_or_default(),
        }
    }

    fn start(&self) -> Option<Mark> {
        match (self.has_had_key, self.cached_keys) {
            (true, 0) => None,
            (true, _) => self.keys.front().copied(),
            (false, 0) => Some(self.end),
            (false, _) if self.first == 0 => Some(Mark::default()),
            // From the oldest item, the next one to be sent would leave a subscriber too far behind.
            (false, _) => self.newest,
        }
    }

    fn forget_old_keys(&mut self) {
        let excess = self.keys.len().saturating_sub(self.cached_keys.max(1));
        self.keys.drain(..excess);
    }

    /// The total cost above which the oldest item is evicted.
    fn limit(&self) -> usize {
        let joiners_need_all = self.start().is_some_and(|start| start.position == self.first);
        self.backlog_limit.max(if joiners_need_all { self.cache_limit } else { 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first item that is kept, and the start, after `count` items that cost 100 each, with a key at
    /// each multiple of `every`.
    fn after(count: u64, every: u64, cached_keys: usize) -> (Position, Option<Position>) {
        let mut cache = Cache::new(300, 1_000);
        cache.set_cached_keys(cached_keys);
        for item in 0..count {
            let kind = if item % every == 0 { ItemKind::Key } else { ItemKind::Ordinary };
            cache.push(Entry { item, size: 100 - ITEM_OVERHEAD, published: Instant::now() }, kind);
        }
        let Extent { first, start, .. } = cache.extent();
        assert!(cache.read(first).map(|entry| entry.item).eq(first..count));
        (first, start.map(|start| start.position))
    }

    #[test]
    fn it_keeps_the_backlog_or_all_since_the_key_whichever_is_more() {
        assert_eq!(after(9, 8, 1), (6, Some(8)));
        assert_eq!(after(16, 8, 1), (8, Some(8)));
    }

    #[test]
    fn a_key_with_too_much_after_it_is_given_up() {
        assert_eq!(after(10, 99, 1), (0, Some(0)));
        assert_eq!(after(11, 99, 1), (8, None));
    }

    #[test]
    fn it_keeps_as_many_of_the_cached_keys_as_fit() {
        assert_eq!(after(22, 4, 2), (16, Some(16)));
        assert_eq!(after(22, 4, 3), (12, Some(12)));
        assert_eq!(after(23, 4, 3), (16, Some(16)));
        assert_eq!(after(23, 4, usize::MAX), (16, Some(16)));
    }

    #[test]
    fn with_no_cached_keys_it_keeps_only_the_backlog() {
        assert_eq!(after(16, 8, 0), (13, None));
    }
}
