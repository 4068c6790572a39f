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
use std::time::Duration;

use super::directory::Directory;
use super::peer::Entry;
use super::{Datagram, Peer, PeerId, Route, UdpSession, UdpSocket};
use crate::net::CloseReason;
use crate::{Context, Handle, Precision};

/// Lets the expiries of many sessions share a wake-up.
const SLACK: Precision = Precision::Within(Duration::from_millis(2));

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

pub(super) struct Shard {
    id: ServerId,
    pub(super) socket: UdpSocket,
    intake: Intake,
    directory: Arc<Directory>,
    make_session: Box<dyn Fn() -> Box<dyn UdpSession>>,
    entries: RefCell<HashMap<SocketAddr, Rc<Entry>>>,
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

impl Shard {
    pub(super) fn start(
        cx: &mut Context,
        id: ServerId,
        socket: UdpSocket,
        intake: Intake,
        directory: Arc<Directory>,
        make_session: Box<dyn Fn() -> Box<dyn UdpSession>>,
    ) -> io::Result<()> {
        let shard = Rc::new(Shard {
            id,
            socket,
            intake,
            directory,
            make_session,
            entries: RefCell::default(),
        });
        cx.storage()
            .get_or_insert_with(Shards::default)
            .0
            .borrow_mut()
            .insert(id, Rc::clone(&shard));
        cx.on_shutdown(move |cx| Shard::stop(cx, id));
        if intake == Intake::Nothing {
            return Ok(());
        }
        shard.socket.clone().receive(cx, move |cx, _, datagram| shard.deliver(cx, datagram))
    }

    pub(super) fn stop(cx: &mut Context, id: ServerId) {
        let Some(shard) = Shard::find(cx, id) else { return };
        shard.socket.stop_receiving(cx);
        let entries: Vec<_> = shard.entries.borrow().values().cloned().collect();
        entries.iter().for_each(|entry| shard.finish(cx, entry));
        shard.directory.forget_loop(&cx.handle());
        cx.storage().get_or_insert_with(Shards::default).0.borrow_mut().remove(&id);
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
        let Some(session) = cx.contain(|_| (self.make_session)()) else {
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
    let (id, timeout, since) =
        (peer.id(), peer.shard.directory.idle_timeout, peer.entry.last_heard.get());
    let timer = peer.cx.timer().precision(SLACK).starting_at(since).after(timeout, move |cx| {
        id.with(cx, |peer| match peer.cx.now() - peer.entry.last_heard.get() >= timeout {
            true => peer.end(CloseReason::IdleTimeout),
            false => watch_for_silence(peer),
        });
    });
    peer.entry.timer.set(Some(timer));
}
