//! Multicast groups.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::UdpSocket;

impl UdpSocket {
    /// Receives an IPv4 group on the interface with that address, or on the system's choice for
    /// `UNSPECIFIED`.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn join_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        self.system().join_multicast_v4(&group, &interface)
    }

    /// Undoes [`join_multicast_v4`](Self::join_multicast_v4).
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn leave_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        self.system().leave_multicast_v4(&group, &interface)
    }

    /// Receives an IPv6 group on the interface with that index, or on the system's choice for 0.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn join_multicast_v6(&self, group: Ipv6Addr, interface: u32) -> io::Result<()> {
        self.system().join_multicast_v6(&group, interface)
    }

    /// Undoes [`join_multicast_v6`](Self::join_multicast_v6).
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn leave_multicast_v6(&self, group: Ipv6Addr, interface: u32) -> io::Result<()> {
        self.system().leave_multicast_v6(&group, interface)
    }

    /// Sets how many routers a datagram sent to a group may cross. The default is 1 hop, which
    /// keeps it on the local network.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn set_multicast_hops(&self, hops: u8) -> io::Result<()> {
        match self.local_addr() {
            SocketAddr::V4(_) => self.system().set_multicast_ttl_v4(hops.into()),
            SocketAddr::V6(_) => self.system().set_multicast_hops_v6(hops.into()),
        }
    }
}
