//! Sending, receiving, connecting and accepting on stream sockets.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::time::Duration;

use socket2::{SockAddr, Socket};

use super::os;
pub(crate) use super::os::{
    FileIdentity, allow_rebinding, identity_of, is_family_unsupported, listen, read_at, receive,
    unacknowledged,
};

/// What the end of a stream counts for in [`unacknowledged`].
pub(crate) const END_OF_STREAM: usize = cfg!(target_os = "linux") as usize;

/// The most buffers in one vectored send. Every supported system's `IOV_MAX` is at least 1,024.
pub(crate) const MAX_BUFFERS: usize = 256;

/// The most bytes that one call should move where the library can choose. No timer can run during
/// the call, which takes a few tens of microseconds.
pub(crate) const PIECE: usize = 64 << 10;

/// The most bytes in one send. Windows takes any amount, past its buffer's size, which would hide a
/// slow peer.
const MAX_SEND_BYTES: usize = if cfg!(windows) { 256 << 10 } else { usize::MAX };

/// As much of `bytes` as one send may offer.
#[inline]
pub(crate) fn sendable(bytes: &[u8]) -> &[u8] {
    bytes.get(..MAX_SEND_BYTES).unwrap_or(bytes)
}

#[inline]
pub(crate) fn send(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    socket.send_with_flags(sendable(bytes), os::SEND_FLAGS)
}

/// Sends the start of `buffers`, of which there are at most [`MAX_BUFFERS`].
pub(crate) fn send_vectored(socket: &Socket, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
    debug_assert!(buffers.len() <= MAX_BUFFERS, "the system may refuse so many buffers");
    socket.send_vectored_with_flags(buffers, os::SEND_FLAGS)
}

/// Sends the start of `buffers`: at most a [`PIECE`], from at most [`MAX_BUFFERS`] of them.
#[cfg(feature = "task")]
pub(crate) fn send_piece(socket: &Socket, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
    let leading_empty = buffers.iter().take_while(|buffer| buffer.is_empty()).count();
    let buffers = &buffers[leading_empty..];
    let buffers = &buffers[..buffers.len().min(MAX_BUFFERS)];

    let mut room = PIECE;
    for (index, buffer) in buffers.iter().enumerate() {
        if buffer.len() > room {
            // Part of this buffer goes too, so that a header does not leave without the start of
            // its body.
            let mut piece = buffers[..index].to_vec();
            piece.push(IoSlice::new(&buffer[..room]));
            return socket.send_vectored_with_flags(&piece, os::SEND_FLAGS);
        }
        room -= buffer.len();
    }
    socket.send_vectored_with_flags(buffers, os::SEND_FLAGS)
}

/// Reads as a one-byte read would, but leaves the byte there.
pub(crate) fn peek(socket: &Socket) -> io::Result<usize> {
    socket.peek(&mut [MaybeUninit::uninit()])
}

/// Reads, but leaves the bytes there.
pub(crate) fn peek_into(socket: &Socket, buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: the two types have the same layout, and `socket2` promises that `peek`, like `recv`, writes
    // no uninitialised byte.
    let buffer = unsafe { &mut *(std::ptr::from_mut(buffer) as *mut [MaybeUninit<u8>]) };
    socket.peek(buffer)
}

/// Turns keep-alive on, with all its settings.
#[cfg(not(target_os = "openbsd"))]
pub(crate) fn set_keepalive_probes(
    socket: &Socket,
    idle: Duration,
    interval: Duration,
    count: u32,
) -> io::Result<()> {
    let keepalive = socket2::TcpKeepalive::new().with_time(idle);
    socket.set_tcp_keepalive(&keepalive.with_interval(interval).with_retries(count))
}

#[cfg(target_os = "openbsd")]
pub(crate) fn set_keepalive_probes(_: &Socket, _: Duration, _: Duration, _: u32) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

/// Has a TCP socket refuse writes while `bytes` wait to be transmitted. Bytes in flight do not count.
#[cfg(target_os = "linux")]
pub(crate) fn set_unsent_limit(socket: &Socket, bytes: usize) -> io::Result<()> {
    // Zero would stand for the system's default.
    socket.set_tcp_notsent_lowat(bytes.clamp(1, i32::MAX as usize) as u32)
}

/// macOS has an option of the same name, but that changes only when the socket is reported as writable.
#[cfg(not(target_os = "linux"))]
pub(crate) fn set_unsent_limit(_: &Socket, _: usize) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

/// The socket's own limit on unsent bytes, if it has one.
#[cfg(target_os = "linux")]
pub(crate) fn unsent_limit(socket: &Socket) -> Option<usize> {
    socket.tcp_notsent_lowat().ok().filter(|&bytes| bytes != 0).map(|bytes| bytes as usize)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn unsent_limit(_: &Socket) -> Option<usize> {
    None
}

/// Whether an accepted socket has its listener's `TCP_NODELAY`, keep-alive and limit on unsent bytes.
#[cfg(target_os = "linux")]
pub(crate) fn has_inherited_tcp_options(listener: &Socket, accepted: &Socket) -> bool {
    let switches = |socket: &Socket| (socket.tcp_nodelay().ok(), socket.keepalive().ok());
    let probes = |socket: &Socket| {
        let idle = socket.tcp_keepalive_time().ok();
        let interval = socket.tcp_keepalive_interval().ok();
        (idle, interval, socket.tcp_keepalive_retries().ok())
    };
    switches(listener) == switches(accepted)
        && probes(listener) == probes(accepted)
        && listener.tcp_notsent_lowat().ok() == accepted.tcp_notsent_lowat().ok()
}

/// Other systems pass on only some options, and Windows cannot read them all back.
#[cfg(not(target_os = "linux"))]
pub(crate) fn has_inherited_tcp_options(_listener: &Socket, _accepted: &Socket) -> bool {
    false
}

/// Gives an accepted socket its listener's keep-alive, which is on.
#[cfg(target_os = "linux")]
pub(crate) fn copy_keepalive(listener: &Socket, accepted: &Socket) -> io::Result<()> {
    let idle = listener.tcp_keepalive_time()?;
    let interval = listener.tcp_keepalive_interval()?;
    set_keepalive_probes(accepted, idle, interval, listener.tcp_keepalive_retries()?)
}

/// Not every other system can read the times back, so an accepted socket keeps what it has inherited.
#[cfg(not(target_os = "linux"))]
pub(crate) fn copy_keepalive(_listener: &Socket, _accepted: &Socket) -> io::Result<()> {
    Ok(())
}

/// How many times in a row an accept that fails like this is worth trying again at once.
///
/// accept(2) passes on network errors that belong to the new connection. But a network that is down
/// twice running is not one connection's trouble.
pub(crate) fn accept_retries(error: &io::Error) -> u32 {
    use ErrorKind::{
        ConnectionAborted, ConnectionReset, HostUnreachable, NetworkDown, NetworkUnreachable,
        TimedOut,
    };
    match error.kind() {
        ConnectionAborted | ConnectionReset => u32::MAX,
        NetworkDown => 1,
        HostUnreachable | NetworkUnreachable | TimedOut => 64,
        _ if os::is_protocol_error(error) => 64,
        _ => 0,
    }
}

/// Accepts a connection, as a non-blocking socket.
#[cfg(all(target_os = "linux", not(punctual_portable)))]
pub(crate) fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)
}

/// Accepts a connection, as a non-blocking socket.
#[cfg(any(not(target_os = "linux"), punctual_portable))]
pub(crate) fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    let (socket, peer) = listener.accept()?;
    socket.set_nonblocking(true)?;
    Ok((socket, peer))
}

/// Starts connecting a non-blocking socket. The socket becomes writable when the attempt has ended.
pub(crate) fn start_connecting(socket: &Socket, address: &SockAddr) -> io::Result<()> {
    match socket.connect(address) {
        Err(error) if os::is_connect_in_progress(&error) => Ok(()),
        result => result,
    }
}
