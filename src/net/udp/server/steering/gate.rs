//! Holding back the datagrams that steering has just turned to a socket, so that they overtake none in
//! another.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::sync::Arc;

use super::claims::Change;
use crate::collections::Deque;
use crate::net::sessions::Busy;
use crate::net::udp::server::id::LoopIndex;
use crate::sys::datagram::Fingerprint;

/// The gate of one socket, which holds datagrams of type `T`. It is closed during a round of steering.
///
/// While it holds any, its user must have a *wait* under way: call `begin_wait`, let the other sockets be
/// read, and call `release_next` until that returns `None`.
pub(in crate::net::udp::server) struct Gate<T> {
    /// Whether there is a `round`. This is all that most datagrams look at.
    is_closed: Cell<bool>,
    round: RefCell<Option<Round<T>>>,
}

/// A datagram's peer, by its place among the round's changes.
#[derive(Clone, Copy)]
pub(in crate::net::udp::server) struct Caught(usize);

struct Round<T> {
    changes: Arc<[Change]>,
    /// One for each change.
    peers: Vec<PeerProgress>,
    held: Deque<(Caught, T)>,
    /// How many of the held datagrams came before the current wait began. `None` if there is no wait.
    awaited: Option<usize>,
    /// Set once the gate has been told to open. It is dropped when the last datagram has been released.
    opening: Option<Busy>,
}

#[derive(Clone, Copy)]
struct PeerProgress {
    /// Whether another socket may still have datagrams from the peer that are earlier than this one's.
    may_overtake: bool,
    held: usize,
}

impl<T> Gate<T> {
    /// Starts to catch the peers that `changes` may turn to the socket of the loop `here`.
    pub(in crate::net::udp::server) fn close(&self, changes: Arc<[Change]>, here: LoopIndex) {
        let progress = |change: &Change| {
            let may_overtake = change.from != Some(here) && change.to.is_none_or(|to| to == here);
            PeerProgress { may_overtake, held: 0 }
        };
        let peers = changes.iter().map(progress).collect();
        let round = Round { changes, peers, held: Deque::default(), awaited: None, opening: None };
        let earlier = self.round.replace(Some(round));
        debug_assert!(earlier.is_none(), "a round began before the last had ended");
        self.is_closed.set(true);
    }

    /// Every socket has been read since the changes took effect. Drops `busy` once nothing is held.
    pub(in crate::net::udp::server) fn open(&self, busy: Busy) {
        if let Some(round) = &mut *self.round.borrow_mut() {
            round.opening = Some(busy);
            for peer in &mut round.peers {
                peer.may_overtake = false;
            }
        }
        self.end_round_if_over();
    }

    /// Whether a datagram from `source` must be held.
    #[inline]
    pub(in crate::net::udp::server) fn catches(&self, source: SocketAddr) -> Option<Caught> {
        if !self.is_closed.get() {
            return None;
        }
        let round = self.round.borrow();
        let round = round.as_ref()?;
        let source = Fingerprint::of(source);
        let index = round.changes.binary_search_by_key(&source, |change| change.peer).ok()?;
        let peer = round.peers[index];
        (peer.may_overtake || peer.held > 0).then_some(Caught(index))
    }

    pub(in crate::net::udp::server) fn hold(&self, caught: Caught, datagram: T) {
        if let Some(round) = &mut *self.round.borrow_mut() {
            round.peers[caught.0].held += 1;
            round.held.push_back((caught, datagram));
        }
    }

    /// Returns `false` if nothing is held, or a wait is under way already.
    pub(in crate::net::udp::server) fn begin_wait(&self) -> bool {
        match &mut *self.round.borrow_mut() {
            Some(round) if round.awaited.is_none() && !round.held.is_empty() => {
                round.awaited = Some(round.held.len());
                true
            }
            _ => false,
        }
    }

    /// Call this once the other sockets have been read. Returns the next datagram that can overtake
    /// nothing. If there is none, the wait is over.
    pub(in crate::net::udp::server) fn release_next(&self) -> Option<T> {
        let released = self.round.borrow_mut().as_mut()?.release_next();
        self.end_round_if_over();
        released
    }

    /// Drops what is held, and returns how many datagrams that was.
    pub(in crate::net::udp::server) fn clear(&self) -> usize {
        self.is_closed.set(false);
        self.round.take().map_or(0, |round| round.held.len())
    }

    fn end_round_if_over(&self) {
        let is_over = |round: &Round<T>| {
            round.opening.is_some() && round.awaited.is_none() && round.held.is_empty()
        };
        if self.round.borrow().as_ref().is_some_and(is_over) {
            self.clear();
        }
    }
}

impl<T> Round<T> {
    fn release_next(&mut self) -> Option<T> {
        let awaited = self.awaited.take()?;
        let &mut (Caught(index), _) = self.held.front_mut()?;
        let peer = &mut self.peers[index];
        if awaited == 0 && peer.may_overtake {
            return None;
        }
        // What goes for the peer's first datagram here goes for all its later ones.
        peer.may_overtake = false;
        peer.held -= 1;
        self.awaited = Some(awaited.saturating_sub(1));
        self.held.pop_front().map(|(_, datagram)| datagram)
    }
}

impl<T> Default for Gate<T> {
    fn default() -> Self {
        Gate { is_closed: Cell::new(false), round: RefCell::new(None) }
    }
}
