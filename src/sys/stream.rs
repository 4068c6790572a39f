//! Stream sockets, where systems differ.

use std::io::{self, IoSlice};

use socket2::{SockAddr, Socket};

/// A write to a closed peer must be an error, whatever the process does with `SIGPIPE`.
const SEND_FLAGS: libc::c_int = libc::MSG_NOSIGNAL;

/// The most buffers in one vectored send. Every supported system's `IOV_MAX` is at least 1,024.
pub(crate) const MAX_BUFFERS: usize = 256;

#[inline]
pub(crate) fn send(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    socket.send_with_flags(bytes, SEND_FLAGS)
}

pub(crate) fn send_vectored(socket: &Socket, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
    socket.send_vectored_with_flags(buffers, SEND_FLAGS)
}

/// Accepts a non-blocking socket.
pub(crate) fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)
}

/// Lets a restarted server bind while its old connections wait out `TIME_WAIT`.
pub(crate) fn allow_rebinding(listener: &Socket) -> io::Result<()> {
    listener.set_reuse_address(true)
}

/// Starts connecting a non-blocking socket. It becomes writable when the attempt has ended.
pub(crate) fn start_connecting(socket: &Socket, address: &SockAddr) -> io::Result<()> {
    match socket.connect(address) {
        // An interrupted attempt goes on by itself.
        Err(error) if matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EINTR)) => {
            Ok(())
        }
        result => result,
    }
}

/// Whether the system still holds output that the peer has not acknowledged.
pub(crate) fn is_still_sending(socket: &Socket) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: on a socket this request is `SIOCOUTQ`, which writes one integer.
    let result =
        unsafe { libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(socket), libc::TIOCOUTQ, &mut bytes) };
    // The end of the stream counts as a byte.
    result == 0 && bytes > 1
}
