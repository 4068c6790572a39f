//! A hierarchical timing wheel: unsorted buckets for the timers that are far off.
//!
//! Each level is a ring of 64 buckets, 32 times wider than those of the level below. A timer goes to
//! the finest level that reaches its time. As that time nears, its bucket *cascades*: the queue takes
//! out the references and enqueues them again, into finer buckets or at last into a heap.
//!
//! In the textbook wheel a level spans one bucket of the next, so a bucket can cascade only at the
//! moment when it starts, and must do so all at once. Here a level spans *two*, so a bucket can
//! cascade a whole width before it starts:
//!
//! ```text
//!           base
//!            ▼
//! level 1    │      bucket 7      │      bucket 8      │      bucket 9      │ ...   34 ms each
//! level 0    │││││││││││││││││││││││││││││││││││││││││││                             1 ms each
//!            ▲                    ▲
//!            8 begins to cascade  8 starts: its first timer may be due
//! ```
//!
//! That leaves time to empty the bucket a [`Page`] at a time, with timers firing in between. It is time
//! enough because a bucket takes no more timers than can be enqueued again in a small part of its width.
//!
//! The wheel never looks at an entry, so it does not know which of its references are stale.

mod level;
mod page;
#[cfg(test)]
mod tests;

pub(super) use self::page::{Page, REFS_PER_PAGE};

use self::level::{BUCKETS_PER_LEVEL, LEVELS, Level};
use self::page::PageList;
use super::entries::EntryRef;
use crate::collections::{Deque, Slab};
use crate::timer::time::Time;

const BUCKETS: usize = LEVELS * BUCKETS_PER_LEVEL;

pub(super) struct Wheel {
    /// The time from which the rings count. It follows the clock, but never passes the start of a
    /// bucket in use.
    base: Time,
    /// For each level, a bit for each bucket that is in use.
    occupied: [u64; LEVELS],
    /// The buckets of all levels, the finest level first.
    buckets: Box<[Option<PageList>; BUCKETS]>,
    pages: Slab<Page>,
    /// The first page of each list that `clear` has left to be freed.
    discarded: Deque<u32>,
    /// The number of references in the buckets.
    len: usize,
    /// The earliest start of a bucket in use.
    first_start: Time,
    /// The earliest time at which a bucket in use should cascade.
    next_cascade: Time,
    sweep: SweepCursor,
}

/// How far the sweep round all buckets has got.
#[derive(Default)]
struct SweepCursor {
    bucket: usize,
    /// Counted when the sweep reached the bucket, because live timers go straight back into it.
    pages_left: u32,
}

/// The first bucket in use on a level.
#[derive(Clone, Copy)]
struct FirstBucket {
    index: usize,
    start: Time,
    cascade_at: Time,
}

impl Wheel {
    pub(super) fn new() -> Wheel {
        Wheel {
            base: Time::ZERO,
            occupied: [0; LEVELS],
            buckets: Box::new([None; BUCKETS]),
            pages: Slab::default(),
            discarded: Deque::default(),
            len: 0,
            first_start: Time::NEVER,
            next_cascade: Time::NEVER,
            sweep: SweepCursor::default(),
        }
    }

    /// The number of references, stale ones included.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// No timer in the wheel fires before this time.
    #[inline]
    pub(super) fn first_start(&self) -> Time {
        self.first_start
    }

    /// When the next bucket should begin to cascade.
    #[inline]
    pub(super) fn next_cascade(&self) -> Time {
        self.next_cascade
    }

    /// Turns the rings up to `now`, or as far as the buckets in use allow.
    #[inline]
    pub(super) fn advance(&mut self, now: Time) {
        self.base = self.base.max(now.min(self.first_start));
    }

    // Adding references.

    /// Whether `firing_time` is far enough off that its bucket would not be due to cascade already.
    #[inline]
    pub(super) fn accepts(&self, firing_time: Time) -> bool {
        Level::FINEST.number_at(firing_time) > Level::FINEST.number_at(self.base) + 1
    }

    /// Adds a reference whose time the wheel [accepts](Self::accepts). Returns `false` if its bucket is full.
    #[inline]
    pub(super) fn try_push(&mut self, firing_time: Time, entry: EntryRef) -> bool {
        debug_assert!(self.accepts(firing_time), "a cascade would never get this timer out");
        let level = Level::reaching(firing_time, self.base);
        let bucket = level.bucket_index(level.number_at(firing_time));
        let tail = match self.buckets[bucket] {
            Some(list) if self.pages[list.tail].has_room() => list.tail,
            Some(list) if u64::from(list.len) >= level.page_limit() => return false,
            _ => self.add_page(bucket),
        };
        self.pages[tail].push(entry);
        self.len += 1;
        debug_assert!(self.first_start <= firing_time, "a timer's bucket starts before it fires");
        true
    }

    // Taking pages out.

    /// Takes a page from the bucket that starts first, among those that are due to cascade.
    pub(super) fn take_page_to_cascade(&mut self) -> Option<Page> {
        let due = self.first_buckets().filter(|bucket| bucket.cascade_at <= self.base);
        let most_urgent = due.min_by_key(|bucket| bucket.start)?;
        self.take_page(most_urgent.index)
    }

    /// The first page of the bucket that will cascade at [`next_cascade`](Self::next_cascade).
    pub(super) fn peek_next_page(&self) -> Option<&Page> {
        let list = self.buckets[self.next_bucket_to_cascade()?]?;
        Some(&self.pages[list.head])
    }

    /// Drops the page that [`peek_next_page`](Self::peek_next_page) shows.
    pub(super) fn drop_next_page(&mut self) {
        if let Some(bucket) = self.next_bucket_to_cascade() {
            self.take_page(bucket);
        }
    }

    /// Takes the next page in an endless round of all pages. Returns `None` if the wheel is empty.
    pub(super) fn take_page_to_sweep(&mut self) -> Option<Page> {
        while self.len > 0 {
            if self.sweep.pages_left > 0
                && let Some(page) = self.take_page(self.sweep.bucket)
            {
                self.sweep.pages_left -= 1;
                return Some(page);
            }
            let bucket = (self.sweep.bucket + 1) % BUCKETS;
            let pages_left = self.buckets[bucket].map_or(0, |list| list.len);
            self.sweep = SweepCursor { bucket, pages_left };
        }
        None
    }

    // Emptying the wheel.

    /// Empties the wheel, at a cost that does not depend on the number of references. The pages are
    /// only *discarded*: [`free_discarded`](Self::free_discarded) frees them later.
    pub(super) fn clear(&mut self) {
        for bucket in self.buckets.iter_mut() {
            if let Some(list) = bucket.take() {
                self.discarded.push_back(list.head);
            }
        }
        self.occupied = [0; LEVELS];
        self.len = 0;
        self.recompute_first_times();
    }

    #[inline]
    pub(super) fn has_discarded(&self) -> bool {
        !self.discarded.is_empty()
    }

    /// Frees up to `count` discarded pages.
    pub(super) fn free_discarded(&mut self, count: usize) {
        for _ in 0..count {
            let Some(index) = self.discarded.pop_front() else { return };
            let page = self.pages.remove(index);
            debug_assert!(page.is_some(), "a discarded page is freed once");
            // The lists take turns, so that a page can be loaded while those of the others are freed.
            if let Some(next) = page.and_then(|page| page.next) {
                crate::sys::prefetch(&self.pages[next]);
                self.discarded.push_back(next);
            }
        }
    }

    // Buckets.

    fn next_bucket_to_cascade(&self) -> Option<usize> {
        let next = self.first_buckets().min_by_key(|bucket| bucket.cascade_at)?;
        Some(next.index)
    }

    /// Adds an empty page at the tail of a bucket, and returns the page's index.
    fn add_page(&mut self, bucket: usize) -> u32 {
        // One out for one in, so that discarded pages do not pile up in a loop that does no upkeep.
        self.free_discarded(1);
        let index = self.pages.insert(Page::default());
        if let Some(list) = &mut self.buckets[bucket] {
            self.pages[list.tail].next = Some(index);
            list.tail = index;
            list.len += 1;
        } else {
            self.open_or_close(bucket, Some(PageList { head: index, tail: index, len: 1 }));
        }
        index
    }

    /// Takes the page at the head of a bucket, unless the bucket is empty.
    fn take_page(&mut self, bucket: usize) -> Option<Page> {
        let list = self.buckets[bucket]?;
        let page = self.pages.remove(list.head);
        debug_assert!(page.is_some(), "a bucket's pages are in the slab");
        let page = page?;
        debug_assert_eq!(page.next.is_none(), list.len == 1, "a list counts its pages");
        self.len -= page.len();
        match page.next {
            Some(head) => self.buckets[bucket] = Some(PageList { head, len: list.len - 1, ..list }),
            None => self.open_or_close(bucket, None),
        }
        Some(page)
    }

    /// Gives an empty bucket its first page, or leaves a bucket in use with none.
    fn open_or_close(&mut self, bucket: usize, list: Option<PageList>) {
        debug_assert_ne!(self.buckets[bucket].is_some(), list.is_some(), "the bucket's bit flips");
        self.buckets[bucket] = list;
        self.occupied[bucket / BUCKETS_PER_LEVEL] ^= 1 << (bucket % BUCKETS_PER_LEVEL);
        self.recompute_first_times();
    }

    fn recompute_first_times(&mut self) {
        let mut first_start = Time::NEVER;
        let mut next_cascade = Time::NEVER;
        for bucket in self.first_buckets() {
            first_start = first_start.min(bucket.start);
            next_cascade = next_cascade.min(bucket.cascade_at);
        }
        debug_assert!(self.base <= first_start, "the rings have not turned past a bucket in use");
        self.first_start = first_start;
        self.next_cascade = next_cascade;
    }

    /// The first bucket of each level that has any in use.
    fn first_buckets(&self) -> impl Iterator<Item = FirstBucket> {
        let levels_in_use = (0..LEVELS).filter(|&level| self.occupied[level] != 0);
        levels_in_use.map(|level| self.first_bucket_of(Level(level)))
    }

    #[inline]
    fn first_bucket_of(&self, level: Level) -> FirstBucket {
        let current = level.number_at(self.base);
        // After the rotation, bit 0 is the bucket that `base` is in, and bit 1 the one after that.
        let position = (current % BUCKETS_PER_LEVEL as i64) as u32;
        let ahead = self.occupied[level.0].rotate_right(position).trailing_zeros();
        let number = current + i64::from(ahead);
        FirstBucket {
            index: level.bucket_index(number),
            start: level.start_of(number),
            cascade_at: level.start_of(number - 1),
        }
    }
}
