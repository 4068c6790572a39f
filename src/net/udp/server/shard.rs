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
use super::endpoint::Endpoint;
use super::id::{PeerId, ServerId};
use super::key::SessionKey;
use super::peer::Peer;
use super::peer_state::PeerState;
use super::session::UdpSession;
use crate::Context;
use crate::event_loop::layer::LayerState;
use crate::net::CloseReason;
use crate::net::sessions::{Busy, Called, SessionCell, Shutdown, Table};
use crate::net::udp::datagram::Datagram;

/// Which of the server's datagrams a shard's socket receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SocketRole {
    /// The system gives each loop's socket a share of the peers, whose sessions stay on that loop.
    ReceivesShare,
    /// The system cannot share a port. This socket gets every peer, and spreads the sessions over the loops.
    ReceivesAll,
    /// Another loop's socket receives all.
    SendsOnly,
}

pub(super) struct Shard {
    pub(super) server: ServerId,
    pub(super) endpoint: Endpoint,
    pub(super) role: SocketRole,
    /// The name of the sessions' type, for diagnostics.
    session_name: &'static str,
    make_session: RefCell<Box<dyn FnMut() -> Box<dyn UdpSession>>>,
    /// The sessions, by the keys that they started with.
    entries: Table<SessionKey, Entry>,
    /// Whether the shard is closing its sessions, and so opens no more.
    is_stopping: Cell<bool>,
    /// Makes a shutdown wait before it closes sessions on any loop. It is held while this shard may still
    /// forward a datagram to another, and the work that its sessions have started holds clones.
    pub(super) receiving: RefCell<Option<Busy>>,
    /// Keeps the server from being done. This is the last field, so that all else is dropped first.
    busy: Busy,
}

/// One session, and the server's state for it.
pub(super) struct Entry {
    pub(super) state: PeerState,
    session: SessionCell<dyn UdpSession>,
}

/// The shards of all the servers on one loop.
struct Shards {
    by_server: RefCell<BTreeMap<ServerId, Rc<Shard>>>,
}

impl LayerState for Shards {
    fn new(_: &mut Context, _: &Weak<Self>) -> Self {
        Shards { by_server: RefCell::default() }
    }

    fn on_shutdown(self: Rc<Self>, cx: &mut Context) {
        let shards: Vec<_> = self.by_server.borrow().values().cloned().collect();
        for shard in shards {
            shard.begin_stop(cx).run_to_end(cx);
        }
    }
}

impl Shard {
    pub(super) fn new<S: UdpSession>(
        server: ServerId,
        endpoint: Endpoint,
        role: SocketRole,
        mut make_session: impl FnMut() -> S + 'static,
        receiving: Busy,
        busy: Busy,
    ) -> Rc<Shard> {
        Rc::new(Shard {
            server,
            endpoint,
            role,
            session_name: type_name::<S>(),
            make_session: RefCell::new(Box::new(move || Box::new(make_session()))),
            entries: Table::default(),
            is_stopping: Cell::new(false),
            receiving: RefCell::new(Some(receiving)),
            busy,
        })
    }

    /// Puts the shard in its loop's table, which keeps it until it has stopped.
    pub(super) fn register(self: &Rc<Self>, cx: &mut Context) {
        cx.layer::<Shards>().by_server.borrow_mut().insert(self.server, Rc::clone(self));
    }

    /// The server's shard on this loop, unless it has none or that has stopped.
    pub(super) fn find(cx: &Context, server: ServerId) -> Option<Rc<Shard>> {
        cx.existing_layer::<Shards>()?.by_server.borrow().get(&server).cloned()
    }

    /// A session and its shard, unless the session has closed or is on another loop.
    #[inline]
    pub(super) fn find_session(cx: &Context, id: PeerId) -> Option<(Rc<Shard>, Rc<Entry>)> {
        let shard = Shard::find(cx, id.server)?;
        let entry = shard.entry(id.key).filter(|entry| entry.state.id == id)?;
        Some((shard, entry))
    }

    /// The session that started with `first_key`.
    #[inline]
    pub(super) fn entry(&self, first_key: SessionKey) -> Option<Rc<Entry>> {
        self.entries.get(first_key)
    }

    /// Makes a session for the peer that sent `first`, and calls its `on_open`. Returns `None` if the
    /// shard is stopping, or if the user's `make_session` panics.
    pub(super) fn open(
        &self,
        cx: &mut Context,
        key: SessionKey,
        first: Datagram<'_>,
    ) -> Option<Rc<Entry>> {
        debug_assert!(self.entry(key).is_none(), "a session would be replaced without `on_close`");
        if self.is_stopping.get() {
            return None;
        }
        let session = cx.contain(|_| self.make_session.borrow_mut()())?;
        let entry = Rc::new(Entry {
            state: PeerState::new(PeerId::next(self.server, key), first, cx.now()),
            session: SessionCell::new(session),
        });
        self.entries.insert(key, Rc::clone(&entry));
        self.endpoint.index_address(&entry.state);
        self.call(cx, &entry, None, |session, peer| session.on_open(peer));
        Some(entry)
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
        let peer = &entry.state;
        let removed = self.entries.remove(peer.id.key);
        debug_assert!(removed.is_some_and(|it| it.state.id == peer.id), "a session closed twice");
        self.endpoint.unindex_address(peer);
        if let Some(timeout) = peer.idle_timeout.take() {
            cx.cancel_timeout(timeout);
        }
        // Only a shard that is stopping closes a session which has no reason yet.
        let reason = peer.close_reason.take().unwrap_or(CloseReason::Shutdown);
        self.endpoint.directory.counters.note_close(&reason);
        let called = entry.session.call(
            cx,
            || self.session_name,
            |session, cx| session.on_close(cx, reason),
        );
        debug_assert!(
            !matches!(called, Called::Running),
            "a running session missed its `on_close`"
        );
        // Only now may another loop start a session with these keys.
        self.endpoint.free_all_keys(cx, peer);
    }

    /// Stops the server's shard on this loop: it receives no more, and closes its sessions in steps.
    pub(super) fn stop(cx: &mut Context, server: ServerId) {
        if let Some(shard) = Shard::find(cx, server)
            && !shard.is_stopping.get()
        {
            shard.begin_stop(cx).start(cx);
        }
    }

    /// Stops receiving, and returns the rest of the work of stopping.
    fn begin_stop(self: Rc<Self>, cx: &mut Context) -> CloseAll {
        self.is_stopping.set(true);
        self.receiving.take();
        self.endpoint.socket.stop_receiving(cx);
        CloseAll { shard: self }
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

/// Closes every session of a shard that is stopping, and then takes the shard off its loop.
struct CloseAll {
    shard: Rc<Shard>,
}

impl Shutdown for CloseAll {
    type Key = SessionKey;
    type Entry = Entry;

    fn table(&self) -> &Table<SessionKey, Entry> {
        &self.shard.entries
    }

    /// Without this, what many sessions send from `on_shutdown` could overflow the send queue.
    fn make_room(&self, cx: &mut Context) -> bool {
        self.shard.endpoint.socket.flush_full_batch(cx)
    }

    fn visit(&self, cx: &mut Context, entry: Rc<Entry>) {
        if !entry.state.is_closing() {
            self.shard.call(cx, &entry, None, |session, peer| session.on_shutdown(peer));
        }
        self.shard.finish_close(cx, &entry);
    }

    fn end(&self, cx: &mut Context) {
        debug_assert!(
            self.shard.entries.is_empty(),
            "a session would be dropped without `on_close`"
        );
        cx.layer::<Shards>().by_server.borrow_mut().remove(&self.shard.server);
        let Endpoint { socket, directory, .. } = &self.shard.endpoint;
        directory.save_overflow_count(socket.platform_socket());
        socket.hold_until_flushed(cx, self.shard.busy.clone());
    }
}
