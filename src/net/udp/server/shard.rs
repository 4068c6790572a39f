//! One loop's part of a UDP server: keeping its sessions, calling them, and closing them.
//!
//! A session closes in two stages, because it may be running when it is told to. `begin_close` records
//! the reason, and from then on the session gets no events. `finish_close` runs later, outside any of its
//! methods, and calls `on_close`.

use std::any::type_name;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use super::current_datagram::CurrentDatagram;
use super::directory::Directory;
use super::endpoint::Endpoint;
use super::id::{LoopIndex, PeerId, ServerId};
use super::key::SessionKey;
use super::parcel::Parcel;
use super::peer::Peer;
use super::peer_state::PeerState;
use super::session::UdpSession;
use super::session_timers::SessionTimers;
use super::steering::{Claims, Gate};
use crate::Context;
use crate::event_loop::layer::LayerState;
use crate::net::CloseReason;
use crate::net::sessions::{Busy, Called, SessionCell, Table};
use crate::net::udp::datagram::Datagram;
use crate::net::udp::socket::UdpSocket;

/// Which of the server's datagrams a shard's socket receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SocketRole {
    /// The system gives each loop's socket a share of the peers, whose sessions start on that loop.
    ReceivesShare,
    /// Some loops have no socket that receives, as where the system cannot share a port. This one spreads the sessions over the loops.
    ReceivesAll,
    /// Other loops' sockets receive all.
    SendsOnly,
}

type MakeSession = dyn FnMut(PeerId) -> Box<dyn UdpSession>;

pub(super) struct Shard {
    pub(super) server: ServerId,
    pub(super) index: LoopIndex,
    pub(super) endpoint: Endpoint,
    pub(super) role: SocketRole,
    /// Sockets that this loop only reads, because the server has been given more of them than it has loops.
    pub(super) extra_sockets: Vec<UdpSocket>,
    /// The name of the sessions' type, for diagnostics.
    session_name: &'static str,
    make_session: RefCell<Box<MakeSession>>,
    pub(super) entries: Table<PeerId, Entry>,
    /// What the directory has said about the keys of this loop's sessions, so that most datagrams need no
    /// lock. It may be out of date for a session whose mailbox is not clear.
    pub(super) key_cache: Table<SessionKey, Entry>,
    pub(super) gate: Gate<(SessionKey, Parcel)>,
    /// Only the first loop's are used.
    pub(super) claims: RefCell<Claims>,
    /// Sessions that are on their way to another process, or from one.
    #[cfg(all(feature = "handover", unix))]
    pub(super) frozen: RefCell<BTreeMap<crate::net::transit::format::Number, Entry>>,
    /// What has been read since a handover began.
    #[cfg(all(feature = "handover", unix))]
    pub(super) held: RefCell<crate::collections::Deque<Parcel>>,
    /// Whether the shard is closing its sessions, and so takes no more.
    pub(super) is_stopping: Cell<bool>,
    /// Makes a shutdown wait before it closes sessions on any loop. It is held while this shard may still
    /// receive. Clones are held by the work that its sessions have started, and by whatever is between loops.
    pub(super) receiving: RefCell<Option<Busy>>,
    /// Keeps the server from being done. This is the last field, so that all else is dropped first.
    pub(super) busy: Busy,
}

/// One session, and the server's state for it.
pub(super) struct Entry {
    pub(super) state: PeerState,
    pub(super) session: SessionCell<dyn UdpSession>,
    pub(super) timers: SessionTimers,
}

/// The shards of all the servers on one loop.
struct Shards {
    by_server: RefCell<BTreeMap<ServerId, Rc<Shard>>>,
}

impl LayerState for Shards {
    fn new(_: &mut Context, _: &Weak<Self>) -> Self {
        Shards { by_server: RefCell::default() }
    }
}

impl Shard {
    pub(super) fn new<S: UdpSession>(
        index: LoopIndex,
        endpoint: Endpoint,
        role: SocketRole,
        extra_sockets: Vec<UdpSocket>,
        mut make_session: impl FnMut(PeerId) -> S + 'static,
        receiving: Busy,
        busy: Busy,
    ) -> Rc<Shard> {
        Rc::new(Shard {
            server: endpoint.directory.server,
            index,
            endpoint,
            role,
            extra_sockets,
            session_name: type_name::<S>(),
            make_session: RefCell::new(Box::new(move |id| Box::new(make_session(id)))),
            entries: Table::default(),
            key_cache: Table::default(),
            gate: Gate::default(),
            claims: RefCell::default(),
            #[cfg(all(feature = "handover", unix))]
            frozen: RefCell::default(),
            #[cfg(all(feature = "handover", unix))]
            held: RefCell::default(),
            is_stopping: Cell::new(false),
            receiving: RefCell::new(Some(receiving)),
            busy,
        })
    }

    /// Puts the shard in its loop's table, which keeps it until it has stopped.
    pub(super) fn register(self: &Rc<Self>, cx: &mut Context) {
        cx.layer::<Shards>().by_server.borrow_mut().insert(self.server, Rc::clone(self));
    }

    pub(super) fn unregister(&self, cx: &mut Context) {
        cx.layer::<Shards>().by_server.borrow_mut().remove(&self.server);
    }

    /// The shards of every server on this loop.
    pub(super) fn all(cx: &mut Context) -> Vec<Rc<Shard>> {
        cx.layer::<Shards>().by_server.borrow().values().cloned().collect()
    }

    /// The server's shard on this loop, unless it has none or that has stopped.
    pub(super) fn find(cx: &Context, server: ServerId) -> Option<Rc<Shard>> {
        cx.existing_layer::<Shards>()?.by_server.borrow().get(&server).cloned()
    }

    /// A session and its shard, unless the session has closed or is on another loop.
    #[inline]
    pub(super) fn find_session(cx: &Context, id: PeerId) -> Option<(Rc<Shard>, Rc<Entry>)> {
        let shard = Shard::find(cx, id.server)?;
        let entry = shard.entries.get(id)?;
        Some((shard, entry))
    }

    /// Copies a datagram that cannot be delivered now. Returns `None` if too many are waiting already.
    pub(super) fn parcel(&self, datagram: Datagram<'_>, received_by: LoopIndex) -> Option<Parcel> {
        self.endpoint.directory.parcel(datagram, received_by, self.receiving.borrow().clone())
    }

    pub(super) fn receiving_sockets(&self) -> impl Iterator<Item = &UdpSocket> {
        let own = (self.role != SocketRole::SendsOnly).then_some(&self.endpoint.socket);
        own.into_iter().chain(&self.extra_sockets)
    }

    /// Runs `f` once the datagrams that are in this loop's sockets now have been dispatched, which may be
    /// inline. If receiving stops for good first, `f` may never run.
    pub(super) fn after_all_input(&self, cx: &mut Context, f: impl FnOnce(&mut Context) + 'static) {
        let mut then: Box<dyn FnOnce(&mut Context)> = Box::new(f);
        for socket in self.receiving_sockets() {
            let socket = socket.clone();
            then = Box::new(move |cx| socket.after_all_input(cx, then));
        }
        then(cx);
    }

    pub(super) fn count_refused(&self) {
        self.endpoint.directory.counters.refused.add(1);
    }

    /// Returns `None` if the shard is stopping, or if the user's `make_session` panics.
    pub(super) fn make_session(&self, cx: &mut Context, id: PeerId) -> Option<Box<dyn UdpSession>> {
        if self.is_stopping.get() {
            return None;
        }
        cx.contain(|_| self.make_session.borrow_mut()(id))
    }

    /// Puts a session on this loop: a new one, or one that has moved here.
    pub(super) fn insert(&self, entry: Entry) -> Rc<Entry> {
        let entry = Rc::new(entry);
        self.entries.insert(entry.state.id, Rc::clone(&entry));
        self.endpoint.index_address(&entry.state);
        entry
    }

    /// Takes a session off this loop, with all that the loop keeps for it.
    pub(super) fn remove(&self, cx: &mut Context, entry: &Entry) {
        let peer = &entry.state;
        let removed = self.entries.remove(peer.id);
        debug_assert!(removed.is_some(), "a session was taken off its loop twice");
        for key in peer.keys.all() {
            self.key_cache.remove(key);
        }
        self.endpoint.unindex_address(peer);
        entry.timers.disarm(cx);
        if let Some(timeout) = peer.idle_timeout.take() {
            cx.cancel_timeout(timeout);
        }
    }

    /// Lends a session and its peer to `f`. `current` is the datagram that it is to handle, if any.
    ///
    /// Returns `None` if the session is running already, or if `f` panics, which closes the session.
    #[inline]
    pub(super) fn call<R>(
        &self,
        cx: &mut Context,
        entry: &Entry,
        current: Option<&CurrentDatagram>,
        f: impl FnOnce(&mut dyn UdpSession, &mut Peer<'_>) -> R,
    ) -> Option<R> {
        let called = cx.requester_scope(|cx| {
            let lend = |session: &mut (dyn UdpSession + 'static), cx: &mut Context| {
                f(session, &mut Peer { cx, endpoint: &self.endpoint, state: &entry.state, current })
            };
            entry.session.call(cx, || self.session_name, lend)
        });
        match called {
            Called::Returned(result) => Some(result),
            Called::Panicked => {
                begin_close(cx, &entry.state, CloseReason::Panicked);
                None
            }
            Called::Running => None,
        }
    }

    /// Takes a session off the loop, and calls its `on_close`. The session must not be running.
    pub(super) fn finish_close(&self, cx: &mut Context, entry: &Entry) {
        self.remove(cx, entry);
        entry.end(cx, &self.endpoint.directory, self.session_name);
    }

    /// Calls `on_close` for a session that has been taken out of `frozen`.
    #[cfg(all(feature = "handover", unix))]
    pub(super) fn end_frozen(&self, cx: &mut Context, entry: Entry) {
        entry.end(cx, &self.endpoint.directory, self.session_name);
        cx.contain(|_| drop(entry));
    }
}

impl Entry {
    pub(super) fn new(state: PeerState, session: Box<dyn UdpSession>) -> Entry {
        Entry { state, session: SessionCell::new(session), timers: SessionTimers::default() }
    }

    /// Calls `on_close` for a session that is on no loop, and frees what it has of the server's.
    pub(super) fn end(&self, cx: &mut Context, directory: &Directory, name: &'static str) {
        let peer = &self.state;
        peer.mailbox.refuse_requests();
        // Only a shard that is stopping closes a session which has no reason yet.
        let reason = peer.close_reason.take().unwrap_or(CloseReason::Shutdown);
        directory.counters.note_close(&reason);
        let called = self.session.call(cx, || name, |session, cx| session.on_close(cx, reason));
        debug_assert!(
            !matches!(called, Called::Running),
            "a running session missed its `on_close`"
        );
        self.timers.clear(cx);
        if let Some(steering) = &directory.steering {
            steering.release(peer.id, &peer.claim);
        }
        // Only now may another loop start a session with these keys.
        directory.remove_session(cx, &peer.mailbox, peer.keys.all());
    }
}

impl Peer<'_> {
    /// Ends the session. The peer's next datagram starts a new one.
    pub fn close(&mut self) {
        begin_close(self.cx, self.state, CloseReason::Closed);
    }
}

/// Has a session closed soon. The first reason stands, unless the session then panics.
pub(super) fn begin_close(cx: &mut Context, peer: &PeerState, reason: CloseReason) {
    if peer.is_closing() && !matches!(reason, CloseReason::Panicked) {
        return;
    }
    peer.close_reason.replace(Some(reason));
    let id = peer.id;
    cx.defer(move |cx| {
        // The peer's next datagram, or a shutdown, may have finished the close already.
        if let Some((shard, entry)) = Shard::find_session(cx, id) {
            shard.finish_close(cx, &entry);
        }
    });
}
