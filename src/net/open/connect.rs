//! Connecting a socket without blocking.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use crate::net::{Address, is_transient};
use crate::platform::Socket;

/// Makes a socket, lends it to `set_options`, and starts connecting it. Once the socket is writable, ask
/// [`check_connected`] how that went.
pub(crate) fn connecting<E: From<io::Error>>(
    address: &Address,
    set_options: impl FnOnce(&Socket) -> Result<(), E>,
) -> Result<Socket, E> {
    let target = address.to_system()?;
    let socket = Socket::for_connecting(&target)?;
    set_options(&socket)?;
    socket.start_connecting(&target)?;
    Ok(socket)
}

/// Returns the outcome of connecting a socket that has become writable.
pub(crate) fn check_connected(socket: &Socket) -> io::Result<()> {
    match socket.peek_byte() {
        // The peer has answered, and may have reset already. Taking the socket's error now would hide
        // that reset from the reader.
        Ok(1..) => {}
        Err(error) if !is_transient(&error) && error.kind() != ErrorKind::NotConnected => {
            return Err(error);
        }
        _ => {
            if let Some(error) = socket.take_error()? {
                return Err(error);
            }
        }
    }
    if is_connected_to_itself(socket) {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok(())
}

/// With nothing listening on a local port, the system can pick that very port to connect from, and the
/// socket then connects to itself.
fn is_connected_to_itself(socket: &Socket) -> bool {
    let local = socket.local_addr().ok().and_then(|address| address.as_socket());
    let peer = socket.peer_addr().ok().and_then(|address| address.as_socket());
    local.is_some() && local == peer
}

/// The address of a connected socket's peer.
///
/// A socket that has been reset no longer says who its peer was, but may still have input from it. Its
/// peer is then given as the unspecified address.
pub(in crate::net) fn peer_of(socket: &Socket) -> io::Result<Address> {
    match socket.peer_addr() {
        Ok(peer) => Ok(Address::of(&peer)),
        Err(_) if matches!(socket.peek_byte(), Ok(1..)) => Ok(SocketAddr::from(([0; 4], 0)).into()),
        Err(error) => Err(error),
    }
}
