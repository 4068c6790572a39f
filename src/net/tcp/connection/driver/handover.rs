//! Moving connections to another process, or from one.
//!
//! It is a move whose far end is not known at first. The connection leaves its loop as a [`Detached`], and
//! goes to the thread that runs the exchange. Its session waits on the loop, *parked*, until the two
//! processes have settled which of them is to serve it. Then the connection is attached in one, and
//! released in the other.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Instant;

use bytes::Bytes;

use super::lifecycle::{self, Detached};
use super::table::Connections;
use super::{ByteCounts, Driver, Mailbox};
use crate::event_loop::layer::LayerState;
use crate::net::tcp::connection::Session;
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::limits::Limits;
use crate::net::tcp::machine::{ConnectionEvent, Machine};
use crate::net::tcp::owner::{Admission, Owner, ServerRegistry, SessionType};
use crate::net::tcp::transport::Stream;
use crate::net::transit::format::{self, MAX_DESCRIPTORS, Number};
use crate::net::transit::{self, Restored, Transferable};
use crate::net::{Address, CloseReason};
use crate::platform::Socket;
use crate::{Context, Handle};

/// A batch is full at this many bytes, so that small connections do not wait for large ones.
const BATCH_BYTES: usize = 1 << 20;

/// A connection that is on no loop, with its name in the exchange and its session's saved state.
pub(in crate::net::tcp) struct Traveller {
    pub(in crate::net::tcp) number: Number,
    state: Bytes,
    detached: Detached,
}

/// Connections whose sessions are parked on one loop. Dropping this sends them back there, to their `fate`.
pub(in crate::net::tcp) struct Party {
    pub(in crate::net::tcp) travellers: Vec<Traveller>,
    pub(in crate::net::tcp) fate: Fate,
    home: Handle,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::net::tcp) enum Fate {
    /// This process had the connection, and goes on serving it.
    Stay,
    /// This process has taken it from the other one.
    Take,
    /// The other process does, so this one lets go of the socket without a word to the peer.
    Release,
}

/// Which of a loop's connections to freeze next.
pub(in crate::net::tcp) struct Selection {
    pub(in crate::net::tcp) registry: Arc<ServerRegistry>,
    /// Only those with a greater id.
    pub(in crate::net::tcp) after: Option<ConnectionId>,
    /// Those that the other process has refused already.
    pub(in crate::net::tcp) refused: Arc<BTreeSet<Number>>,
}

/// A batch of connections that have left their loop.
pub(in crate::net::tcp) struct Frozen {
    pub(in crate::net::tcp) party: Party,
    /// Where the next batch starts, or `None` if the loop has no more.
    pub(in crate::net::tcp) next_after: Option<ConnectionId>,
    /// Some were passed over, and are worth trying again.
    pub(in crate::net::tcp) has_busy: bool,
    descriptors: usize,
    bytes: usize,
}

/// Connections on their way back to their loop.
struct Returning {
    travellers: std::vec::IntoIter<Traveller>,
    fate: Fate,
}

/// The sessions on one loop whose connections are away.
#[derive(Default)]
struct Parked(RefCell<BTreeMap<ConnectionId, (Box<dyn Session>, SessionType)>>);

/// Takes a batch of connections off this loop, one in each step.
pub(in crate::net::tcp) fn freeze(
    cx: &mut Context,
    mut selection: Selection,
    answer: Sender<Frozen>,
) {
    let connections = cx.layer::<Connections>();
    let party = Party::new(cx, Fate::Stay);
    let mut batch =
        Some(Frozen { party, next_after: None, has_busy: false, descriptors: 0, bytes: 0 });
    cx.run_in_steps(move |cx| {
        let Some(frozen) = &mut batch else { return ControlFlow::Break(()) };
        let next = connections.table.next(selection.after).map(|(id, conn)| {
            let is_wanted = conn.owner.is_server(&selection.registry)
                && !selection.refused.contains(&Number(id.0));
            (id, is_wanted)
        });
        selection.after = next.map(|(id, _)| id);
        if let Some((id, true)) = next {
            frozen.add(cx, id);
        }
        if next.is_some() && !frozen.is_full() {
            return ControlFlow::Continue(());
        }
        frozen.next_after = selection.after;
        if let Some(frozen) = batch.take() {
            // If nobody is waiting any more, the party is dropped, which brings it back.
            _ = answer.send(frozen);
        }
        ControlFlow::Break(())
    });
}

/// Makes and parks a session for each of `travellers`, one in each step.
pub(in crate::net::tcp) fn restore_sessions(
    cx: &mut Context,
    travellers: Vec<Traveller>,
    make_session: impl Fn(ConnectionId) -> Box<dyn Session> + 'static,
    answer: Sender<(Party, Restored)>,
) {
    let mut travellers = travellers.into_iter();
    let mut outcome = Some((Party::new(cx, Fate::Release), Restored::default()));
    cx.run_in_steps(move |cx| {
        let (Some((party, restored)), Some(traveller)) = (&mut outcome, travellers.next()) else {
            if let Some(outcome) = outcome.take() {
                _ = answer.send(outcome);
            }
            return ControlFlow::Break(());
        };
        let number = traveller.number;
        let result = traveller.restore_session(cx, &make_session);
        restored.note(number, result.map(|traveller| party.travellers.push(traveller)));
        ControlFlow::Continue(())
    });
}

impl Frozen {
    fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES || self.descriptors + 1 + Machine::MAX_FILES > MAX_DESCRIPTORS
    }

    fn add(&mut self, cx: &mut Context, id: ConnectionId) {
        let state = match Driver::with(cx, id, |mut driver| driver.prepare_to_hand_over()) {
            Some(Ok(state)) => state,
            Some(Err(transferable)) => {
                self.has_busy |= transferable == Transferable::Later;
                return;
            }
            None => return,
        };
        let Some((detached, session)) = lifecycle::detach(cx, id) else { return };
        self.descriptors += 1 + detached.machine.file_count();
        self.bytes += state.len() + detached.machine.buffered_len();
        Parked::add(cx, &detached, session);
        self.party.travellers.push(Traveller { number: Number(id.0), state, detached });
    }
}

impl Driver<'_> {
    /// Calls `save` and `on_leave`, and returns the session's state. If the connection cannot go, it is left
    /// in working order.
    fn prepare_to_hand_over(&mut self) -> Result<Bytes, Transferable> {
        self.check_transferable()?;
        let state = self.call_session(|session, conn| session.save(conn));
        let state = state.flatten().and_then(transit::check_state).ok_or(Transferable::Never)?;
        // Each call of the session can change the answer.
        self.check_transferable()?;
        self.handle(ConnectionEvent::MoveRequested);
        self.call_session(|session, conn| session.on_leave(conn));
        if self.machine().is_over() {
            return Err(Transferable::Never);
        }
        self.for_each_attachment(|attachment, conn| attachment.on_leave(conn.0.cx));
        if let Err(transferable) = self.check_transferable() {
            self.arrive(greet);
            self.settle();
            return Err(transferable);
        }
        Ok(state)
    }

    fn check_transferable(&self) -> Result<(), Transferable> {
        let is_busy = self.has_pending_move()
            || self.conn.existing_mailbox().is_some_and(|mailbox| mailbox.has_work());
        match self.machine().transferable() {
            _ if !self.has_session() => Err(Transferable::Never),
            Transferable::Now if is_busy => Err(Transferable::Later),
            Transferable::Now => Ok(()),
            other => Err(other),
        }
    }
}

fn greet(driver: &mut Driver<'_>) {
    if !driver.machine().is_over() {
        driver.call_session(|session, conn| session.on_arrive(conn));
    }
    driver.handle(ConnectionEvent::WorkChanged);
}

// The old process's side. These are for the exchange's thread.
impl Traveller {
    pub(in crate::net::tcp) fn save(&self, server: &Limits) -> format::Connection {
        let Detached { peer, machine, counts, .. } = &self.detached;
        format::Connection {
            number: self.number,
            peer: peer.save(),
            state: self.state.clone(),
            bytes_received: counts.received.get(),
            bytes_sent: counts.sent.get(),
            stream: machine.save(server, Instant::now()),
        }
    }

    /// The socket, and then the queued files.
    pub(in crate::net::tcp) fn descriptors(
        &self,
    ) -> io::Result<impl Iterator<Item = BorrowedFd<'_>>> {
        let Detached { stream, machine, .. } = &self.detached;
        let socket = stream.socket.system()?.as_fd();
        Ok([socket].into_iter().chain(machine.files().map(File::as_fd)))
    }

    /// Has the connection's `Sender`s refused from now on, and returns the data that they have left. Returns
    /// `None` if that is over `room` bytes, or they have left anything else.
    pub(in crate::net::tcp) fn seal(&self, room: usize) -> Option<Bytes> {
        match self.mailbox() {
            Some(mailbox) => mailbox.seal(room),
            None => Some(Bytes::new()),
        }
    }

    fn mailbox(&self) -> Option<&Arc<Mailbox>> {
        self.detached.extras.get()?.mailbox.get()
    }
}

// The new process's side.
impl Traveller {
    /// Makes a connection from what the old process has sent, and takes its descriptors from `descriptors`.
    /// Returns `None` if it is past one of the server's limits.
    pub(in crate::net::tcp) fn restore(
        saved: format::Connection,
        descriptors: &mut impl Iterator<Item = OwnedFd>,
        limits: Arc<Limits>,
        admit: impl FnOnce(&Address) -> Option<Admission>,
    ) -> io::Result<Option<Traveller>> {
        let socket = descriptors.next().ok_or_else(|| format::malformed("a socket is missing"))?;
        let stream = Stream::new(Socket::adopt(socket));
        let id = ConnectionId::next();
        let files = descriptors.map(File::from);
        let machine = Machine::restore(saved.stream, files, limits, id.0, Instant::now())?;
        let peer = Address::restore(saved.peer);
        if !machine.is_within_limits() {
            return Ok(None);
        }
        let Some(admission) = admit(&peer) else { return Ok(None) };
        let counts =
            ByteCounts { received: saved.bytes_received.into(), sent: saved.bytes_sent.into() };
        let owner = Owner::Server(admission);
        let detached =
            Detached { id, peer, stream, machine, counts, owner, extras: Default::default() };
        Ok(Some(Traveller { number: saved.number, state: saved.state, detached }))
    }

    pub(in crate::net::tcp) fn restore_late_output(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.detached.machine.restore_late_output(bytes)
    }

    fn restore_session(
        self,
        cx: &mut Context,
        make_session: &impl Fn(ConnectionId) -> Box<dyn Session>,
    ) -> io::Result<Traveller> {
        let Detached { id, owner, .. } = &self.detached;
        let name = owner.session_type().name;
        let Some(mut session) = cx.run_as(name, |cx| cx.contain(|_| make_session(*id))) else {
            return Err(io::Error::other("making the session panicked"));
        };
        let result = cx.run_as(name, |cx| cx.contain(|_| session.restore(&self.state)));
        Parked::add(cx, &self.detached, session);
        match transit::unless_panicked(result) {
            Ok(()) => Ok(self),
            Err(error) => {
                self.come_home(cx, Fate::Release);
                Err(error)
            }
        }
    }
}

impl Traveller {
    /// Joins the connection to its parked session again.
    fn come_home(self, cx: &mut Context, fate: Fate) {
        let Some((session, _)) = cx.layer::<Parked>().0.borrow_mut().remove(&self.detached.id)
        else {
            self.abandon(fate);
            return;
        };
        if let Some(mailbox) = self.mailbox() {
            match fate {
                Fate::Stay | Fate::Take => mailbox.unseal(),
                Fate::Release => _ = mailbox.close(cx),
            }
        }
        let mut detached = self.detached;
        match fate {
            Fate::Stay => detached.attach(cx, session, greet),
            Fate::Take => detached.attach(cx, session, |driver| {
                driver.call_session(|session, conn| session.on_restored(conn));
                greet(driver);
            }),
            Fate::Release => {
                detached.machine.release();
                detached.finish(cx, session);
            }
        }
    }

    /// The connection's loop has ended while it was away. A peer that nobody serves must not see a clean end.
    fn abandon(self, fate: Fate) {
        if let Some(mailbox) = self.mailbox() {
            mailbox.refuse_all();
        }
        if fate != Fate::Release {
            self.detached.stream.reset_when_dropped();
        }
    }
}

impl Party {
    fn new(cx: &Context, fate: Fate) -> Party {
        Party { travellers: Vec::new(), fate, home: cx.handle() }
    }

    /// Sends the connections that `is_chosen` back to the loop now, to the party's present fate.
    pub(in crate::net::tcp) fn send_back(&mut self, is_chosen: impl FnMut(&mut Traveller) -> bool) {
        let travellers: Vec<_> = self.travellers.extract_if(.., is_chosen).collect();
        if travellers.is_empty() {
            return;
        }
        let mut returning = Returning { travellers: travellers.into_iter(), fate: self.fate };
        // A loop that refuses this has closed the parked sessions.
        _ = self.home.post(move |cx| cx.run_in_steps(move |cx| returning.step(cx)));
    }
}

impl Drop for Party {
    fn drop(&mut self) {
        self.send_back(|_| true);
    }
}

impl Returning {
    fn step(&mut self, cx: &mut Context) -> ControlFlow<()> {
        let Some(traveller) = self.travellers.next() else { return ControlFlow::Break(()) };
        traveller.come_home(cx, self.fate);
        ControlFlow::Continue(())
    }
}

impl Drop for Returning {
    fn drop(&mut self) {
        for traveller in &mut self.travellers {
            traveller.abandon(self.fate);
        }
    }
}

impl Parked {
    fn add(cx: &mut Context, detached: &Detached, session: Box<dyn Session>) {
        let parked = cx.layer::<Parked>();
        parked.0.borrow_mut().insert(detached.id, (session, detached.owner.session_type()));
    }
}

impl LayerState for Parked {
    fn new(_: &mut Context, _: &Weak<Parked>) -> Parked {
        Parked::default()
    }

    fn on_shutdown(self: Rc<Self>, cx: &mut Context) {
        for (session, session_type) in self.0.take().into_values() {
            lifecycle::close_session(cx, session_type, session, CloseReason::Shutdown);
        }
    }
}
