//! The server or client that a connection belongs to, as far as the connection needs to know it.
//!
//! This is below `connection`, which reports to it. `server` and `client`, which make connections, are above.

mod budget;
mod registry;
mod sources;
mod stats;

use std::cell::Cell;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Instant;

pub(super) use self::budget::{Budget, Evictable, Unfreed};
use self::registry::AnyVisit;
pub(super) use self::registry::{
    Admission, ConnectionLimits, Listening, Reservation, ServerRegistry, SessionType,
};
pub use self::stats::TcpStats;
use self::stats::Traffic;
use super::limits::Deadline;
use crate::net::CloseReason;
use crate::net::sessions::Busy;
use crate::util::Counter;
use crate::{Context, Reply};

/// A connection's tie to its server or client. Dropping this tells them that the socket has closed.
pub(super) enum Owner {
    Server(Admission),
    Client(Box<ClientOwner>),
}

/// What a client's connection reports to.
pub(super) struct ClientOwner {
    session_type: SessionType,
    /// Sent as soon as the session has closed, without waiting for the socket.
    session_closed: Option<Reply<Ending>>,
    ended_by: Cell<EndedBy>,
    ready_since: Cell<Option<Instant>>,
    _busy: Busy,
}

/// What a client is told of its connection's end.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub(super) ended_by: EndedBy,
    /// When it finished its latest handshake, or else connected. `None` if it ended in mid-handshake.
    pub(super) ready_since: Option<Instant>,
}

/// Which side ended a client's connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EndedBy {
    Peer,
    /// A handshake failed, a timeout or a limit was passed, or the session gave up.
    ThisSide,
}

impl Owner {
    pub(super) fn client(
        session_type: SessionType,
        session_closed: Reply<Ending>,
        busy: Busy,
        connected: Instant,
    ) -> Owner {
        Owner::Client(Box::new(ClientOwner {
            session_type,
            session_closed: Some(session_closed),
            ended_by: Cell::new(EndedBy::ThisSide),
            ready_since: Cell::new(Some(connected)),
            _busy: busy,
        }))
    }

    pub(super) fn session_type(&self) -> SessionType {
        match self {
            Owner::Server(admission) => admission.registry().session_type,
            Owner::Client(client) => client.session_type,
        }
    }

    /// The server's registry, or `None` for a client.
    pub(super) fn registry(&self) -> Option<&Arc<ServerRegistry>> {
        match self {
            Owner::Server(admission) => Some(admission.registry()),
            Owner::Client(_) => None,
        }
    }

    /// Whether the owner is the server that has this registry.
    pub(super) fn is_server(&self, registry: &Arc<ServerRegistry>) -> bool {
        self.registry().is_some_and(|own| Arc::ptr_eq(own, registry))
    }

    /// The end of the server's grace period, if it is shutting down.
    pub(super) fn shutdown_deadline(&self) -> Deadline {
        self.registry()?.shutdown()?
    }

    pub(super) fn budget(&self) -> Option<&Arc<Budget>> {
        self.registry().map(|registry| &registry.budget)
    }

    /// Notes that the connection is now on this loop. Returns the deadline of a shutdown that the
    /// connection may have missed on its way here.
    pub(super) fn join_loop(&mut self, cx: &Context) -> Option<Deadline> {
        match self {
            Owner::Server(admission) => admission.join_loop(cx.handle()),
            Owner::Client(_) => None,
        }
    }

    /// Adds `bytes` to one of the server's figures for this loop. A client keeps none.
    #[inline]
    pub(super) fn count(&self, figure: impl FnOnce(&Traffic) -> &Counter, bytes: usize) {
        if let Owner::Server(Admission { traffic: Some(traffic), .. }) = self {
            figure(traffic).add(bytes as u64);
        }
    }

    /// The next call that the server has for every session, and this one has not had.
    pub(super) fn next_visit(&self) -> Option<Arc<AnyVisit>> {
        let Owner::Server(admission) = self else { return None };
        let mut cursor = admission.visits.take()?;
        let visit = cursor.advance();
        admission.visits.set(Some(cursor));
        visit
    }

    /// A filter has been added, from the builder or by the session.
    pub(super) fn note_handshake_begun(&self) {
        if let Owner::Client(client) = self {
            client.ready_since.set(None);
        }
    }

    /// Every filter has made its handshake.
    pub(super) fn note_handshake_done(&self, cx: &Context) {
        if let Owner::Client(client) = self {
            client.ready_since.set(Some(cx.now()));
        }
    }

    pub(super) fn note_close_reason(&self, reason: &CloseReason) {
        match self {
            Owner::Server(admission) => admission.registry().count_close(reason),
            Owner::Client(client) => client.ended_by.set(EndedBy::of(reason)),
        }
    }

    /// This may drop a closure of the user's.
    pub(super) fn note_session_closed(&mut self) {
        if let Owner::Server(admission) = self {
            admission.visits.take();
        }
        if let Owner::Client(client) = self
            && let Some(session_closed) = client.session_closed.take()
        {
            let ready_since = client.ready_since.get();
            session_closed.send(Ending { ended_by: client.ended_by.get(), ready_since });
        }
    }
}

impl EndedBy {
    fn of(reason: &CloseReason) -> EndedBy {
        match reason {
            CloseReason::PeerClosed | CloseReason::Truncated => EndedBy::Peer,
            CloseReason::Error(error) => match error.kind() {
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => EndedBy::Peer,
                _ => EndedBy::ThisSide,
            },
            _ => EndedBy::ThisSide,
        }
    }
}
