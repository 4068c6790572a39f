//! One loop's part of a UDP server.
//!
//! The system sends a peer's datagrams to one loop's socket, but may change its mind: when a loop
//! closes, or the peer reaches another local address. So a loop that does not know a peer asks the
//! directory, and forwards the datagram if the session is elsewhere.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::directory::Directory;
use super::peer::Entry;
use super::socket::Prepared;
use super::{Datagram, Peer, PeerId, Route, UdpSession, UdpSocket};
use crate::net::CloseReason;
use crate::net::done::Busy;
use crate::sys::datagram::MAX_MESSAGES;
use crate::{Context, Handle, Precision};

/// Lets the expiries of many sessions share a wake-up.
const SLACK: Precision = Precision::Within(Duration::from_millis(2));

/// An expiry that is this late has met a stall, during which the peer may have sent. It waits as
/// long again, for the socket to be read.
const STALL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ServerId(u64);

/// Which datagrams reach a shard's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Intake {
    /// The system gives it a share of the peers, whose sessions stay here.
    Share,
    /// It gets them all, and spreads the sessions over the loops.
    All,
    /// It only sends.
    Nothing,
}

/// A shard on its way to its loop.
pub(super) struct Plan {
    pub(super) id: ServerId,
    pub(super) socket: Prepared,
    pub(super) intake: Intake,
    pub(super) directory: Arc<Directory>,
    pub(super) busy: Busy,
}

/// The fields drop in order, so it is busy to the last.
pub(super) struct Shard {
    id: ServerId,
    pub(super) socket: UdpSocket,
    intake: Intake,
    directory: Arc<Directory>,
    make_session: RefCell<Box<dyn FnMut() -> Box<dyn UdpSession>>>,
    entries: RefCell<HashMap<SocketAddr, Rc<Entry>>>,
    busy: Busy,
}

#[derive(Default)]
struct Shards(RefCell<HashMap<ServerId, Rc<Shard>>>);

fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

impl ServerId {
    pub(super) fn next() -> ServerId {
        ServerId(next_serial())
    }
}

impl Shards {
    fn of(cx: &mut Context) -> Rc<Shards> {
        cx.storage().get().unwrap_or_else(|| {
            cx.on_shutdown(|cx| {
                let ids: Vec<_> = Shards::of(cx).0.borrow().keys().copied().collect();
                ids.into_iter().for_each(|id| Shard::stop(cx, id));
            });
            cx.storage().get_or_insert_with(Shards::default)
        })
    }
}

impl Plan {
    pub(super) fn start<S: UdpSession>(
        self,
        cx: &mut Context,
        mut make_session: impl FnMut() -> S + 'static,
    ) -> io::Result<()> {
        let Plan { id, socket, intake, directory, busy } = self;
        let counters = Arc::clone(&directory.counters);
        let socket = UdpSocket::attach(cx, socket, Arc::clone(&counters));
        let shard = Rc::new(Shard {
            id,
            socket: socket.clone(),
            intake,
            directory,
            make_session: RefCell::new(Box::new(move || Box::new(make_session()))),
            entries: RefCell::default(),
            busy,
        });
        Shards::of(cx).0.borrow_mut().insert(id, Rc::clone(&shard));
        if intake == Intake::Nothing {
            return Ok(());
        }
        socket.receive(cx, move |cx, _, datagram| shard.deliver(cx, datagram)).inspect_err(
            |error| {
                counters.note(error);
                Shard::stop(cx, id);
            },
        )
    }
}

impl Shard {
    pub(super) fn stop(cx: &mut Context, id: ServerId) {
        let Some(shard) = Shard::find(cx, id) else { return };
        shard.socket.stop_receiving(cx);
        let entries: Vec<_> = shard.entries.borrow().values().cloned().collect();
        for (index, entry) in entries.iter().enumerate() {
            let mut peer = Peer { cx, shard: &shard, entry };
            if !peer.is_ending() {
                peer.call(|session, peer| session.on_shutdown(peer));
            }
            shard.finish(cx, entry);
            // Or the goodbyes of many sessions could fill the queue.
            if index % MAX_MESSAGES == 0 {
                shard.socket.flush(cx);
            }
        }
        shard.directory.forget_loop(&cx.handle());
        Shards::of(cx).0.borrow_mut().remove(&id);
        shard.socket.hold_until_flushed(cx, shard.busy.clone());
    }

    pub(super) fn find(cx: &mut Context, id: ServerId) -> Option<Rc<Shard>> {
        cx.storage().get::<Shards>()?.0.borrow().get(&id).cloned()
    }

    pub(super) fn entry(&self, peer: SocketAddr) -> Option<Rc<Entry>> {
        self.entries.borrow().get(&peer).cloned()
    }

    /// Takes a session off the loop, and tells it. Not for use inside one of its methods.
    pub(super) fn finish(&self, cx: &mut Context, entry: &Entry) {
        self.entries.borrow_mut().remove(&entry.id.address);
        entry.timer.take().map(|timer| cx.cancel(timer));
        let reason = entry.ending.take().unwrap_or(CloseReason::Shutdown);
        cx.contain(|cx| entry.session.borrow_mut().on_close(cx, reason));
        // Only now may another loop start a session for this peer.
        self.directory.forget(entry.id.address);
    }

    fn deliver(&self, cx: &mut Context, datagram: Datagram<'_>) {
        let known = self.entry(datagram.route.peer).filter(|entry| {
            let is_ending = entry.ending.borrow().is_some();
            if is_ending {
                self.finish(cx, entry);
            }
            !is_ending
        });
        let Some(entry) = known.or_else(|| self.place(cx, datagram)) else { return };
        entry.route.set(datagram.route);
        entry.last_heard.set(cx.now());
        let mut peer = Peer { cx, shard: self, entry: &entry };
        if !peer.is_ending() {
            peer.call(|session, peer| session.on_datagram(peer, datagram.data));
        }
    }

    /// Opens a session if the peer belongs here. If not, the datagram is forwarded or refused.
    fn place(&self, cx: &mut Context, datagram: Datagram<'_>) -> Option<Rc<Entry>> {
        let choose = || {
            if self.intake == Intake::All {
                self.directory.loops.pick().clone()
            } else {
                cx.handle()
            }
        };
        let entry = match self.directory.home_of(datagram.route.peer, choose) {
            Some(home) if home == cx.handle() => self.open(cx, datagram.route),
            Some(home) if self.forward(&home, datagram) => return None,
            _ => None,
        };
        self.directory.counters.refused.add(entry.is_none().into());
        entry
    }

    fn forward(&self, home: &Handle, datagram: Datagram<'_>) -> bool {
        let (id, route, len) = (self.id, datagram.route, datagram.data.len());
        if !self.directory.begin_forward(len) {
            return false;
        }
        let (directory, data) = (Arc::clone(&self.directory), datagram.data.to_vec());
        let posted = home.post(move |cx| {
            directory.end_forward(len);
            match Shard::find(cx, id) {
                Some(shard) => shard.deliver(cx, Datagram { data: &data, route }),
                None => {
                    directory.counters.refused.add(1);
                    directory.forget_loop(&cx.handle());
                }
            }
        });
        posted.inspect_err(|_| self.directory.end_forward(len)).is_ok()
    }

    fn open(&self, cx: &mut Context, route: Route) -> Option<Rc<Entry>> {
        let Some(session) = cx.contain(|_| self.make_session.borrow_mut()()) else {
            self.directory.forget(route.peer);
            return None;
        };
        let entry = Rc::new(Entry {
            id: PeerId { server: self.id, address: route.peer, serial: next_serial() },
            route: Cell::new(route),
            last_heard: Cell::new(cx.now()),
            timer: Cell::new(None),
            ending: RefCell::new(None),
            session: RefCell::new(session),
        });
        self.entries.borrow_mut().insert(route.peer, Rc::clone(&entry));
        let mut peer = Peer { cx, shard: self, entry: &entry };
        peer.call(|session, peer| session.on_open(peer));
        watch_for_silence(&mut peer);
        Some(entry)
    }
}

/// A datagram only notes the time. The timer is left alone, and looks again when it fires.
fn watch_for_silence(peer: &mut Peer<'_>) {
    let (since, timeout) = (peer.entry.last_heard.get(), peer.shard.directory.idle_timeout);
    let Some(due) = since.checked_add(timeout) else { return };
    if_silent_until(peer, due, move |peer| match peer.cx.now() {
        now if now - due < STALL => peer.end(CloseReason::IdleTimeout),
        now => if_silent_until(peer, now + STALL, |peer| peer.end(CloseReason::IdleTimeout)),
    });
}

fn if_silent_until(peer: &mut Peer<'_>, when: Instant, then: impl FnOnce(&mut Peer<'_>) + 'static) {
    let (id, since) = (peer.id(), peer.entry.last_heard.get());
    let timer = peer.cx.timer().precision(SLACK).at(when, move |cx| {
        id.with(cx, |peer| match peer.entry.last_heard.get() == since {
            true => then(peer),
            false => watch_for_silence(peer),
        });
    });
    peer.entry.timer.set(Some(timer));
}
