//! Stream sockets and listeners, and the calls that all sockets share, where systems differ.

pub(crate) mod acks;
pub(crate) mod forked;
#[cfg(all(feature = "handover", unix))]
pub(crate) mod passing;
pub(crate) mod stream;
#[cfg(any(feature = "hyper", feature = "tokio"))]
mod unfilled;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::ffi::c_int;

#[cfg(windows)]
pub(super) use os::ioctl;
pub(super) use os::set_option;
#[cfg(any(feature = "hyper", feature = "tokio"))]
pub(crate) use unfilled::Unfilled;
#[cfg(unix)]
use unix as os;
#[cfg(windows)]
use windows as os;

/// The level and the name of a socket option.
pub(super) type OptionName = (c_int, c_int);

/// Lets an IPv6 socket take IPv4 traffic, as it does on Linux unless the host is set otherwise.
pub(crate) fn allow_ipv4_too(socket: &socket2::Socket) {
    if cfg!(not(target_os = "linux")) {
        // This fails on OpenBSD, which has no dual-stack sockets.
        _ = socket.set_only_v6(false);
    }
}
