//! One subscriber's place in its stream, and the rules for what it is given next.

use std::cell::{Cell, RefCell};

use super::cache::{Extent, Position};
use super::delivery::{Delivery, Demand, WhenSlow};
use crate::Context;

/// The user's callback, wrapped so that a panic comes back as `Demand::Stop`.
pub(super) type Callback<T> = Box<dyn FnMut(&mut Context, Delivery<'_, T>) -> Demand>;

pub(super) struct Subscriber<T> {
    /// `Stop` once the subscriber has been unsubscribed, for whatever reason.
    pub(super) demand: Cell<Demand>,
    cursor: Cell<Cursor>,
    /// The subscriber's key in its hub's table.
    pub(super) key: Cell<u64>,
    /// The subscriber is in its hub's queue.
    pub(super) is_queued: Cell<bool>,
    when_slow: WhenSlow,
    pub(super) callback: RefCell<Callback<T>>,
}

#[derive(Clone, Copy)]
enum Cursor {
    /// The subscriber joined when the latest key item was no longer kept, and waits for the next.
    AwaitingKey,
    /// The position of the subscriber's next item.
    At(Position),
}

/// What a subscriber is to be given next. All but `Nothing` become a [`Delivery`].
pub(super) enum Due {
    Nothing,
    Item(Position),
    Skipped { count: u64, to: Position },
    Dropped,
    Ended,
}

impl<T> Subscriber<T> {
    pub(super) fn new(extent: Extent, when_slow: WhenSlow, callback: Callback<T>) -> Subscriber<T> {
        Subscriber {
            demand: Cell::new(Demand::More),
            cursor: Cell::new(extent.start().map_or(Cursor::AwaitingKey, Cursor::At)),
            key: Cell::new(0),
            is_queued: Cell::new(false),
            when_slow,
            callback: RefCell::new(callback),
        }
    }

    /// What the subscriber is to be given next, if its channel keeps the items in `extent`.
    pub(super) fn due(&self, extent: Extent) -> Due {
        let no_item = if extent.has_ended { Due::Ended } else { Due::Nothing };
        let position = match (self.cursor.get(), extent.start()) {
            (Cursor::At(position), _) | (Cursor::AwaitingKey, Some(position)) => position,
            (Cursor::AwaitingKey, None) => return no_item,
        };
        let is_evicted = position < extent.first;
        match self.demand.get() {
            Demand::More | Demand::Pause if is_evicted && self.when_slow == WhenSlow::Drop => {
                Due::Dropped
            }
            Demand::More if is_evicted => match extent.start() {
                Some(to) => Due::Skipped { count: to - position, to },
                None => no_item,
            },
            Demand::More if position < extent.end => Due::Item(position),
            Demand::More | Demand::Pause if position >= extent.end => no_item,
            _ => Due::Nothing,
        }
    }

    /// Makes `position` that of the subscriber's next item.
    pub(super) fn advance_to(&self, position: Position) {
        debug_assert!(
            !matches!(self.cursor.get(), Cursor::At(before) if before >= position),
            "a subscriber would get an item twice"
        );
        self.cursor.set(Cursor::At(position));
    }
}
