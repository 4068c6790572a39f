//! Binding a socket to the first of several addresses that works.

use std::io;
use std::net::SocketAddr;

use crate::net::best_error::BestError;
use crate::net::{ToAddresses, explain};
use crate::platform::{BindKind, Socket};
use crate::sys::stream;

/// How many connections may wait to be accepted. The system lowers this to its own maximum.
pub(in crate::net) const BACKLOG: i32 = 65_535;

/// Calls `attempt` with each address until it succeeds. If it never does, returns its most informative
/// error, whose message has `verb` and the address. A name is resolved on this thread, which blocks.
pub(crate) fn try_each<T>(
    addresses: impl ToAddresses,
    verb: &str,
    attempt: impl Fn(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut errors = BestError::default();
    for address in addresses.to_target().look_up()? {
        match attempt(address) {
            Ok(done) => return Ok(done),
            Err(error) => errors.add(error, format_args!("{verb} {address}")),
        }
    }
    Err(errors.take(verb))
}

/// Binds the first of `addresses` that can be bound.
pub(crate) fn bind_any(addresses: impl ToAddresses, kind: BindKind) -> io::Result<Socket> {
    try_each(addresses, "bind", |address| Socket::bind(address, kind))
}

/// Binds the first of `addresses` that can be bound, and listens on it.
pub(crate) fn listener(addresses: impl ToAddresses) -> io::Result<Socket> {
    let socket = bind_any(addresses, BindKind::Listener)?;
    socket.tune(|it| stream::listen(it, BACKLOG)).map_err(|error| explain(error, "listen"))?;
    Ok(socket)
}

/// Changes how many connections may wait for a listener to accept them.
pub(in crate::net) fn set_backlog(listener: &Socket, connections: usize) -> io::Result<()> {
    // The systems disagree on what zero means.
    let backlog = connections.clamp(1, BACKLOG as usize) as u16;
    listener.set_backlog(backlog).map_err(|error| explain(error, "set the listen backlog"))
}
