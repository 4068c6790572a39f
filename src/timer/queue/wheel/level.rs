//! The wheel's geometry: which bucket a time falls in, and when a bucket starts.
//!
//! On each level, the buckets that follow one another from time zero have *numbers* 0, 1, 2 and so on.
//! A level has room for 64 consecutive ones, each at the position of its number modulo 64.

use crate::timer::time::Time;

/// Enough levels to reach `Time::NEVER`.
pub(super) const LEVELS: usize = 9;
/// One for each bit of the word that says which are in use.
pub(super) const BUCKETS_PER_LEVEL: usize = 64;
/// The finest buckets are 2²⁰ ns wide, about a millisecond.
const FINEST_WIDTH_LOG2: u32 = 20;
/// Each level's buckets are 2⁵ times wider than those of the level below.
const WIDENING_LOG2: u32 = 5;
/// The most pages in one of the finest buckets: about a timer for each three microseconds. Enqueuing
/// one again can take a microsecond, if it has to be sorted into the overflow.
const MOST_PAGES_IN_FINEST: u64 = 12;

/// One ring of buckets. Level 0 has the finest.
#[derive(Clone, Copy)]
pub(super) struct Level(pub(super) usize);

impl Level {
    pub(super) const FINEST: Level = Level(0);

    /// The finest level whose ring, counted from `base`, reaches as far as `time`.
    #[inline]
    pub(super) fn reaching(time: Time, base: Time) -> Level {
        for index in 0..LEVELS - 1 {
            let level = Level(index);
            if level.number_at(time) - level.number_at(base) < BUCKETS_PER_LEVEL as i64 {
                return level;
            }
        }
        Level(LEVELS - 1)
    }

    /// The number of the bucket that `time` falls in.
    #[inline]
    pub(super) fn number_at(self, time: Time) -> i64 {
        time.0 >> self.width_log2()
    }

    /// The first time that falls in the bucket with this number.
    #[inline]
    pub(super) fn start_of(self, number: i64) -> Time {
        Time(number << self.width_log2())
    }

    /// Where the bucket with this number is, in the array of all levels' buckets.
    #[inline]
    pub(super) fn bucket_index(self, number: i64) -> usize {
        debug_assert!(number >= 0, "the wheel holds no time before zero");
        self.0 * BUCKETS_PER_LEVEL + (number % BUCKETS_PER_LEVEL as i64) as usize
    }

    /// The most pages in one bucket, which is in proportion to its width.
    #[inline]
    pub(super) fn page_limit(self) -> u64 {
        MOST_PAGES_IN_FINEST << (WIDENING_LOG2 * self.0 as u32)
    }

    #[inline]
    fn width_log2(self) -> u32 {
        FINEST_WIDTH_LOG2 + WIDENING_LOG2 * self.0 as u32
    }
}
