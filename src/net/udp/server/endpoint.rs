//! The part of a shard that a session may use through its `Peer`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use super::directory::Directory;
use super::id::PeerId;
use super::peer_state::PeerState;
use crate::event_loop::layer::Requester;
use crate::net::udp::datagram::Route;
use crate::net::udp::socket::UdpSocket;

/// A server's socket on one loop, and the addresses that the loop's sessions send to.
pub(super) struct Endpoint {
    pub(super) socket: UdpSocket,
    pub(super) directory: Arc<Directory>,
    /// Makes the server's shutdown wait for the work that a session starts.
    pub(super) requester: Requester,
    /// The address of each session's standing route, and the session's serial.
    by_address: RefCell<BTreeSet<(SocketAddr, u64)>>,
}

impl Endpoint {
    pub(super) fn new(
        socket: UdpSocket,
        directory: Arc<Directory>,
        requester: Requester,
    ) -> Endpoint {
        Endpoint { socket, directory, requester, by_address: RefCell::default() }
    }

    pub(super) fn set_standing_route(&self, peer: &PeerState, route: Route) {
        let old_address = peer.standing_route.replace(route).peer;
        if old_address != route.peer {
            self.by_address.borrow_mut().remove(&(old_address, peer.id.serial));
            self.index_address(peer);
        }
    }

    pub(super) fn index_address(&self, peer: &PeerState) {
        self.by_address.borrow_mut().insert((peer.address(), peer.id.serial));
    }

    pub(super) fn unindex_address(&self, peer: &PeerState) {
        self.by_address.borrow_mut().remove(&(peer.address(), peer.id.serial));
    }

    /// The next session that sends to `address`, from the serial `from` on.
    pub(super) fn next_at_address(&self, address: SocketAddr, from: u64) -> Option<PeerId> {
        let by_address = self.by_address.borrow();
        let &(_, serial) = by_address.range((address, from)..=(address, u64::MAX)).next()?;
        Some(PeerId { server: self.directory.server, serial })
    }
}
