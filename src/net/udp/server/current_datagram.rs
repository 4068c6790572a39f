//! The datagram that a session is handling.

use std::cell::Cell;
use std::time::Instant;

use crate::net::udp::datagram::{Ecn, Route};

/// What a `Peer` knows of the datagram that it was lent for.
///
/// This lasts for one call of `on_datagram`, and only that call's `Peer` has it. So a datagram from a
/// stranger changes nothing that another callback sees.
pub(super) struct CurrentDatagram {
    pub(super) ecn: Ecn,
    pub(super) arrived: Instant,
    /// The datagram's source, or `None` once the session has set its route during the call.
    reply_route: Cell<Option<Route>>,
    is_answered: Cell<bool>,
}

impl CurrentDatagram {
    #[inline]
    pub(super) fn new(source: Route, ecn: Ecn, arrived: Instant) -> CurrentDatagram {
        let reply_route = Cell::new(Some(source));
        CurrentDatagram { ecn, arrived, reply_route, is_answered: Cell::new(false) }
    }

    #[inline]
    pub(super) fn reply_route(&self) -> Option<Route> {
        self.reply_route.get()
    }

    pub(super) fn forget_reply_route(&self) {
        self.reply_route.set(None);
    }

    /// The session has sent something through its `Peer`.
    #[inline]
    pub(super) fn note_send(&self) {
        if self.reply_route.get().is_some() {
            self.is_answered.set(true);
        }
    }

    /// Whether the session has sent something to the datagram's source.
    pub(super) fn is_answered(&self) -> bool {
        self.is_answered.get()
    }
}
