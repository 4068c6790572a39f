//! What a session can do with its peer.
//!
//! The methods that need more than the `Endpoint` are with their topics: in `shard`, `keys`, `moving`, `sender`
//! and `timers`.

use std::fmt;
use std::net::SocketAddr;
use std::time::Instant;

use bytes::Bytes;

use super::current_datagram::CurrentDatagram;
use super::endpoint::Endpoint;
use super::id::PeerId;
use super::key::SessionKey;
use super::peer_state::PeerState;
use crate::Context;
use crate::net::udp::datagram::{Ecn, Route};
use crate::net::udp::socket::UdpSocket;

/// One peer of a UDP server, lent to its [`UdpSession`](crate::net::UdpSession)'s method together with
/// the loop.
///
/// The loan lasts for one call. To reach the peer later, from a timer or another callback on the
/// same loop, keep its [`id`](Self::id). From any thread, use its [`sender`](Self::sender).
///
/// # Where it sends
///
/// The `Peer` that [`on_datagram`](crate::net::UdpSession::on_datagram) is given replies to that datagram's
/// source. Every other one sends by the session's *standing route*. That starts as the source of the
/// session's first datagram, and only [`set_route`](Self::set_route) moves it to another address.
pub struct Peer<'a> {
    pub(super) cx: &'a mut Context,
    pub(super) endpoint: &'a Endpoint,
    pub(super) state: &'a PeerState,
    /// `None` except in the loan to `on_datagram`.
    pub(super) current: Option<&'a CurrentDatagram>,
}

impl Peer<'_> {
    /// The id with which other callbacks on this loop reach the session.
    pub fn id(&self) -> PeerId {
        self.state.id
    }

    /// The loop that the session is on.
    ///
    /// The server's [shutdown](crate::net::UdpServer::shutdown) waits for work with a completion callback
    /// that is started through this.
    #[inline]
    pub fn context(&mut self) -> &mut Context {
        self.cx.set_requester(self.endpoint.requester);
        self.cx
    }

    /// The address that [`send`](Self::send) sends to: that of the [`route`](Self::route).
    pub fn peer_addr(&self) -> SocketAddr {
        self.route().peer
    }

    /// The key that the session started with.
    pub fn key(&self) -> SessionKey {
        self.state.keys.first()
    }

    /// The [congestion mark](crate::net::Datagram::ecn) of the datagram that `on_datagram` is handling.
    /// Elsewhere, it is that of the latest datagram that
    /// [counted as the peer's](crate::net::UdpServerBuilder::idle_timeout).
    pub fn ecn(&self) -> Ecn {
        self.current.map_or(self.state.last_ecn.get(), |current| current.ecn)
    }

    /// When the datagram that [`ecn`](Self::ecn) describes [arrived](crate::net::Datagram::arrived).
    pub fn arrived(&self) -> Instant {
        self.current.map_or(self.state.last_arrived.get(), |current| current.arrived)
    }

    /// Where [`send`](Self::send) sends: in `on_datagram`, to that datagram's source, and elsewhere
    /// by the standing route. Both have the standing route's [ECN mark](Route::marked).
    pub fn route(&self) -> Route {
        self.current
            .and_then(CurrentDatagram::reply_route)
            .unwrap_or_else(|| self.state.standing_route.get())
    }

    /// Sets the session's standing route. The rest of this call sends by it too.
    ///
    /// To follow a peer that has moved, pass it the [`route`](Self::route) of a datagram that you
    /// have authenticated.
    ///
    /// ```
    /// use punctual::net::{Peer, UdpSession};
    /// # fn is_authentic_and_new(_: &[u8]) -> bool { true }
    ///
    /// struct Player;
    ///
    /// impl UdpSession for Player {
    ///     fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
    ///         if is_authentic_and_new(data) {
    ///             peer.set_route(peer.route());
    ///         }
    ///     }
    /// }
    /// ```
    pub fn set_route(&mut self, route: Route) {
        if let Some(current) = self.current {
            current.forget_reply_route();
        }
        self.endpoint.set_standing_route(self.state, route);
    }

    /// The server's socket on this loop. Keep a clone, and the route, to send from a pacer.
    pub fn socket(&self) -> &UdpSocket {
        &self.endpoint.socket
    }

    /// Queues a copy of `data` for the [`route`](Self::route), as [`UdpSocket::send`] does.
    pub fn send(&mut self, data: &[u8]) -> bool {
        self.note_send();
        self.socket().send(data, self.route())
    }

    /// Like [`send`](Self::send), but queues the `Bytes` without copying.
    pub fn send_bytes(&mut self, data: Bytes) -> bool {
        self.note_send();
        self.socket().send_bytes(data, self.route())
    }

    fn note_send(&self) {
        if let Some(current) = self.current {
            current.note_send();
        }
    }
}

impl fmt::Debug for Peer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peer").field("route", &self.route()).finish_non_exhaustive()
    }
}
