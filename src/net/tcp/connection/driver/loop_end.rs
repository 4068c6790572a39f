//! What dropping a loop does to its connections.
//!
//! First the loop waits for connections that are closing, and lack only the replies of their work. Then
//! its shutdown hook closes every session. A connection that still has output stays behind as an
//! *orphan*, which only sends, until the loop's drain is over.

use std::cell::Cell;
use std::rc::{Rc, Weak};

use super::table::Connections;
use super::{Attached, Driver, lifecycle};
use crate::Context;
use crate::event_loop::layer::{DrainRegistration, Drainable, LayerState, PendingOutput};
use crate::net::CloseReason;
use crate::net::sessions::{Pass, Table};
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::machine::{ConnectionEvent, Guards, WaitFor, Work};

impl Connections {
    /// Makes sure that the loop's end will close the sessions, even if a shutdown hook has done so before.
    pub(super) fn close_with_loop(&self, cx: &mut Context) {
        if !self.has_shutdown_hook.replace(true) {
            cx.layer::<AwaitingWork>();
            cx.on_shutdown(|cx| LoopShutdown { connections: cx.layer() }.run_to_end(cx));
        }
    }
}

/// Holds back the loop's shutdown hooks while any connection's close waits for a completion callback.
///
/// A guard is not waited for: its holder may be a timer or a future, and those no longer run.
struct AwaitingWork {
    connections: Weak<Connections>,
    /// The connections up to this one have been found not to wait.
    checked: Cell<Option<ConnectionId>>,
    _drain_registration: DrainRegistration,
}

impl LayerState for AwaitingWork {
    fn new(cx: &mut Context, this: &Weak<AwaitingWork>) -> AwaitingWork {
        AwaitingWork {
            connections: Rc::downgrade(&cx.layer()),
            checked: Cell::new(None),
            _drain_registration: cx.register_drainable(this),
        }
    }
}

impl Drainable for AwaitingWork {
    fn pending_output(&self) -> Option<PendingOutput> {
        let connections = self.connections.upgrade()?;
        while let Some((id, conn)) = connections.table.next(self.checked.get()) {
            if conn.machine.borrow().closes_when_done()
                && let Some(mailbox) = conn.existing_mailbox()
                && mailbox.await_work(Guards::Await) == Work::Pending
            {
                return Some(PendingOutput::Blocked);
            }
            self.checked.set(Some(id));
        }
        None
    }

    fn begin_drain(self: Rc<Self>, _: &mut Context) {}

    fn feeds_sessions(&self) -> bool {
        true
    }
}

/// Closes every session on the loop.
struct LoopShutdown {
    connections: Rc<Connections>,
}

impl Pass for LoopShutdown {
    type Key = ConnectionId;
    type Entry = Attached;

    fn table(&self) -> &Table<ConnectionId, Attached> {
        &self.connections.table
    }

    fn visit(&self, cx: &mut Context, conn: Rc<Attached>) {
        let mut driver = Driver { cx, conn: &conn };
        if !driver.has_session() {
            return;
        }
        driver.send_what_fits();
        if driver.machine().has_unwritten_output() {
            driver.become_orphan();
        } else {
            cut_off(cx, conn);
        }
    }

    fn end(&self, _: &mut Context) {
        self.connections.has_shutdown_hook.set(false);
    }
}

/// Keeps the loop draining while it has any connection, and cuts off those that outlast the drain.
impl Drainable for Connections {
    fn pending_output(&self) -> Option<PendingOutput> {
        (!self.table.is_empty()).then_some(PendingOutput::Blocked)
    }

    fn begin_drain(self: Rc<Self>, cx: &mut Context) {
        self.for_each(|conn| Driver { cx, conn: &conn }.begin_drain());
    }

    fn end_drain(self: Rc<Self>, cx: &mut Context) {
        self.for_each(|conn| cut_off(cx, conn));
    }
}

impl Driver<'_> {
    /// Takes all that the connection's `Sender`s have accepted, and writes what the system will take now.
    fn send_what_fits(&mut self) {
        if let Some(mailbox) = self.conn.existing_mailbox() {
            mailbox.refuse_all();
            while self.take_mail() > 0 {}
        }
        self.handle(ConnectionEvent::LoopEnding);
    }

    fn become_orphan(&mut self) {
        let extras = self.conn.extras();
        extras.is_orphan.set(true);
        self.cx.drop_in_steps(extras.timers.take().into_callbacks());
        self.arm_timer();
        self.handle(ConnectionEvent::Orphaned);
        self.close_session_early(CloseReason::Shutdown);
    }

    /// Sets the connection's watch and its timeout again, after the loop has silenced them.
    fn begin_drain(&mut self) {
        self.conn.watched_for.set(WaitFor::Nothing);
        if let Some(timeout) = self.conn.timeout.take() {
            self.cx.cancel_timeout(timeout.id);
        }
        self.handle(ConnectionEvent::LoopDraining);
        // A session that is still open, for a pacer's sake, gets no more input.
        self.pause_reading();
    }
}

/// Ends and finishes a connection at once.
fn cut_off(cx: &mut Context, conn: Rc<Attached>) {
    let id = conn.id;
    Driver { cx, conn: &conn }.handle(ConnectionEvent::CutOff);
    // `finish` takes the connection apart, so nothing else may refer to it.
    drop(conn);
    lifecycle::finish(cx, id);
}
