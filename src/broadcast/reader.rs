//! One subscriber's place in its stream, and the rules for what it is given next.
//!
//! A reader belongs to no loop, so a feed can take it along when its connection moves.

use std::time::{Duration, Instant};

use super::cache::Extent;
use super::delivery::{Demand, WhenSlow};
use super::lag::{Mark, Position, Progress};

#[derive(Clone, Copy)]
pub(super) struct Reader {
    cursor: Cursor,
    when_slow: WhenSlow,
    pub(super) max_lag: Option<Duration>,
    /// When the subscriber joined, or last skipped. It is not to blame for an item's age before that.
    started: Instant,
    /// The user has asked it to skip, and it has yet to be told that it has.
    wants_latest: bool,
}

#[derive(Clone, Copy)]
enum Cursor {
    /// The subscriber had nowhere to start when it joined, and waits for a key item from this position on.
    AwaitingKey(Position),
    At(Progress),
}

/// What a subscriber is to be given next. All but `Nothing` become a [`Delivery`](super::Delivery).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Due {
    Nothing,
    Item(Mark),
    Skipped { count: u64, to: Mark },
    Dropped,
    Ended,
}

impl Reader {
    pub(super) fn new(extent: &Extent, when_slow: WhenSlow, now: Instant) -> Reader {
        let cursor = match extent.start {
            Some(start) => Cursor::At(Progress::at(start)),
            None => Cursor::AwaitingKey(extent.end.position),
        };
        Reader { cursor, when_slow, max_lag: None, started: now, wants_latest: false }
    }

    /// `None` while the subscriber waits for its first key item.
    #[inline]
    pub(super) fn progress(&self) -> Option<Progress> {
        match self.cursor {
            Cursor::AwaitingKey(_) => None,
            Cursor::At(progress) => Some(progress),
        }
    }

    /// Ends the wait for a first key item, if one has come.
    #[inline]
    pub(super) fn find_start(&mut self, extent: &Extent) {
        if let Cursor::AwaitingKey(joined) = self.cursor {
            let mut keys = [extent.start, extent.latest].into_iter().flatten();
            if let Some(key) = keys.find(|key| key.position >= joined) {
                self.cursor = Cursor::At(Progress::at(key));
            }
        }
    }

    /// Whether anything has been published that the subscriber has not been given.
    #[inline]
    pub(super) fn is_behind(&self, extent: &Extent) -> bool {
        self.progress().is_some_and(|progress| progress.next.position < extent.end.position)
    }

    pub(super) fn drops_when_slow(&self) -> bool {
        self.when_slow == WhenSlow::Drop
    }

    pub(super) fn ask_to_skip(&mut self, extent: &Extent) {
        self.wants_latest = self.latest_ahead(extent).is_some();
    }

    /// Notes when the next item was published.
    pub(super) fn note_published(&mut self, published: Instant) {
        if let Cursor::At(progress) = &mut self.cursor {
            progress.published = Some(published);
        }
    }

    /// The last moment at which the subscriber is within its limit on lag, unless it is given an item first.
    #[inline]
    pub(super) fn deadline(&self) -> Option<Instant> {
        let max_lag = self.max_lag?;
        self.progress()?.published?.max(self.started).checked_add(max_lag)
    }

    /// What the subscriber is to be given next, if its channel keeps the items in `extent`.
    #[inline]
    pub(super) fn due(
        &self,
        demand: Demand,
        extent: &Extent,
        now: impl FnOnce() -> Instant,
    ) -> Due {
        let no_item = if extent.has_ended { Due::Ended } else { Due::Nothing };
        let next = match self.progress() {
            Some(progress) if self.is_behind(extent) => progress.next,
            _ => return no_item,
        };
        let is_evicted = next.position < extent.first;
        let is_slow = is_evicted || self.deadline().is_some_and(|deadline| deadline < now());
        let ahead = self.latest_ahead(extent);
        let will_skip = self.wants_latest && ahead.is_some();
        if is_slow && self.drops_when_slow() && !will_skip {
            return Due::Dropped;
        }
        match ahead {
            _ if demand != Demand::More => Due::Nothing,
            Some(to) if is_slow || will_skip => {
                Due::Skipped { count: to.position - next.position, to }
            }
            _ if is_evicted => no_item,
            _ => Due::Item(next),
        }
    }

    /// Makes `next` the place of the subscriber's next item.
    #[inline]
    pub(super) fn advance_to(&mut self, next: Mark) {
        debug_assert!(
            self.progress().is_some_and(|before| before.next.position < next.position),
            "a subscriber would get an item twice"
        );
        self.cursor = Cursor::At(Progress::at(next));
        self.wants_latest = false;
    }

    pub(super) fn skip_to(&mut self, next: Mark, now: Instant) {
        self.advance_to(next);
        self.started = now;
    }

    /// Where a skip would take the subscriber, if anywhere.
    #[inline]
    fn latest_ahead(&self, extent: &Extent) -> Option<Mark> {
        let next = self.progress()?.next;
        extent.latest.filter(|latest| latest.position > next.position)
    }
}
