//! Multicast groups.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use super::state::UdpSocket;
use crate::platform::Socket;
use crate::sys::datagram::{self, Membership};

impl UdpSocket {
    /// Receives an IPv4 group on the interface with that address, or on the system's choice for
    /// `UNSPECIFIED`.
    ///
    /// A socket receives only the groups that it has joined itself, with one exception: a socket that is
    /// bound to a group's address receives that group if any socket on the host has joined it.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn join_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        self.group_member().change_group(Membership::Join, (group, None), |socket| {
            socket.join_multicast_v4(&group, &interface)
        })
    }

    /// Undoes [`join_multicast_v4`](Self::join_multicast_v4).
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn leave_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        self.group_member().change_group(Membership::Leave, (group, None), |socket| {
            socket.leave_multicast_v4(&group, &interface)
        })
    }

    /// Receives an IPv6 group on the interface with that index, or on the system's choice for 0.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn join_multicast_v6(&self, group: Ipv6Addr, interface: u32) -> io::Result<()> {
        self.group_member().change_group(Membership::Join, (group, None), |socket| {
            socket.join_multicast_v6(&group, interface)
        })
    }

    /// Undoes [`join_multicast_v6`](Self::join_multicast_v6).
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn leave_multicast_v6(&self, group: Ipv6Addr, interface: u32) -> io::Result<()> {
        self.group_member().change_group(Membership::Leave, (group, None), |socket| {
            socket.leave_multicast_v6(&group, interface)
        })
    }

    /// Like [`join_multicast_v4`](Self::join_multicast_v4), but receives only what `source` sends to
    /// the group (RFC 4607). Call it again to add another source.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn join_source_v4(
        &self,
        group: Ipv4Addr,
        source: Ipv4Addr,
        interface: Ipv4Addr,
    ) -> io::Result<()> {
        self.group_member().change_group(Membership::Join, (group, Some(source)), |socket| {
            socket.join_ssm_v4(&source, &group, &interface)
        })
    }

    /// Undoes [`join_source_v4`](Self::join_source_v4).
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn leave_source_v4(
        &self,
        group: Ipv4Addr,
        source: Ipv4Addr,
        interface: Ipv4Addr,
    ) -> io::Result<()> {
        self.group_member().change_group(Membership::Leave, (group, Some(source)), |socket| {
            socket.leave_ssm_v4(&source, &group, &interface)
        })
    }

    /// Like [`join_source_v4`](Self::join_source_v4), for IPv6 and the interface with that index.
    ///
    /// # Errors
    ///
    /// The system's, or `Unsupported` except on Linux.
    pub fn join_source_v6(
        &self,
        group: Ipv6Addr,
        source: Ipv6Addr,
        interface: u32,
    ) -> io::Result<()> {
        self.group_member().change_group(Membership::Join, (group, Some(source)), |socket| {
            datagram::change_source_v6(socket, Membership::Join, [group, source], interface)
        })
    }

    /// Undoes [`join_source_v6`](Self::join_source_v6).
    ///
    /// # Errors
    ///
    /// As for that.
    pub fn leave_source_v6(
        &self,
        group: Ipv6Addr,
        source: Ipv6Addr,
        interface: u32,
    ) -> io::Result<()> {
        self.group_member().change_group(Membership::Leave, (group, Some(source)), |socket| {
            datagram::change_source_v6(socket, Membership::Leave, [group, source], interface)
        })
    }

    /// Sends to IPv4 groups by the interface with that address. `UNSPECIFIED` undoes it.
    ///
    /// For one datagram, to a group or not, there is [`Route::interface`](crate::net::Route::interface).
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn set_multicast_interface_v4(&self, interface: Ipv4Addr) -> io::Result<()> {
        self.platform_socket().tune(|socket| socket.set_multicast_if_v4(&interface))
    }

    /// Sends to IPv6 groups by the interface with that index. Zero undoes it.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn set_multicast_interface_v6(&self, interface: u32) -> io::Result<()> {
        self.platform_socket().tune(|socket| socket.set_multicast_if_v6(interface))
    }

    /// Sets how many routers a datagram sent to a group may cross. The default is 1 hop, which
    /// keeps it on the local network.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn set_multicast_hops(&self, hops: u8) -> io::Result<()> {
        self.platform_socket().tune(|socket| datagram::set_multicast_hops(socket, hops))
    }

    /// The socket that joins groups for this one: itself, unless it shares its port within a server.
    fn group_member(&self) -> Arc<Socket> {
        self.state.receiver.port_leader()
    }
}
