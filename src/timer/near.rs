//! The timers that are fully sorted.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Time;
use super::entries::{Order, Stub};

/// A stub with the place in line that its timer had when it was filed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mark {
    pub(super) at: Time,
    pub(super) order: Order,
    pub(super) stub: Stub,
    pub(super) lane: Lane,
}

/// `Exact` timers have their own heap: the loop must wake early for one even when a `Standard`
/// timer stands just before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Standard,
    Exact,
}

#[derive(Default)]
pub(super) struct Near {
    heaps: [BinaryHeap<Reverse<Mark>>; 2],
}

impl Near {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.heaps.iter().map(BinaryHeap::len).sum()
    }

    #[inline]
    pub(super) fn push(&mut self, mark: Mark) {
        self.heaps[mark.lane as usize].push(Reverse(mark));
    }

    #[inline]
    pub(super) fn first_of(&self, lane: Lane) -> Option<Mark> {
        self.heaps[lane as usize].peek().map(|mark| mark.0)
    }

    #[inline]
    pub(super) fn first_time_of(&self, lane: Lane) -> Time {
        self.first_of(lane).map_or(Time::NEVER, |mark| mark.at)
    }

    #[inline]
    pub(super) fn first_time(&self) -> Time {
        self.first_time_of(Lane::Standard).min(self.first_time_of(Lane::Exact))
    }

    #[inline]
    pub(super) fn first(&self) -> Option<Mark> {
        match (self.first_of(Lane::Standard), self.first_of(Lane::Exact)) {
            (Some(standard), Some(exact)) => Some(standard.min(exact)),
            (standard, exact) => standard.or(exact),
        }
    }

    #[inline]
    pub(super) fn pop(&mut self, lane: Lane) {
        self.heaps[lane as usize].pop();
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Mark) -> bool) {
        self.heaps.iter_mut().for_each(|heap| heap.retain(|mark| keep(&mark.0)));
    }

    pub(super) fn clear(&mut self) {
        self.heaps.iter_mut().for_each(BinaryHeap::clear);
    }
}
