//! The wheel alone: where it puts a reference, and when it gives it back.

use std::iter;

use super::*;

/// The width of the finest buckets.
const WIDTH: i64 = 1 << 20;

impl Wheel {
    /// Checks the lists, bits and counts, and returns each reference with the start of its bucket.
    pub(in crate::timer::queue) fn checked_refs(&self) -> Vec<(EntryRef, Time)> {
        let mut refs = Vec::new();
        let mut first_start = Time::NEVER;
        for level in (0..LEVELS).map(Level) {
            let current = level.number_at(self.base);
            for number in current..current + BUCKETS_PER_LEVEL as i64 {
                let bucket = level.bucket_index(number);
                let bit = self.occupied[level.0] >> (bucket % BUCKETS_PER_LEVEL) & 1;
                assert_eq!(bit == 1, self.buckets[bucket].is_some());
                let Some(list) = self.buckets[bucket] else { continue };

                let pages: Vec<_> =
                    iter::successors(Some(list.head), |&page| self.pages[page].next).collect();
                assert_eq!(pages.len(), list.len as usize);
                assert_eq!(pages.last(), Some(&list.tail));
                assert!(u64::from(list.len) <= level.page_limit());

                let start = level.start_of(number);
                first_start = first_start.min(start);
                for page in pages {
                    refs.extend(self.pages[page].refs().iter().map(|&entry| (entry, start)));
                }
            }
        }
        assert_eq!(self.len, refs.len());
        assert_eq!(self.first_start, first_start);
        assert!(self.base <= first_start);
        refs
    }
}

/// Pushes `count` references with this time, which tests can tell by `index`.
fn push(wheel: &mut Wheel, time: i64, index: u32, count: usize) {
    let mut entry = EntryRef::default();
    entry.index = index;
    for _ in 0..count {
        assert!(wheel.try_push(Time(time), entry));
    }
}

fn index_in(page: Option<Page>) -> Option<u32> {
    page.map(|page| page.refs()[0].index)
}

#[test]
fn the_current_bucket_and_the_next_are_too_near_for_the_wheel() {
    let mut wheel = Wheel::new();
    wheel.advance(Time(10 * WIDTH + 5));
    assert!(!wheel.accepts(Time(12 * WIDTH - 1)));
    assert!(wheel.accepts(Time(12 * WIDTH)));
}

#[test]
fn a_time_goes_to_the_finest_level_that_reaches_it_and_cascades_a_width_early() {
    // In widths: the time, when its bucket starts, and when that cascades.
    for (time, start, cascade) in
        [(163, 163, 162), (164, 160, 128), (2_143, 2_112, 2_080), (2_144, 2_048, 1_024)]
    {
        let mut wheel = Wheel::new();
        wheel.advance(Time(100 * WIDTH));
        push(&mut wheel, time * WIDTH + 7, 0, 1);
        assert_eq!(wheel.first_start(), Time(start * WIDTH));
        assert_eq!(wheel.next_cascade(), Time(cascade * WIDTH));
    }
}

#[test]
fn the_last_level_reaches_the_end_of_time() {
    let mut wheel = Wheel::new();
    push(&mut wheel, i64::MAX - 1, 0, 1);
    assert_eq!(wheel.first_start(), Time(7 << 60));
}

#[test]
fn a_bucket_has_room_in_proportion_to_its_width() {
    for (time, room) in [(5 * WIDTH, 360), (100 * WIDTH, 32 * 360)] {
        let mut wheel = Wheel::new();
        push(&mut wheel, time, 0, room);
        assert!(!wheel.try_push(Time(time), EntryRef::default()));
        assert_eq!(wheel.checked_refs().len(), room);
    }
}

#[test]
fn of_the_buckets_that_are_due_to_cascade_the_first_to_start_goes_first() {
    let mut wheel = Wheel::new();
    // This bucket is on level 1. It cascades from 32 widths on, and starts at 64.
    push(&mut wheel, 70 * WIDTH, 70, 1);
    push(&mut wheel, 40 * WIDTH, 40, 1);
    push(&mut wheel, 50 * WIDTH, 50, 1);
    assert_eq!(index_in(wheel.peek_next_page().copied()), Some(70));
    assert_eq!(index_in(wheel.take_page_to_cascade()), None);

    wheel.advance(Time(39 * WIDTH));
    let taken = [(); 3].map(|()| index_in(wheel.take_page_to_cascade()));
    assert_eq!(taken, [Some(40), Some(70), None]);
}

#[test]
fn a_sweep_takes_each_page_once_in_a_round_though_they_are_put_back() {
    let mut wheel = Wheel::new();
    assert!(wheel.take_page_to_sweep().is_none());
    for (widths, pages) in [(5, 2), (6, 1), (100, 3)] {
        push(&mut wheel, i64::from(widths) * WIDTH, widths, pages * REFS_PER_PAGE);
    }
    let mut swept = Vec::new();
    for _ in 0..8 {
        let widths = index_in(wheel.take_page_to_sweep()).unwrap();
        push(&mut wheel, i64::from(widths) * WIDTH, widths, REFS_PER_PAGE);
        swept.push(widths);
    }
    assert_eq!(swept, [5, 5, 6, 100, 100, 100, 5, 5]);
}

#[test]
fn clearing_leaves_the_pages_to_be_freed_a_few_at_a_time() {
    let mut wheel = Wheel::new();
    push(&mut wheel, 5 * WIDTH, 0, 4 * REFS_PER_PAGE);
    push(&mut wheel, 6 * WIDTH, 0, 3 * REFS_PER_PAGE);

    wheel.clear();
    assert!(wheel.checked_refs().is_empty() && wheel.has_discarded());
    assert_eq!(wheel.pages.len(), 7);

    wheel.free_discarded(3);
    assert_eq!(wheel.pages.len(), 4);

    push(&mut wheel, 5 * WIDTH, 0, 1);
    assert_eq!(wheel.pages.len(), 4, "a new page frees an old one");

    wheel.free_discarded(100);
    assert_eq!(wheel.pages.len(), 1);
    assert!(!wheel.has_discarded());
}
