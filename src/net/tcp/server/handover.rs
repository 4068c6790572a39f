//! A TCP server's part in a handover. All of this runs on the exchange's thread, and waits for the loops.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::rc::{self, Rc};
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;

use super::distribute::MakeSession;
use super::listener::{Listener, Ownership};
use super::{TcpServer, TcpServerBuilder};
use crate::event_loop::layer::LayerState;
use crate::net::open::SocketFile;
use crate::net::sessions::Done;
use crate::net::tcp::connection::Session;
use crate::net::tcp::connection::handover::{self, Fate, Party, Selection, Traveller};
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::limits::Limits;
use crate::net::transit::format::{self, MAX_BUFFERED, Number, Offer};
use crate::net::transit::{self, Restored, Wave, has_stopped};
use crate::platform::Socket;
use crate::sys::Process;
use crate::{Context, Handle, LoopGroup};

/// Where a builder leaves its server, once that is serving.
pub(in crate::net) type TcpSlot = Arc<OnceLock<EnrolledTcp>>;

type MakeLocalSession = dyn Fn(ConnectionId) -> Box<dyn Session>;

/// A server that takes part in handovers.
#[derive(Debug)]
pub(in crate::net) struct EnrolledTcp {
    pub(in crate::net) server: TcpServer,
    factory: Factory,
}

/// The way to a server's `make_session`, for as long as it listens.
#[derive(Clone, Debug)]
pub(super) enum Factory {
    Shared(Weak<MakeSession>),
    /// Its place in [`LocalFactories`], on the server's one loop.
    Local(usize),
}

#[derive(Default)]
struct LocalFactories(RefCell<Vec<rc::Weak<MakeLocalSession>>>);

/// The old process's server, with its listener lent to the new one. Dropping this has it accept again.
pub(in crate::net) struct TcpDeparture {
    server: TcpServer,
    listener: Arc<Listener>,
}

/// A batch of connections that is being offered. Dropping this puts them back to work.
pub(in crate::net) struct Outgoing<'a> {
    party: Party,
    limits: &'a Limits,
}

/// A batch of connections that has been offered, each with a session. Dropping this lets go of them.
pub(in crate::net) struct Incoming {
    parties: Vec<Party>,
}

impl TcpServerBuilder {
    /// Takes the listener of the old process's server.
    pub(in crate::net) fn inherit(listener: OwnedFd) -> TcpServerBuilder {
        TcpServerBuilder::of(Socket::adopt(listener))
    }

    pub(in crate::net) fn enrol(self, slot: TcpSlot) -> TcpServerBuilder {
        TcpServerBuilder { slot: Some(slot), ..self }
    }
}

impl Factory {
    pub(super) fn local(cx: &mut Context, make_session: &Rc<MakeLocalSession>) -> Factory {
        let factories = cx.layer::<LocalFactories>();
        let mut factories = factories.0.borrow_mut();
        factories.push(Rc::downgrade(make_session));
        Factory::Local(factories.len() - 1)
    }

    pub(super) fn enrol(self, slot: &TcpSlot, server: &TcpServer) {
        // A builder serves only once, so the slot is empty.
        _ = slot.set(EnrolledTcp { server: server.clone(), factory: self });
    }

    fn get(&self, cx: &mut Context) -> Option<Rc<MakeLocalSession>> {
        match self {
            Factory::Shared(factory) => {
                let factory = factory.upgrade()?;
                Some(Rc::new(move |id| factory(id)))
            }
            Factory::Local(index) => cx.layer::<LocalFactories>().0.borrow().get(*index)?.upgrade(),
        }
    }
}

impl LayerState for LocalFactories {
    fn new(_: &mut Context, _: &rc::Weak<LocalFactories>) -> LocalFactories {
        LocalFactories::default()
    }
}

impl TcpServer {
    pub(in crate::net) fn done(&self) -> &Done {
        &self.done
    }

    pub(in crate::net) fn loops(&self) -> &LoopGroup {
        &self.loops
    }

    /// Stops accepting, and leaves the connections alone.
    pub(in crate::net) fn close_listener(&self) {
        self.registry.stop_accepting();
    }
}

impl TcpDeparture {
    /// Returns `None` if the server has stopped accepting.
    pub(in crate::net) fn begin(server: &TcpServer) -> Option<(TcpDeparture, Offer)> {
        let listener = server.listener()?;
        let mut ownership = listener.ownership();
        let path = ownership.file.as_ref().map(|file| file.path().as_os_str().as_bytes());
        let offer = Offer::Tcp {
            connections: server.connections().try_into().unwrap_or(u32::MAX),
            file: path.map(Bytes::copy_from_slice),
            // Even if the handover fails, the other process may keep its copy.
            is_exclusive: ownership.sole_process.take().is_some(),
        };
        drop(ownership);
        Some((TcpDeparture { server: server.clone(), listener }, offer))
    }

    pub(in crate::net) fn listener(&self) -> io::Result<BorrowedFd<'_>> {
        Ok(self.listener.socket.system()?.as_fd())
    }

    pub(in crate::net) fn pause_accepting(&self) {
        self.listener.set_paused(true);
        self.server.registry.set_departing(true);
    }

    pub(in crate::net) fn take_samples(&self) -> Vec<Bytes> {
        let ask = |handle: &Handle| {
            let registry = Arc::clone(&self.server.registry);
            transit::ask(handle, |cx, answer| handover::take_samples(cx, registry, answer))
        };
        let asked: Vec<_> = self.loops().iter().map(ask).collect();
        asked.iter().flat_map(|answered| answered.recv().unwrap_or_default()).collect()
    }

    /// Takes the connections that can go off their loops, apart from those `refused`, and gives each batch to
    /// `send`. Returns whether any that were passed over are worth trying again.
    pub(in crate::net) fn freeze_all(
        &self,
        wave: Wave,
        refused: &BTreeSet<Number>,
        mut send: impl FnMut(Outgoing<'_>) -> io::Result<()>,
    ) -> io::Result<bool> {
        let refused = Arc::new(refused.clone());
        let mut has_busy = false;
        for handle in self.loops() {
            let mut after = None;
            loop {
                let registry = Arc::clone(&self.server.registry);
                let selection = Selection { registry, after, refused: Arc::clone(&refused), wave };
                let asked =
                    transit::ask(&handle, |cx, answer| handover::freeze(cx, selection, answer));
                let Ok(frozen) = asked.recv() else { break };
                has_busy |= frozen.has_busy;
                after = frozen.next_after;
                if !frozen.party.travellers.is_empty() {
                    send(Outgoing { party: frozen.party, limits: &self.listener.limits })?;
                }
                if after.is_none() {
                    break;
                }
            }
        }
        Ok(has_busy)
    }

    /// The new process has the listener, and its file.
    pub(in crate::net) fn complete(self) {
        self.listener.disown();
        self.server.close_listener();
    }

    /// The server's own loops, and any others that its connections have moved to.
    fn loops(&self) -> Vec<Handle> {
        let mut loops = self.server.loops.handles().to_vec();
        for handle in self.server.registry.loops() {
            if !loops.contains(&handle) {
                loops.push(handle);
            }
        }
        loops
    }
}

impl Drop for TcpDeparture {
    fn drop(&mut self) {
        self.server.registry.set_departing(false);
        if self.server.registry.is_accepting() {
            self.listener.set_paused(false);
        }
    }
}

impl Outgoing<'_> {
    pub(in crate::net) fn save(
        &self,
    ) -> io::Result<(Vec<format::Connection>, Vec<BorrowedFd<'_>>)> {
        let mut descriptors = Vec::new();
        for traveller in &self.party.travellers {
            descriptors.extend(traveller.descriptors()?);
        }
        let saved = self.party.travellers.iter().map(|traveller| traveller.save(self.limits));
        Ok((saved.collect(), descriptors))
    }

    pub(in crate::net) fn keep(&mut self, numbers: &[Number]) {
        self.party.send_back(|traveller| numbers.contains(&traveller.number));
    }

    /// Makes sure that the connections' states are final. Returns those that have been put back to work
    /// instead, and what the others' `Sender`s have sent meanwhile.
    pub(in crate::net) fn seal(&mut self) -> (Vec<Number>, Vec<(Number, Bytes)>) {
        let mut withdrawn = Vec::new();
        let mut late_output = Vec::new();
        let mut room = MAX_BUFFERED;
        for traveller in &self.party.travellers {
            match traveller.seal(room) {
                Some(data) if data.is_empty() => {}
                Some(data) => {
                    room -= data.len();
                    late_output.push((traveller.number, data));
                }
                None => withdrawn.push(traveller.number),
            }
        }
        self.keep(&withdrawn);
        (withdrawn, late_output)
    }

    /// The new process has the connections.
    pub(in crate::net) fn release(mut self) {
        self.party.fate = Fate::Release;
    }
}

impl EnrolledTcp {
    /// Fails if no session can be made from any of `states`.
    pub(in crate::net) fn try_samples(&self, states: Vec<Bytes>) -> io::Result<()> {
        let factory = self.factory.clone();
        let session_type = self.server.registry.session_type;
        let asked = transit::ask(self.server.loops.pick(), move |cx, answer| {
            if let Some(make) = factory.get(cx) {
                handover::try_samples(cx, states, session_type, move |id| make(id), answer);
            }
        });
        asked.recv().map_err(|_| has_stopped())?
    }

    /// Makes a connection and a session for each of `connections`, as far as the server's limits allow.
    pub(in crate::net) fn restore(
        &self,
        connections: Vec<format::Connection>,
        descriptors: Vec<OwnedFd>,
    ) -> io::Result<(Incoming, Restored)> {
        let TcpServer { registry, loops, .. } = &self.server;
        let limits = Arc::clone(&self.server.listener().ok_or_else(has_stopped)?.limits);
        let mut descriptors = descriptors.into_iter();
        let mut restored = Restored::default();
        let mut by_loop = BTreeMap::<usize, Vec<Traveller>>::new();
        for saved in connections {
            let number = saved.number;
            let limits = Arc::clone(&limits);
            match Traveller::restore(saved, &mut descriptors, limits, |peer| registry.admit(peer))?
            {
                Some(traveller) => {
                    let picked = loops.pick();
                    let index = loops.handles().iter().position(|handle| handle == picked);
                    by_loop.entry(index.unwrap_or(0)).or_default().push(traveller);
                }
                None => restored.refused.push(number),
            }
        }

        let restore = |(index, travellers): (usize, Vec<Traveller>)| {
            let factory = self.factory.clone();
            transit::ask(&loops.handles()[index], move |cx, answer| {
                if let Some(make_session) = factory.get(cx) {
                    handover::restore_sessions(cx, travellers, move |id| make_session(id), answer);
                }
            })
        };
        let mut incoming = Incoming { parties: Vec::new() };
        for answered in by_loop.into_iter().map(restore).collect::<Vec<_>>() {
            let (party, outcome) = answered.recv().map_err(|_| has_stopped())?;
            incoming.parties.push(party);
            restored.add(outcome);
        }
        Ok((incoming, restored))
    }

    /// Takes on what the old process said that it had to do when it closed the listener.
    pub(in crate::net) fn own_listener(&self, offer: &Offer) {
        if let Offer::Tcp { file, is_exclusive, .. } = offer
            && let Some(listener) = self.server.listener()
        {
            // A file that has gone needs no removing.
            let file = file.as_ref().and_then(|path| SocketFile::at(OsStr::from_bytes(path)).ok());
            let sole_process = is_exclusive.then(Process::current);
            *listener.ownership() = Ownership { file, sole_process };
        }
    }
}

impl Incoming {
    /// Applies what the old process has learnt since it sent the connections.
    pub(in crate::net) fn amend(
        &mut self,
        withdrawn: &[Number],
        late_output: Vec<(Number, Bytes)>,
    ) -> io::Result<()> {
        let late_output: BTreeMap<_, _> = late_output.into_iter().collect();
        let withdrawn: BTreeSet<_> = withdrawn.iter().collect();
        for party in &mut self.parties {
            party.send_back(|traveller| withdrawn.contains(&traveller.number));
            for traveller in &mut party.travellers {
                if let Some(bytes) = late_output.get(&traveller.number) {
                    traveller.restore_late_output(bytes)?;
                }
            }
        }
        Ok(())
    }

    /// The connections are this process's.
    pub(in crate::net) fn serve(mut self) {
        for party in &mut self.parties {
            party.fate = Fate::Take;
        }
    }
}
