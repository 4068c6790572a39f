//! Setting an option for each version of IP that a socket uses. A dual-stack socket may need both.

use std::io;

use socket2::Socket;

use super::os;
use super::settings::IpVersion;
use crate::sys::socket::set_option;

/// The versions of IP whose options a bound socket takes.
pub(super) fn ip_versions(socket: &Socket) -> io::Result<&'static [IpVersion]> {
    if !socket.local_addr()?.is_ipv6() {
        Ok(&[IpVersion::V4])
    } else if os::MAPPED_IS_IPV4 && !socket.only_v6().unwrap_or(false) {
        Ok(&[IpVersion::V4, IpVersion::V6])
    } else {
        Ok(&[IpVersion::V6])
    }
}

/// Calls `set` for each of a socket's IP versions, even after a failure, and returns the first error.
pub(super) fn set_for_each_version(
    socket: &Socket,
    set: impl Fn(IpVersion) -> io::Result<()>,
) -> io::Result<()> {
    let mut outcome = Ok(());
    for &version in ip_versions(socket)? {
        let result = set(version);
        if outcome.is_ok() {
            outcome = result;
        }
    }
    outcome
}

/// Has each datagram say which address it was sent to.
pub(crate) fn report_destinations(socket: &Socket) -> io::Result<()> {
    set_for_each_version(socket, |version| match version {
        IpVersion::V4 => set_option(socket, os::V4_ADDRESS.option, 1),
        IpVersion::V6 => set_option(socket, os::V6_ADDRESS.option, 1),
    })
}
