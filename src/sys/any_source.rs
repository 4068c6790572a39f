//! Socket calls on a source that may be any kind of socket, or no socket at all.

use std::io::{self, ErrorKind};

use super::{RawSource, check};

/// The most entries that one call discards, since no timer can run meanwhile.
#[cfg(target_os = "linux")]
const MAX_DISCARDS: usize = 16;

/// Throws away some of what a user's options have put on a socket's error queue. While anything
/// is there, the socket is reported as ready.
#[cfg(target_os = "linux")]
pub(crate) fn discard_errors(source: RawSource) {
    if !has_error_queue(source) {
        return;
    }
    let flags = libc::MSG_ERRQUEUE | libc::MSG_DONTWAIT;
    for _ in 0..MAX_DISCARDS {
        // SAFETY: the buffer has no length, so nothing is written to it.
        if check(unsafe { libc::recv(source.0, [0_u8; 0].as_mut_ptr().cast(), 0, flags) }).is_err()
        {
            break;
        }
    }
}

/// Only Linux has an error queue.
#[cfg(not(target_os = "linux"))]
pub(crate) fn discard_errors(_: RawSource) {}

/// Other families, such as Unix and netlink, ignore `MSG_ERRQUEUE`. They would give up a datagram or
/// their pending error instead.
#[cfg(target_os = "linux")]
fn has_error_queue(source: RawSource) -> bool {
    let mut address = libc::sockaddr { sa_family: 0, sa_data: [0; 14] };
    let mut len = size_of_val(&address) as libc::socklen_t;
    // SAFETY: `address` has the length given, to which the system cuts a longer one.
    let named = check(unsafe { libc::getsockname(source.0, &mut address, &mut len) });
    named.is_ok()
        && matches!(address.sa_family.into(), libc::AF_INET | libc::AF_INET6 | libc::AF_PACKET)
}

/// Shuts down a socket's sending side. This succeeds if there is none: if the connection is over
/// already, or the source is not a socket.
#[cfg_attr(not(feature = "task"), expect(dead_code))]
pub(crate) fn end_writing(source: RawSource) -> io::Result<()> {
    #[cfg(unix)]
    use libc::{ENOTSOCK, SHUT_WR, shutdown};
    #[cfg(windows)]
    use windows_sys::Win32::Networking::WinSock::{
        SD_SEND as SHUT_WR, WSAENOTSOCK as ENOTSOCK, shutdown,
    };

    // SAFETY: the call takes no pointers.
    match check(unsafe { shutdown(source.0 as _, SHUT_WR) }) {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::NotConnected => Ok(()),
        Err(error) if error.raw_os_error() == Some(ENOTSOCK) => Ok(()),
        Err(error) => Err(error),
    }
}
