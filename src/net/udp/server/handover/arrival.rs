//! The new process's side: making sessions from the old one's, and then starting to read.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::freezing::{self, Newcomer, Which};
use super::{ask, ask_all, holding};
use crate::collections::Deque;
use crate::net::transit::format::{self, KeyChange, Number, malformed};
use crate::net::transit::{Restored, has_stopped, time_before};
use crate::net::udp::datagram::{Datagram, Ecn, Route};
use crate::net::udp::server::directory::Directory;
use crate::net::udp::server::handle::UdpServer;
use crate::net::udp::server::id::LoopIndex;
use crate::net::udp::server::key::SessionKey;
use crate::net::udp::server::key_set::KeySet;
use crate::net::udp::server::parcel::Parcel;
use crate::net::udp::server::peer_state::{Movement, PeerState};
use crate::net::udp::server::relay::Relayed;
use crate::net::udp::server::shard::Shard;

/// A server that has the old process's sockets, and does not read them yet.
pub(in crate::net) struct UdpArrival {
    directory: Arc<Directory>,
    /// The sessions that are frozen here.
    numbers: BTreeSet<Number>,
    /// What the old process has read, for each loop.
    held: Vec<Deque<Parcel>>,
}

impl UdpServer {
    /// Fails if no session can be made from any of `states`.
    pub(in crate::net) fn try_samples(&self, states: Vec<bytes::Bytes>) -> io::Result<()> {
        let asked = ask(&self.directory, LoopIndex(0), |cx, shard, answer| {
            freezing::try_samples(cx, shard, states, answer)
        });
        asked.recv().map_err(|_| has_stopped())?
    }

    /// Has `send` given the datagrams of the old process's remaining sessions.
    pub(in crate::net) fn relay_to(&self, send: impl Fn(Relayed) + Send + 'static) {
        self.directory.relay.set_predecessor(Box::new(send));
    }

    pub(in crate::net) fn change_relayed_keys(&self, changes: &[KeyChange]) -> io::Result<()> {
        let relay = &self.directory.relay;
        for change in changes {
            match change {
                KeyChange::Added(key) => relay.add_predecessors_key(SessionKey::restore(key)?),
                KeyChange::Removed(key) => relay.remove_predecessors_key(SessionKey::restore(key)?),
            }
        }
        Ok(())
    }

    pub(in crate::net) fn stop_relaying(&self) {
        self.directory.relay.forget_predecessor();
    }
}

impl UdpArrival {
    pub(in crate::net) fn new(server: &UdpServer) -> UdpArrival {
        let directory = Arc::clone(&server.directory);
        let held = directory.every_loop().map(|_| Deque::default()).collect();
        UdpArrival { directory, numbers: BTreeSet::new(), held }
    }

    /// Makes a frozen session for each of `sessions`, as far as the server's limit allows.
    pub(in crate::net) fn restore(
        &mut self,
        sessions: Vec<format::Session>,
    ) -> io::Result<Restored> {
        // All are checked first, since a session that has been counted must reach its loop.
        let mut keys = Vec::new();
        for session in &sessions {
            if !self.numbers.insert(session.number) {
                return Err(malformed("a session has come twice"));
            }
            keys.push(restore_keys(session)?);
        }

        let mut restored = Restored::default();
        let mut by_loop: Vec<_> = self.directory.every_loop().map(|_| Vec::new()).collect();
        for (session, keys) in sessions.into_iter().zip(keys) {
            let home = self.loop_for(session.loop_index);
            let number = session.number;
            match self.newcomer(session, keys, home) {
                Some(newcomer) => by_loop[home.0].push(newcomer),
                None => restored.refused.push(number),
            }
        }
        let restore = |(index, newcomers): (LoopIndex, Vec<Newcomer>)| {
            ask(&self.directory, index, move |cx, shard, answer| {
                freezing::restore(cx, shard, newcomers, answer)
            })
        };
        let batches = self.directory.every_loop().zip(by_loop);
        let asked: Vec<_> = batches.filter(|(_, batch)| !batch.is_empty()).map(restore).collect();
        for answered in asked {
            restored.add(answered.recv().map_err(|_| has_stopped())?);
        }
        for number in &restored.refused {
            self.numbers.remove(number);
        }
        Ok(restored)
    }

    /// Closes sessions that stay with the old process after all.
    pub(in crate::net) fn withdraw(&mut self, numbers: Vec<Number>) {
        for number in &numbers {
            self.numbers.remove(number);
        }
        self.release(Which::These(numbers.into()));
    }

    pub(in crate::net) fn withdraw_all(&mut self) {
        self.numbers.clear();
        self.release(Which::All);
    }

    /// Keeps datagrams that one of the old process's loops has read.
    pub(in crate::net) fn hold(&mut self, loop_index: u32, datagrams: &[format::Datagram]) {
        let index = self.loop_for(loop_index);
        for datagram in datagrams {
            match self.directory.parcel(Datagram::restore(datagram), index, None) {
                Some(parcel) => self.held[index.0].push_back(parcel),
                None => self.directory.counters.refused.add(1),
            }
        }
    }

    /// Thaws the sessions, delivers the held datagrams, and reads the sockets from then on.
    pub(in crate::net) fn start(self) {
        ask_all(&self.directory, |cx, shard, done| {
            freezing::settle_each(cx, shard, Which::All, Shard::thaw_restored, done)
        });
        let held = self.directory.every_loop().zip(self.held).collect();
        holding::deliver_and_read(&self.directory, held);
    }

    fn release(&self, which: Which) {
        ask_all(&self.directory, move |cx, shard, done| {
            freezing::settle_each(cx, shard, which, Shard::release, done)
        });
    }

    /// Sessions that shared a loop in the old process share one here.
    fn loop_for(&self, old_index: u32) -> LoopIndex {
        LoopIndex(old_index as usize % self.held.len())
    }

    /// Counts a session, and gives it its keys. Returns `None` if the server is full.
    fn newcomer(&self, saved: format::Session, keys: KeySet, home: LoopIndex) -> Option<Newcomer> {
        let mailbox = self.directory.add_newcomer(keys.all())?;
        let heard = time_before(Instant::now(), saved.since_heard);
        let last = Datagram {
            data: &[],
            route: Route::restore(&saved.route),
            ecn: Ecn::from_traffic_class(saved.ecn),
            arrived: heard,
        };
        let visits = self.directory.later_visits();
        let peer = PeerState {
            movement: Movement::Leaving { then: None }.into(),
            ..PeerState::new(mailbox, keys, last, home, visits, heard)
        };
        Some(Newcomer { number: saved.number, peer, state: saved.state })
    }
}

fn restore_keys(session: &format::Session) -> io::Result<KeySet> {
    let first = SessionKey::restore(&session.first_key)?;
    let keys = KeySet::new(first);
    keys.remove(first);
    for key in &session.keys {
        let key = SessionKey::restore(key)?;
        if !keys.has_room_for(key) {
            return Err(malformed("a session has too many keys"));
        }
        keys.insert(key);
    }
    Ok(keys)
}
