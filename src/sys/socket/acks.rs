//! Sending a TCP acknowledgement that the system would delay.

use std::io;

use socket2::Socket;

/// Acknowledges now what has been received, without waiting for data to carry that.
#[cfg(target_os = "linux")]
pub(crate) fn send_now(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_quickack(true)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn send_now(_: &Socket) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
