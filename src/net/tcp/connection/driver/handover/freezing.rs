//! The old process's loops: choosing connections, saving their sessions, and taking them off the loop.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use bytes::Bytes;

use super::party::{Fate, Parked, Party, greet};
use super::traveller::Traveller;
use crate::Context;
use crate::net::tcp::connection::driver::table::Connections;
use crate::net::tcp::connection::driver::{CatchUp, Driver, lifecycle};
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::machine::{ConnectionEvent, Machine};
use crate::net::tcp::owner::ServerRegistry;
use crate::net::transit::format::{MAX_DESCRIPTORS, Number};
use crate::net::transit::{self, Transferable, Wave};

/// A loop works on a batch this small for only tens of microseconds, so a loop that shares its core hardly waits.
const BATCH_CONNECTIONS: usize = 32;
/// A batch is also full at this many bytes, so that small connections do not wait for large ones.
const BATCH_BYTES: usize = 1 << 20;

/// Which of a loop's connections to freeze next.
pub(in crate::net::tcp) struct Selection {
    pub(in crate::net::tcp) registry: Arc<ServerRegistry>,
    /// Only those with a greater id.
    pub(in crate::net::tcp) after: Option<ConnectionId>,
    /// Those that the other process has refused already.
    pub(in crate::net::tcp) refused: Arc<BTreeSet<Number>>,
    pub(in crate::net::tcp) wave: Wave,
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
                && !selection.refused.contains(&Number(id.0))
                && (selection.wave == Wave::Rest || !conn.has_attachments());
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

/// Answers with the states of a few of the server's sessions on this loop, which stay as they are.
pub(in crate::net::tcp) fn take_samples(
    cx: &mut Context,
    registry: Arc<ServerRegistry>,
    answer: Sender<Vec<Bytes>>,
) {
    let connections = cx.layer::<Connections>();
    let mut after = None;
    let save_next = move |cx: &mut Context| {
        let Some((id, conn)) = connections.table.next(after) else { return ControlFlow::Break(()) };
        after = Some(id);
        let mut driver = Driver { cx, conn: &conn };
        if !conn.owner.is_server(&registry) || driver.check_transferable().is_err() {
            return ControlFlow::Continue(None);
        }
        ControlFlow::Continue(driver.call_session(|session, conn| session.save(conn)).flatten())
    };
    transit::take_samples(cx, save_next, answer);
}

impl Frozen {
    fn is_full(&self) -> bool {
        self.party.travellers.len() >= BATCH_CONNECTIONS
            || self.bytes >= BATCH_BYTES
            || self.descriptors + 1 + Machine::MAX_FILES > MAX_DESCRIPTORS
    }

    fn add(&mut self, cx: &mut Context, id: ConnectionId) {
        let (state, is_caught_up) =
            match Driver::with(cx, id, |mut driver| driver.prepare_to_hand_over()) {
                Some(Ok(prepared)) => prepared,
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
        self.party.travellers.push(Traveller {
            number: Number(id.0),
            state,
            is_caught_up,
            detached,
        });
    }
}

impl Driver<'_> {
    /// Calls `save` and `on_leave`, and returns the session's state, and whether its feeds have caught up. If
    /// the connection cannot go, it is left in working order.
    fn prepare_to_hand_over(&mut self) -> Result<(Bytes, bool), Transferable> {
        self.check_transferable()?;
        let is_caught_up = match self.catch_up_attachments() {
            CatchUp::UnderWay => return Err(Transferable::Later),
            catch_up => catch_up == CatchUp::Done,
        };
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
        Ok((state, is_caught_up))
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
