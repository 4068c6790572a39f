//! Two connections that pass their input to each other, in place of their sessions.

use std::io::{self, ErrorKind};

use super::Driver;
use crate::Context;
use crate::net::CloseReason;
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::machine::{SessionEvent, SessionState};

impl Driver<'_> {
    /// The connection that this one is joined to.
    #[inline]
    pub(super) fn partner(&self) -> Option<ConnectionId> {
        self.conn.extras.get()?.partner.get()
    }

    pub(in crate::net::tcp::connection) fn join(&mut self, other: ConnectionId) -> io::Result<()> {
        let id = self.conn.id;
        if other == id {
            return Err(io::Error::new(ErrorKind::InvalidInput, "a connection cannot join itself"));
        }
        self.check_joinable("this connection")?;
        let joined = Driver::with(self.cx, other, |mut driver| {
            driver.check_joinable("the other connection")?;
            driver.begin_join(id);
            Ok(())
        });
        joined.unwrap_or_else(|| {
            let message = "the other connection has closed, or is on another loop";
            Err(io::Error::new(ErrorKind::NotFound, message))
        })?;
        self.begin_join(other);
        Ok(())
    }

    /// Sends input on to `partner`, and stops reading if that is backed up.
    pub(super) fn forward(&mut self, partner: ConnectionId, data: &[u8]) {
        let send = |mut other: Driver<'_>| other.send(data) && other.machine().is_backed_up();
        if Driver::with(self.cx, partner, send) == Some(true) {
            self.pause_reading();
        }
    }

    /// Acts on an event in place of the session. Returns `false` if the event is still the session's.
    pub(super) fn handle_joined(&mut self, partner: ConnectionId, event: SessionEvent) -> bool {
        match event {
            SessionEvent::Drain => Driver::with(self.cx, partner, |mut it| it.resume_reading()),
            SessionEvent::Eof => Driver::with(self.cx, partner, |mut it| it.finish_sending()),
            SessionEvent::Open | SessionEvent::Handshake | SessionEvent::Shutdown => return false,
        };
        true
    }

    fn check_joinable(&self, which: &str) -> io::Result<()> {
        let machine = self.machine();
        let (kind, fault) = if !machine.is_open() || machine.session_state() != SessionState::Open {
            (ErrorKind::NotConnected, "is not open")
        } else if machine.is_moving() {
            (ErrorKind::InvalidInput, "is moving to another loop")
        } else if self.partner().is_some() {
            (ErrorKind::InvalidInput, "is joined already")
        } else {
            return Ok(());
        };
        Err(io::Error::new(kind, format!("{which} {fault}")))
    }

    /// The pause ends any offer that the session is in the middle of, so the rest of it is forwarded.
    fn begin_join(&mut self, partner: ConnectionId) {
        self.conn.extras().partner.set(Some(partner));
        self.machine_mut().note_joined();
        self.pause_reading();
        let id = self.conn.id;
        self.cx.defer(move |cx| {
            Driver::with_profiled(cx, id, |mut driver| driver.begin_forwarding(partner));
        });
    }

    fn begin_forwarding(&mut self, partner: ConnectionId) {
        self.set_framing(None);
        self.resume_reading();
        if self.machine().has_peer_finished() {
            let unused = self.take_input();
            self.forward(partner, &unused);
            self.handle_joined(partner, SessionEvent::Eof);
        }
    }
}

/// Ends `partner` as the connection that it was joined to has ended, once it has sent what it was given.
pub(super) fn end_partner(cx: &mut Context, partner: ConnectionId, reason: &CloseReason) {
    Driver::with(cx, partner, |mut driver| {
        let is_orderly = match reason {
            CloseReason::Closed | CloseReason::PeerClosed => true,
            // This is also the reason for a stream that has ended by itself, during the grace period.
            CloseReason::Shutdown => !driver.machine().can_send(),
            _ => false,
        };
        if is_orderly {
            driver.close();
        } else {
            driver.machine_mut().abort_when_sent(&mut driver);
            driver.settle();
        }
    });
}
