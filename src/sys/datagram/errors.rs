//! The errors of datagram sockets that have no `ErrorKind` of their own.

use std::io;

#[cfg(unix)]
use libc::{EMSGSIZE, ENOBUFS};
#[cfg(windows)]
use windows_sys::Win32::Networking::WinSock::{WSAEMSGSIZE as EMSGSIZE, WSAENOBUFS as ENOBUFS};

/// The system's code for a datagram that is too large to send.
pub(crate) const TOO_LARGE: i32 = EMSGSIZE;

/// The system's code for an address of a family that the socket cannot use.
#[cfg(all(feature = "sim", unix))]
pub(crate) const WRONG_FAMILY: i32 = libc::EAFNOSUPPORT;
#[cfg(all(feature = "sim", windows))]
pub(crate) const WRONG_FAMILY: i32 = windows_sys::Win32::Networking::WinSock::WSAEAFNOSUPPORT;

/// The system's code for a send with no address, on a socket that has no peer.
#[cfg(all(feature = "sim", feature = "task", unix))]
pub(crate) const NO_DESTINATION: i32 = libc::EDESTADDRREQ;
#[cfg(all(feature = "sim", feature = "task", windows))]
pub(crate) const NO_DESTINATION: i32 = windows_sys::Win32::Networking::WinSock::WSAEDESTADDRREQ;

pub(crate) fn is_too_large(error: &io::Error) -> bool {
    error.raw_os_error() == Some(TOO_LARGE)
}

/// Whether a buffer size was refused for being over the limit, as the BSDs do. Linux lowers it
/// instead.
pub(crate) fn is_over_buffer_limit(error: &io::Error) -> bool {
    error.raw_os_error() == Some(ENOBUFS)
}

/// Whether a send failed because a network interface's queue was full, or the system was short of buffers.
/// Linux says so only to a socket that has `IP_RECVERR`, and otherwise drops the datagram silently.
pub(crate) fn is_interface_full(error: &io::Error) -> bool {
    error.raw_os_error() == Some(ENOBUFS)
}
