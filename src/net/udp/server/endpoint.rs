//! The part of a shard that a session may use through its `Peer`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use super::directory::Directory;
use super::key::SessionKey;
use super::peer_state::PeerState;
use crate::Context;
use crate::event_loop::layer::Requester;
use crate::net::udp::datagram::Route;
use crate::net::udp::socket::UdpSocket;

/// The most keys that a session can add to the one that it started with.
const MAX_ADDED_KEYS: usize = 16;

/// A server's socket on one loop, and the indexes of that loop's sessions.
///
/// The shard keeps each session under its *first key*, the one that it started with. The indexes lead to
/// that from a key that was added, or from an address.
pub(super) struct Endpoint {
    pub(super) socket: UdpSocket,
    pub(super) directory: Arc<Directory>,
    /// Makes the server's shutdown wait for the work that a session starts.
    pub(super) requester: Requester,
    by_added_key: RefCell<BTreeMap<SessionKey, SessionKey>>,
    /// By the address of the standing route, and then the session's serial. It leaves out a session
    /// whose first key is that address, since that one can be found directly.
    by_address: RefCell<BTreeMap<(SocketAddr, u64), SessionKey>>,
}

impl Endpoint {
    pub(super) fn new(
        socket: UdpSocket,
        directory: Arc<Directory>,
        requester: Requester,
    ) -> Endpoint {
        Endpoint {
            socket,
            directory,
            requester,
            by_added_key: RefCell::default(),
            by_address: RefCell::default(),
        }
    }

    /// The first key of the session on this loop that has added `key`.
    #[inline]
    pub(super) fn first_key_for(&self, key: SessionKey) -> Option<SessionKey> {
        self.by_added_key.borrow().get(&key).copied()
    }

    /// Gives a session another key. Returns `false` if the key is taken, or the session has too many.
    pub(super) fn add_key(&self, cx: &Context, peer: &PeerState, key: SessionKey) -> bool {
        let mut added_keys = peer.added_keys.borrow_mut();
        if key == peer.id.key || added_keys.contains(&key) {
            return true;
        }
        if added_keys.len() >= MAX_ADDED_KEYS || !self.directory.add_key(key, cx.handle()) {
            return false;
        }
        let owner = self.by_added_key.borrow_mut().insert(key, peer.id.key);
        debug_assert!(owner.is_none(), "the directory gave one key to two sessions");
        added_keys.push(key);
        true
    }

    /// Returns `false` if the session had not added `key`.
    pub(super) fn remove_key(&self, peer: &PeerState, key: SessionKey) -> bool {
        let mut added_keys = peer.added_keys.borrow_mut();
        let Some(index) = added_keys.iter().position(|&added| added == key) else { return false };
        added_keys.remove(index);
        self.free_added_key(key);
        true
    }

    /// Frees all the keys of a session that has closed, for any loop to use.
    pub(super) fn free_all_keys(&self, cx: &Context, peer: &PeerState) {
        for key in peer.added_keys.take() {
            self.free_added_key(key);
        }
        self.directory.remove_session(peer.id.key, &cx.handle());
    }

    fn free_added_key(&self, key: SessionKey) {
        let owner = self.by_added_key.borrow_mut().remove(&key);
        debug_assert!(owner.is_some(), "a session's added key was not in the index");
        self.directory.remove_key(key);
    }

    pub(super) fn set_standing_route(&self, peer: &PeerState, route: Route) {
        let old_address = peer.standing_route.replace(route).peer;
        if old_address != route.peer {
            self.by_address.borrow_mut().remove(&(old_address, peer.id.serial));
            self.index_address(peer);
        }
    }

    pub(super) fn index_address(&self, peer: &PeerState) {
        let address = peer.address();
        if peer.id.key != address.into() {
            self.by_address.borrow_mut().insert((address, peer.id.serial), peer.id.key);
        }
    }

    pub(super) fn unindex_address(&self, peer: &PeerState) {
        self.by_address.borrow_mut().remove(&(peer.address(), peer.id.serial));
    }

    /// The serial and first key of the next indexed session at `address`, from the serial `from` on.
    pub(super) fn next_at_address(
        &self,
        address: SocketAddr,
        from: u64,
    ) -> Option<(u64, SessionKey)> {
        let by_address = self.by_address.borrow();
        let (&(_, serial), &key) =
            by_address.range((address, from)..=(address, u64::MAX)).next()?;
        Some((serial, key))
    }
}
