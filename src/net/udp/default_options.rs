//! The options that a UDP socket gets by default.
//!
//! A socket works without any of them, and emulators and sandboxes refuse some, so a refusal is only
//! logged.

use std::io;

use socket2::{Socket, Type};

use crate::net::open;
use crate::sys::datagram::{self, Buffer};

/// The receive buffer must hold what arrives while the loop stalls. The send buffer must outlast a few
/// dead peers: datagrams for a neighbour that does not answer ARP wait for it at the socket's expense,
/// and on Linux one such neighbour can hold as much as the system's default buffer does.
const BUFFER_SIZE: usize = 4 << 20;

/// Sets the options that every UDP socket gets.
pub(crate) fn apply(socket: &Socket) {
    log_refusal("ignoring dead peers", datagram::ignore_dead_peers(socket));
    log_refusal("keeping to its own groups", datagram::keep_to_own_groups(socket));
    log_refusal("a larger send buffer", enlarge_default_buffer(socket, Buffer::Send));
    log_refusal("a larger receive buffer", enlarge_default_buffer(socket, Buffer::Receive));
}

/// Has each datagram say which local address it reached. Without this, the system chooses the address
/// that a socket on the wildcard address replies from.
pub(super) fn report_destinations(socket: &Socket) {
    log_refusal("the destinations of its datagrams", datagram::report_destinations(socket));
}

/// Raises a buffer towards [`BUFFER_SIZE`], unless the user has given it a size already.
fn enlarge_default_buffer(socket: &Socket, buffer: Buffer) -> io::Result<()> {
    let size = buffer.size(socket)?;
    if size >= BUFFER_SIZE {
        return Ok(());
    }
    // A new socket shows the system's default size, and what asking for more would give.
    if let Ok(trial) = Socket::new(socket.local_addr()?.domain(), Type::DGRAM, None) {
        let was_set_by_user = buffer.size(&trial)? != size;
        if was_set_by_user {
            return Ok(());
        }
        // Linux's limit can be below its default, and asking for more would then give less.
        enlarge(&trial, buffer)?;
        if buffer.size(&trial)? <= size {
            return Ok(());
        }
    }
    enlarge(socket, buffer)
}

/// Sets a buffer to [`BUFFER_SIZE`] if the process is privileged, or else to as much as is allowed.
fn enlarge(socket: &Socket, buffer: Buffer) -> io::Result<()> {
    datagram::force_buffer_size(socket, buffer, BUFFER_SIZE)
        .or_else(|_| open::set_largest_allowed(BUFFER_SIZE, |size| buffer.set_size(socket, size)))
}

fn log_refusal(option: &str, result: io::Result<()>) {
    if let Err(error) = result {
        tracing::debug!(%error, "a UDP socket does without {option}");
    }
}
