//! The public descriptions of a datagram: one that arrived, where one goes, and what became of one.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::time::Instant;

use bytes::Bytes;

/// A datagram that has arrived.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Datagram<'a> {
    /// The payload, which may be empty.
    pub data: &'a [u8],
    /// Where it came from. Send to this to reply.
    pub route: Route,
    /// The ECN mark that it arrived with, or `NotEct` where the system does not report one.
    pub ecn: Ecn,
    /// When the loop took it from the system. With [`timestamps`](super::UdpSocketBuilder::timestamps),
    /// it is when the system received it, however long it then waited.
    ///
    /// For one socket it never goes back.
    pub arrived: Instant,
}

/// Where to send a datagram: the peer's address, and optionally the local address, interface and
/// ECN mark to send with. A `SocketAddr` converts into one.
///
/// Reply to a datagram's [`route`](Datagram::route), not just to its peer. On a host with several
/// addresses, the reply then leaves from the address that the peer sent to. The peer may ignore one
/// from any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Route {
    /// The other end.
    pub peer: SocketAddr,
    /// The address to send from. `None` leaves that to the socket's binding, or to the system.
    pub local: Option<IpAddr>,
    /// The index of the interface to send by. `None` leaves that to the system, as FreeBSD always
    /// does for IPv4. A datagram's route has one if it reached a link-local address.
    pub interface: Option<NonZeroU32>,
    /// The congestion mark to send with. In a datagram's route it is always `NotEct`.
    pub mark: Ecn,
}

/// The two bits of an IP header for explicit congestion notification (RFC 3168).
///
/// `as u8` gives those bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Ecn {
    /// The sender does not use ECN.
    #[default]
    NotEct = 0b00,
    /// ECT(1): the sender uses ECN. L4S sends this mark.
    Ect1 = 0b01,
    /// ECT(0): the sender uses ECN. Classic congestion control sends this mark.
    Ect0 = 0b10,
    /// A router on the way was congested.
    Ce = 0b11,
}

/// A datagram that was not sent, because it is larger than the path to its peer takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TooLarge {
    /// Where it was to go.
    pub route: Route,
    /// Its size, without headers.
    pub size: usize,
}

/// A datagram that has left, from [`UdpSocket::on_sent`](super::UdpSocket::on_sent).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sent {
    /// The payload.
    pub data: Bytes,
    /// Where it went.
    pub route: Route,
    /// When the kernel gave it to the network device, after any wait in the device's queueing
    /// discipline. Changes to the wall clock do not affect it.
    ///
    /// Datagrams that went as one segmented message (GSO) share one time.
    pub left: Instant,
}

impl Route {
    /// The same route, for datagrams that are to carry this mark.
    ///
    /// ```
    /// use punctual::net::{Datagram, Ecn, UdpSocket};
    ///
    /// fn reply(socket: &UdpSocket, datagram: Datagram<'_>) {
    ///     socket.send(b"pong", datagram.route.marked(Ecn::Ect0));
    /// }
    /// ```
    #[must_use]
    pub fn marked(self, mark: Ecn) -> Route {
        Route { mark, ..self }
    }
}

impl From<SocketAddr> for Route {
    #[inline]
    fn from(peer: SocketAddr) -> Route {
        Route { peer, local: None, interface: None, mark: Ecn::NotEct }
    }
}

impl Ecn {
    /// The mark in the low two bits of an IP header's traffic class.
    #[inline]
    pub(super) fn from_traffic_class(traffic_class: u8) -> Ecn {
        [Ecn::NotEct, Ecn::Ect1, Ecn::Ect0, Ecn::Ce][usize::from(traffic_class & 0b11)]
    }
}
