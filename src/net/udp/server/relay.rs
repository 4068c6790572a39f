//! A server's ties to the processes before and after it, for sessions that could not be handed over.
//!
//! Only the newest process reads the sockets. It *relays* the datagrams of such a session to its predecessor,
//! which keeps it told of those sessions' keys. That one may relay them further.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Mutex;

use super::key::SessionKey;
use super::parcel::{Budget, Room};
use crate::net::transit::format::{self, KeyChange};
use crate::net::udp::datagram::Datagram;
use crate::util::lock;

/// A datagram on its way to the predecessor.
pub(in crate::net) struct Relayed {
    pub(in crate::net) key: format::Key,
    pub(in crate::net) datagram: format::Datagram,
    _room: Room,
}

/// What became of a datagram for which this process has no session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stray {
    Relayed,
    Refused,
    /// It may start a session here.
    Free,
}

#[derive(Default)]
pub(super) struct Relay {
    state: Mutex<State>,
    budget: Budget,
}

#[derive(Default)]
struct State {
    /// The keys of the predecessor's sessions.
    keys: BTreeSet<SessionKey>,
    to_predecessor: Option<Box<dyn Fn(Relayed) + Send>>,
    to_successor: Option<Box<dyn Fn(KeyChange) + Send>>,
    /// The successor reads the sockets, and starts the new sessions.
    is_replaced: bool,
}

impl Relay {
    pub(super) fn handle_stray(&self, key: SessionKey, datagram: Datagram<'_>) -> Stray {
        let state = lock(&self.state);
        match &state.to_predecessor {
            Some(send) if state.keys.contains(&key) => {
                let Some(_room) = self.budget.reserve(datagram.data.len()) else {
                    return Stray::Refused;
                };
                send(Relayed { key: key.save(), datagram: datagram.save(), _room });
                Stray::Relayed
            }
            _ if state.is_replaced => Stray::Refused,
            _ => Stray::Free,
        }
    }

    /// A session of this process, or of one before it, has this key now.
    pub(super) fn note_added(&self, key: SessionKey) {
        if let Some(send) = &lock(&self.state).to_successor {
            send(KeyChange::Added(key.save()));
        }
    }

    pub(super) fn note_removed(&self, key: SessionKey) {
        if let Some(send) = &lock(&self.state).to_successor {
            send(KeyChange::Removed(key.save()));
        }
    }

    pub(super) fn set_successor(&self, send: Option<Box<dyn Fn(KeyChange) + Send>>) {
        lock(&self.state).to_successor = send;
    }

    pub(super) fn note_replaced(&self) {
        lock(&self.state).is_replaced = true;
    }

    pub(super) fn set_predecessor(&self, send: Box<dyn Fn(Relayed) + Send>) {
        lock(&self.state).to_predecessor = Some(send);
    }

    pub(super) fn add_predecessors_key(&self, key: SessionKey) {
        lock(&self.state).keys.insert(key);
        self.note_added(key);
    }

    pub(super) fn remove_predecessors_key(&self, key: SessionKey) {
        if lock(&self.state).keys.remove(&key) {
            self.note_removed(key);
        }
    }

    /// This takes the lock once for each key, so that no loop waits for it long.
    pub(super) fn predecessors_keys(&self) -> impl Iterator<Item = SessionKey> {
        let next = |after| lock(&self.state).keys.range((after, Unbounded)).next().copied();
        std::iter::successors(next(Unbounded), move |&key| next(Excluded(key)))
    }

    /// The predecessor has gone.
    pub(super) fn forget_predecessor(&self) {
        lock(&self.state).to_predecessor = None;
        for key in self.predecessors_keys() {
            self.remove_predecessors_key(key);
        }
    }
}
