//! How much a flow queues, and for how long.

use std::time::Duration;

/// What a pacer does when a new packet or frame does not fit in its queue.
///
/// Frames that wait in lower [lanes](super::Lane) never keep a new one out. Frames in higher lanes are never
/// dropped to make room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenFull {
    /// Refuses the new frame, and drops none that was accepted. What waits in lower lanes is not
    /// counted against it.
    #[default]
    Refuse,
    /// Drops the newest frames of lower lanes. If that cannot make room, refuses the new frame
    /// instead.
    DropNewest,
    /// Drops the oldest frames of lower lanes, and then the oldest of the new frame's own lane.
    DropOldest,
}

/// The options of a `PacerBuilder` that bound the queue.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The most bytes in the queue, with `ITEM_OVERHEAD` for each packet.
    pub(super) max_cost: usize,
    pub(super) max_age: Duration,
    pub(super) when_full: WhenFull,
}
