//! Ending a stream socket of which a forked child may have a copy.
//!
//! Closing a descriptor tells the peer nothing while another copy is open. These calls act on the
//! socket itself. They fail only if there is nothing left to end, or the system has no way to end
//! it.

use std::net::Shutdown;

use socket2::Socket;

/// Ends a connection in order. On Linux, it also stops a listener from listening.
pub(crate) fn end(socket: &Socket) {
    _ = socket.shutdown(Shutdown::Both);
}

/// Resets a connection. Only Linux can do that to TCP without closing the last copy. Elsewhere the
/// peer is left to wait for that close, since an orderly end would make a cut stream look whole.
pub(crate) fn reset(socket: &Socket) {
    if socket.local_addr().is_ok_and(|address| address.is_unix()) {
        // A Unix socket has no reset.
        end(socket);
    } else {
        #[cfg(target_os = "linux")]
        disconnect(socket);
    }
}

/// connect(2): an address of the family `AF_UNSPEC` dissolves a TCP socket's association.
#[cfg(target_os = "linux")]
fn disconnect(socket: &Socket) {
    use std::os::fd::AsRawFd;

    let nowhere =
        libc::sockaddr { sa_family: libc::AF_UNSPEC as libc::sa_family_t, sa_data: [0; 14] };
    let len = size_of_val(&nowhere) as libc::socklen_t;
    // SAFETY: `nowhere` has the length given, and outlives the call.
    unsafe { libc::connect(socket.as_raw_fd(), &nowhere, len) };
}
