//! A connection in the hands of the exchange's thread: writing it down, and making one from that.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use crate::net::Address;
use crate::net::tcp::connection::driver::{ByteCounts, Detached, Mailbox};
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::limits::Limits;
use crate::net::tcp::machine::Machine;
use crate::net::tcp::owner::{Admission, Owner};
use crate::net::tcp::transport::Stream;
use crate::net::transit::format::{self, Number};
use crate::platform::Socket;

/// A connection that is on no loop, with its name in the exchange and its session's saved state.
pub(in crate::net::tcp) struct Traveller {
    pub(in crate::net::tcp) number: Number,
    pub(super) state: Bytes,
    /// Its feeds have given it all that had been published.
    pub(super) is_caught_up: bool,
    pub(super) detached: Detached,
}

// The old process's side.
impl Traveller {
    pub(in crate::net::tcp) fn save(&self, server: &Limits) -> format::Connection {
        let Detached { peer, machine, counts, .. } = &self.detached;
        format::Connection {
            number: self.number,
            peer: peer.save(),
            state: self.state.clone(),
            bytes_received: counts.received.get(),
            bytes_sent: counts.sent.get(),
            is_caught_up: self.is_caught_up,
            stream: machine.save(server, Instant::now()),
        }
    }

    /// The socket, and then the queued files.
    pub(in crate::net::tcp) fn descriptors(
        &self,
    ) -> io::Result<impl Iterator<Item = BorrowedFd<'_>>> {
        let Detached { stream, machine, .. } = &self.detached;
        let socket = stream.socket.system()?.as_fd();
        Ok([socket].into_iter().chain(machine.files().map(File::as_fd)))
    }

    /// Has the connection's `Sender`s refused from now on, and returns the data that they have left. Returns
    /// `None` if that is over `room` bytes, or they have left anything else.
    pub(in crate::net::tcp) fn seal(&self, room: usize) -> Option<Bytes> {
        match self.mailbox() {
            Some(mailbox) => mailbox.seal(room),
            None => Some(Bytes::new()),
        }
    }

    pub(super) fn mailbox(&self) -> Option<&Arc<Mailbox>> {
        self.detached.extras.get()?.mailbox.get()
    }
}

// The new process's side.
impl Traveller {
    /// Makes a connection from what the old process has sent, and takes its descriptors from `descriptors`.
    /// Returns `None` if it is past one of the server's limits.
    pub(in crate::net::tcp) fn restore(
        saved: format::Connection,
        descriptors: &mut impl Iterator<Item = OwnedFd>,
        limits: Arc<Limits>,
        admit: impl FnOnce(&Address) -> Option<Admission>,
    ) -> io::Result<Option<Traveller>> {
        let socket = descriptors.next().ok_or_else(|| format::malformed("a socket is missing"))?;
        let stream = Stream::new(Socket::adopt(socket));
        let id = ConnectionId::next();
        let files = descriptors.map(File::from);
        let machine = Machine::restore(saved.stream, files, limits, id.0, Instant::now())?;
        let peer = Address::restore(saved.peer);
        if !machine.is_within_limits() {
            return Ok(None);
        }
        let Some(admission) = admit(&peer) else { return Ok(None) };
        let counts =
            ByteCounts { received: saved.bytes_received.into(), sent: saved.bytes_sent.into() };
        let owner = Owner::Server(admission);
        let detached =
            Detached { id, peer, stream, machine, counts, owner, extras: Default::default() };
        Ok(Some(Traveller {
            number: saved.number,
            state: saved.state,
            is_caught_up: saved.is_caught_up,
            detached,
        }))
    }

    pub(in crate::net::tcp) fn restore_late_output(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.detached.machine.restore_late_output(bytes)
    }
}
