//! Counting the work that keeps a connection open after its session is done.

use crate::net::tcp::machine::{Guards, Work};

/// What keeps a connection from closing when its session is done.
#[derive(Clone, Copy)]
pub(in crate::net::tcp::connection) enum HoldKind {
    /// A completion callback that has yet to run.
    Callback,
    /// A `KeepOpen` of the user's.
    Guard,
}

/// The count of each kind of hold.
#[derive(Default)]
pub(super) struct Holds {
    callbacks: usize,
    guards: usize,
    /// The connection wants to hear when the last hold of either kind has gone.
    are_awaited: bool,
    /// How many `ReviewWork`s are among the requests. The calls ahead of one are part of the work.
    reviews: usize,
}

impl Holds {
    pub(super) fn add(&mut self, kind: HoldKind) {
        *self.count_of(kind) += 1;
    }

    /// Returns whether the connection must now review its work.
    pub(super) fn release(&mut self, kind: HoldKind) -> bool {
        let count = self.count_of(kind);
        debug_assert!(*count > 0, "a hold was released twice");
        *count -= 1;
        *count == 0 && self.are_awaited
    }

    /// Notes that the connection is waiting for the holds to go. Returns whether that is new.
    pub(super) fn begin_awaiting(&mut self) -> bool {
        !std::mem::replace(&mut self.are_awaited, true)
    }

    pub(super) fn note_review_queued(&mut self) {
        self.reviews += 1;
    }

    pub(super) fn note_review_taken(&mut self) {
        self.reviews -= 1;
    }

    pub(super) fn work(&self, guards: Guards) -> Work {
        match self {
            Holds { guards: 1.., .. } if guards == Guards::Await => Work::Guarded,
            Holds { callbacks: 0, reviews: 0, .. } => Work::Done,
            _ => Work::Pending,
        }
    }

    fn count_of(&mut self, kind: HoldKind) -> &mut usize {
        match kind {
            HoldKind::Callback => &mut self.callbacks,
            HoldKind::Guard => &mut self.guards,
        }
    }
}
