//! Places in a stream, and how far subscribers are behind its end.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

/// What has been published, and a subscriber has yet to be given.
///
/// It does not include what the subscriber has been given and has not passed on, such as its connection's
/// queue. A subscriber that is up to date, or that waits for its first key item, has a lag of zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Lag {
    /// How many items, including any that the channel no longer keeps.
    pub items: u64,
    /// Their total size.
    pub bytes: u64,
    /// How long ago the first of them was published. If the channel let that item go while the
    /// subscriber's loop was stalled, this is the age of the oldest item that is left.
    pub time: Duration,
}

/// An item's place in its stream, from zero.
pub(super) type Position = u64;

/// The place just before an item, counted in items and in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mark {
    pub(super) position: Position,
    pub(super) offset: u64,
}

/// How far a subscriber has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Progress {
    pub(super) next: Mark,
    /// When the next item was published. This is noted for a paused subscriber, which may outlast the item.
    pub(super) published: Option<Instant>,
}

/// How many of a loop's subscribers are at each place. Most are at one of a few, so this stays small, and
/// the slowest is found without visiting them.
#[derive(Default)]
pub(super) struct Census(BTreeMap<Mark, Group>);

struct Group {
    subscribers: usize,
    published: Option<Instant>,
}

impl Mark {
    /// The place after the item of this size.
    pub(super) fn after(self, size: usize) -> Mark {
        Mark { position: self.position + 1, offset: self.offset.wrapping_add(size as u64) }
    }
}

impl Progress {
    pub(super) fn at(next: Mark) -> Progress {
        Progress { next, published: None }
    }
}

impl Census {
    pub(super) fn add(&mut self, progress: Progress) {
        let group =
            self.0.entry(progress.next).or_insert(Group { subscribers: 0, published: None });
        group.subscribers += 1;
        group.published = group.published.or(progress.published);
    }

    pub(super) fn remove(&mut self, progress: Progress) {
        let Entry::Occupied(mut group) = self.0.entry(progress.next) else {
            debug_assert!(false, "a subscriber was not counted where it says it was");
            return;
        };
        group.get_mut().subscribers -= 1;
        if group.get().subscribers == 0 {
            group.remove();
        }
    }

    pub(super) fn slowest(&self) -> Option<Progress> {
        let (&next, group) = self.0.first_key_value()?;
        Some(Progress { next, published: group.published })
    }
}
