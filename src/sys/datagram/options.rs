//! Setting a bound socket up, and its options for marks, fragments and multicast.

use std::io;

use socket2::Socket;

use super::backend::start_merging;
use super::os;
use super::settings::{Capabilities, IpVersion};
use super::versions::{ip_versions, set_for_each_version};
use crate::sys::socket::set_option;

/// Turns on what a bound socket needs for ECN marks and for batches, as far as the system has it.
pub(crate) fn prepare(socket: &Socket) -> io::Result<Capabilities> {
    let local = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?;
    let mut v4_class = None;
    let mut v6_class = None;
    for &version in ip_versions(socket)? {
        // A failure is not an error, since a protocol must be able to do without ECN. Wine has
        // none.
        let class = start_traffic_classes(socket, version).ok();
        match version {
            IpVersion::V4 => v4_class = class,
            IpVersion::V6 => v6_class = class,
        }
    }
    if local.is_ipv6() && !os::MAPPED_IS_IPV4 {
        v4_class = v6_class;
    }
    Ok(Capabilities {
        segmenting: start_merging(socket),
        is_ipv6: local.is_ipv6(),
        traffic_class: [v4_class, v6_class],
    })
}

/// Has each datagram that arrives say its traffic class. Returns the class that the socket sends
/// with.
fn start_traffic_classes(socket: &Socket, version: IpVersion) -> io::Result<u8> {
    let layout = match version {
        IpVersion::V4 => os::V4_CLASS,
        IpVersion::V6 => os::V6_CLASS,
    };
    set_option(socket, layout.option, 1)?;
    os::traffic_class(socket, version)
}

/// Has a socket receive only the multicast groups that it has joined itself.
///
/// A socket that is bound to a group's address is left alone: it has asked for that group,
/// whichever socket joined it.
pub(crate) fn keep_to_own_groups(socket: &Socket) -> io::Result<()> {
    match socket.local_addr()?.as_socket() {
        Some(local) if !local.ip().is_multicast() => {
            set_for_each_version(socket, |version| os::keep_to_own_groups(socket, version))
        }
        _ => Ok(()),
    }
}

pub(crate) fn set_traffic_class(socket: &Socket, class: u8) -> io::Result<()> {
    for &version in ip_versions(socket)? {
        os::set_traffic_class(socket, version, class)?;
    }
    Ok(())
}

pub(crate) fn forbid_fragmenting(socket: &Socket) -> io::Result<()> {
    for &version in ip_versions(socket)? {
        os::forbid_fragmenting(socket, version)?;
    }
    Ok(())
}

pub(crate) fn set_multicast_hops(socket: &Socket, hops: u8) -> io::Result<()> {
    for version in ip_versions(socket)? {
        match version {
            IpVersion::V4 => socket.set_multicast_ttl_v4(hops.into())?,
            IpVersion::V6 => socket.set_multicast_hops_v6(hops.into())?,
        }
    }
    Ok(())
}
