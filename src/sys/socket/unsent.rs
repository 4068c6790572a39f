//! Bounding the bytes that a TCP socket has accepted and not yet transmitted.
//!
//! When the peer's window opens, Linux transmits all that waits and fits, inside whichever call or
//! interrupt handles the acknowledgement. With megabytes waiting, that takes up to a millisecond.

use std::io;

use socket2::Socket;

/// Has the socket refuse writes while `bytes` wait. Bytes that are in flight do not count.
///
/// Returns `false`, and changes nothing, if the user has set a bound.
#[cfg(target_os = "linux")]
pub(crate) fn bound(socket: &Socket, bytes: u32) -> io::Result<bool> {
    if socket.tcp_notsent_lowat()? != 0 {
        return Ok(false);
    }
    socket.set_tcp_notsent_lowat(bytes)?;
    Ok(true)
}

/// Undoes `bound(socket, bytes)`, unless the user has set another bound since.
#[cfg(target_os = "linux")]
pub(crate) fn unbound(socket: &Socket, bytes: u32) -> io::Result<()> {
    if socket.tcp_notsent_lowat()? == bytes {
        // Zero stands for the system's default.
        socket.set_tcp_notsent_lowat(0)?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn bound(_: &Socket, _: u32) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn unbound(_: &Socket, _: u32) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
