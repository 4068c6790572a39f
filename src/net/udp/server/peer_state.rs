//! What a server knows of one peer.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use super::directory::Visit;
use super::id::{LoopIndex, PeerId};
use super::key_set::KeySet;
use super::mailbox::Mailbox;
use super::steering::SessionClaim;
use crate::Handle;
use crate::event_loop::layer::TimeoutId;
use crate::net::CloseReason;
use crate::net::sessions::VisitCursor;
use crate::net::udp::datagram::{Datagram, Ecn, Route};

/// All that belongs to one session, apart from the user's value.
pub(super) struct PeerState {
    pub(super) id: PeerId,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) keys: KeySet,
    /// Where the session sends, except when it replies from `on_datagram`.
    pub(super) standing_route: Cell<Route>,
    /// When the last datagram that counted as the peer's was delivered. The idle timeout runs from then.
    pub(super) last_heard: Cell<Instant>,
    /// The congestion mark of that datagram.
    pub(super) last_ecn: Cell<Ecn>,
    /// When that datagram arrived.
    pub(super) last_arrived: Cell<Instant>,
    /// The loop whose socket received that datagram.
    pub(super) received_by: Cell<LoopIndex>,
    pub(super) claim: SessionClaim,
    pub(super) movement: RefCell<Movement>,
    pub(super) visits: RefCell<VisitCursor<Visit>>,
    pub(super) idle_timeout: Cell<Option<TimeoutId>>,
    /// Set from when the session is told to close until it gets `on_close`.
    pub(super) close_reason: RefCell<Option<CloseReason>>,
}

/// How far a session has got with leaving its loop.
pub(super) enum Movement {
    Staying,
    /// It has asked to move to this loop, and `on_leave` is next.
    Requested(Handle),
    /// It has had `on_leave`, and what it has sent is leaving the socket. It may have asked for another move.
    Leaving {
        then: Option<Handle>,
    },
}

impl PeerState {
    /// The state for a session that starts with the datagram `first`.
    pub(super) fn new(
        mailbox: Arc<Mailbox>,
        keys: KeySet,
        first: Datagram<'_>,
        received_by: LoopIndex,
        visits: VisitCursor<Visit>,
        now: Instant,
    ) -> PeerState {
        PeerState {
            id: mailbox.id,
            mailbox,
            keys,
            standing_route: Cell::new(first.route),
            last_heard: Cell::new(now),
            last_ecn: Cell::new(first.ecn),
            last_arrived: Cell::new(first.arrived),
            received_by: Cell::new(received_by),
            claim: SessionClaim::default(),
            movement: RefCell::new(Movement::Staying),
            visits: RefCell::new(visits),
            idle_timeout: Cell::new(None),
            close_reason: RefCell::new(None),
        }
    }

    /// The address of the standing route.
    #[inline]
    pub(super) fn address(&self) -> SocketAddr {
        self.standing_route.get().peer
    }

    #[inline]
    pub(super) fn is_closing(&self) -> bool {
        self.close_reason.borrow().is_some()
    }

    pub(super) fn is_moving(&self) -> bool {
        !matches!(*self.movement.borrow(), Movement::Staying)
    }

    /// Whether the session sends to `address`, or has it as a key.
    #[inline]
    pub(super) fn knows_address(&self, address: SocketAddr) -> bool {
        self.address() == address || self.keys.contains(address.into())
    }

    /// Moves the standing route to the local address that `source` reached. A peer that is keyed by its
    /// address may turn to another of this host's addresses, and then expects to hear from that one.
    #[inline]
    pub(super) fn follow_local_address(&self, source: Route) {
        let standing = self.standing_route.get();
        if standing != source
            && standing.peer == source.peer
            && self.keys.first() == source.peer.into()
        {
            self.standing_route.set(source);
        }
    }

    /// Counts `datagram` as the peer's own, which puts off the idle timeout.
    #[inline]
    pub(super) fn note_heard(&self, now: Instant, datagram: Datagram<'_>, received_by: LoopIndex) {
        self.last_heard.set(now);
        self.last_ecn.set(datagram.ecn);
        self.last_arrived.set(datagram.arrived);
        self.received_by.set(received_by);
    }
}
