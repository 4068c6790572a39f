//! What a UDP server's loops share: above all, which session has each key.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::id::{LoopIndex, PeerId, ServerId};
use super::key::SessionKey;
use super::mailbox::{Mailbox, PostOffice};
use super::overflows::OverflowCount;
use super::parcel::Parcel;
#[cfg(all(feature = "handover", unix))]
use super::relay::Relay;
use super::steering::Requests;
use crate::net::sessions::{Busy, VisitCursor};
use crate::net::udp::datagram::Datagram;
use crate::net::udp::socket::UdpSocket;
use crate::net::udp::stats::{Counters, UdpStats};
use crate::platform::Socket;
use crate::util::lock;
use crate::{Context, Handle, LoopGroup};

pub(super) struct Directory {
    pub(super) server: ServerId,
    pub(super) loops: LoopGroup,
    pub(super) office: Arc<PostOffice>,
    /// `None` unless several loops receive.
    pub(super) steering: Option<Requests>,
    pub(super) idle_timeout: Duration,
    pub(super) counters: Arc<Counters>,
    /// One for each socket that receives.
    overflows: Vec<OverflowCount>,
    pub(super) rules: SessionRules,
    #[cfg(all(feature = "handover", unix))]
    pub(super) relay: Relay,
    /// The end of the list of calls that `for_each_session` has asked for.
    visits: Mutex<VisitCursor<Visit>>,
    max_sessions: usize,
    owners: Mutex<Owners>,
    /// This grows only under the lock of `owners`. It is atomic so that a thread which polls it never
    /// makes a loop wait.
    session_count: AtomicUsize,
}

type Owners = BTreeMap<SessionKey, Arc<Mailbox>>;

/// A call for each session, on its loop.
pub(super) type Visit = dyn Fn(&mut Context, PeerId) + Send + Sync;

type KeyFn = dyn Fn(Datagram<'_>) -> Option<SessionKey> + Send + Sync;
type AdmitFn = dyn Fn(&UdpSocket, Datagram<'_>) -> bool + Send + Sync;
type PlaceFn = dyn Fn(Datagram<'_>) -> Option<Handle> + Send + Sync;

/// The user's callbacks that decide which session a datagram gets, if any.
#[derive(Default)]
pub(super) struct SessionRules {
    pub(super) key_by: Option<Box<KeyFn>>,
    pub(super) admit: Option<Box<AdmitFn>>,
    pub(super) place_by: Option<Box<PlaceFn>>,
}

/// The session that a key's datagrams go to.
pub(super) enum Owner {
    Existing(Arc<Mailbox>),
    /// The key has only just been given this mailbox, whose session is to open on that loop.
    New(Arc<Mailbox>, LoopIndex),
    /// The session has stayed with the process that this one replaced, and the datagram has gone there.
    #[cfg(all(feature = "handover", unix))]
    OldProcess,
}

impl fmt::Debug for SessionRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionRules").finish_non_exhaustive()
    }
}

impl Directory {
    pub(super) fn new(
        server: ServerId,
        office: PostOffice,
        steering: Option<Requests>,
        idle_timeout: Duration,
        max_sessions: usize,
        rules: SessionRules,
        overflows: Vec<OverflowCount>,
    ) -> Directory {
        Directory {
            server,
            loops: office.loops.clone(),
            counters: Arc::clone(&office.counters),
            office: Arc::new(office),
            steering,
            idle_timeout,
            overflows,
            rules,
            #[cfg(all(feature = "handover", unix))]
            relay: Relay::default(),
            visits: Mutex::default(),
            max_sessions,
            owners: Mutex::default(),
            session_count: AtomicUsize::new(0),
        }
    }

    pub(super) fn session_count(&self) -> usize {
        self.session_count.load(Acquire)
    }

    pub(super) fn stats(&self) -> UdpStats {
        let counts = self.overflows.iter().filter_map(OverflowCount::get);
        self.counters.snapshot(counts.reduce(|sum, count| sum + count))
    }

    /// Reads the overflow count of a socket that is about to close, so that the stats keep it.
    pub(super) fn save_overflow_count(&self, socket: &Socket) {
        if let Some(count) = self.overflows.iter().find(|count| count.is_of(socket)) {
            count.refresh();
        }
    }

    /// Call this when one of the server's sockets may close. The system then numbers the others afresh, and
    /// a new table would name the wrong ones.
    pub(super) fn end_steering(&self) {
        if let Some(steering) = &self.steering {
            steering.end();
        }
    }

    /// Owes `visit` to each session that is open now.
    pub(super) fn add_visit(&self, visit: Arc<Visit>) {
        let passed = lock(&self.visits).push(visit);
        drop(passed);
    }

    /// The cursor for a session that opens now.
    pub(super) fn later_visits(&self) -> VisitCursor<Visit> {
        lock(&self.visits).clone()
    }

    /// Copies a datagram that cannot be delivered now. Returns `None` if too many are waiting already.
    pub(super) fn parcel(
        &self,
        datagram: Datagram<'_>,
        received_by: LoopIndex,
        receiving: Option<Busy>,
    ) -> Option<Parcel> {
        let room = self.office.datagram_budget.reserve(datagram.data.len())?;
        Some(Parcel::new(datagram, received_by, room, receiving))
    }

    /// The sockets that receive, in order, as far as they are still open.
    #[cfg(all(feature = "handover", unix))]
    pub(super) fn sockets(&self) -> impl Iterator<Item = Arc<Socket>> {
        self.overflows.iter().filter_map(OverflowCount::socket)
    }

    pub(super) fn every_loop(&self) -> impl Iterator<Item = LoopIndex> + use<> {
        (0..self.loops.handles().len()).map(LoopIndex)
    }

    /// `None` for a loop that is not one of the server's.
    pub(super) fn index_of(&self, handle: &Handle) -> Option<LoopIndex> {
        self.loops.handles().iter().position(|other| other == handle).map(LoopIndex)
    }

    pub(super) fn handle_of(&self, index: LoopIndex) -> &Handle {
        &self.loops.handles()[index.0]
    }

    pub(super) fn owner_of(&self, key: SessionKey) -> Option<Arc<Mailbox>> {
        lock(&self.owners).get(&key).cloned()
    }

    /// Gives a key to a new session on `home`, unless it has an owner by now. Returns `None` if the server
    /// is at its limit of sessions.
    ///
    /// The new session counts from here on. So the caller must have it opened, or else call
    /// [`remove_session`](Self::remove_session).
    pub(super) fn add_session(&self, key: SessionKey, home: LoopIndex) -> Option<Owner> {
        let mut owners = lock(&self.owners);
        if let Some(owner) = owners.get(&key) {
            return Some(Owner::Existing(Arc::clone(owner)));
        }
        if self.is_full() {
            return None;
        }
        let mailbox = Mailbox::new(PeerId::next(self.server), &self.office);
        self.set_owner(&mut owners, key, &mailbox);
        self.session_count.fetch_add(1, Release);
        Some(Owner::New(mailbox, home))
    }

    /// Like `add_session`, for a session from another process, before this one has begun to receive.
    #[cfg(all(feature = "handover", unix))]
    pub(super) fn add_newcomer(
        &self,
        keys: impl Iterator<Item = SessionKey>,
    ) -> Option<Arc<Mailbox>> {
        let mut owners = lock(&self.owners);
        if self.is_full() {
            return None;
        }
        let mailbox = Mailbox::new(PeerId::next(self.server), &self.office);
        for key in keys {
            self.set_owner(&mut owners, key, &mailbox);
        }
        self.session_count.fetch_add(1, Release);
        Some(mailbox)
    }

    pub(super) fn is_full(&self) -> bool {
        self.session_count() >= self.max_sessions
    }

    /// Frees those of `keys` that are still the session's, and closes its mailbox.
    pub(super) fn remove_session(
        &self,
        cx: &mut Context,
        mailbox: &Arc<Mailbox>,
        keys: impl IntoIterator<Item = SessionKey>,
    ) {
        for key in keys {
            self.remove_key(key, mailbox);
        }
        self.session_count.fetch_sub(1, Release);
        // This comes last, so that whoever finds the mailbox closed will not be given it again.
        mailbox.close(cx);
    }

    /// Gives a session another key. Returns `false` if another session has it.
    pub(super) fn add_key(&self, key: SessionKey, mailbox: &Arc<Mailbox>) -> bool {
        let mut owners = lock(&self.owners);
        if let Some(owner) = owners.get(&key) {
            return owner.id == mailbox.id;
        }
        self.set_owner(&mut owners, key, mailbox);
        true
    }

    /// Gives a session another key, and tells any other session that had it.
    pub(super) fn take_key(&self, key: SessionKey, mailbox: &Arc<Mailbox>) {
        let former = self.set_owner(&mut lock(&self.owners), key, mailbox);
        if let Some(former) = former
            && former.id != mailbox.id
        {
            former.report_taken(key);
        }
    }

    /// Frees a key, unless another session has taken it.
    pub(super) fn remove_key(&self, key: SessionKey, mailbox: &Mailbox) {
        let mut owners = lock(&self.owners);
        if owners.get(&key).is_some_and(|owner| owner.id == mailbox.id) {
            owners.remove(&key);
            #[cfg(all(feature = "handover", unix))]
            self.relay.note_removed(key);
        }
    }

    /// Returns the key's former owner.
    fn set_owner(
        &self,
        owners: &mut Owners,
        key: SessionKey,
        mailbox: &Arc<Mailbox>,
    ) -> Option<Arc<Mailbox>> {
        #[cfg(all(feature = "handover", unix))]
        self.relay.note_added(key);
        owners.insert(key, Arc::clone(mailbox))
    }
}
