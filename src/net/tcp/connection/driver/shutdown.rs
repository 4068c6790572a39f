//! Telling a server's connections that it is shutting down, and making their final reads.

use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;

use super::table::Connections;
use super::{Attached, Driver};
use crate::Context;
use crate::net::linger;
use crate::net::sessions::{Pass, Table};
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::limits::Deadline;
use crate::net::tcp::machine::{ConnectionEvent, FinalReadAction};
use crate::net::tcp::owner::ServerRegistry;

/// Tells the server's connections on this loop, one in each step, that it is shutting down.
pub(in crate::net::tcp) fn shut_down_server(cx: &mut Context, registry: Arc<ServerRegistry>) {
    ServerShutdown { connections: cx.layer(), registry }.start(cx);
}

struct ServerShutdown {
    connections: Rc<Connections>,
    registry: Arc<ServerRegistry>,
}

impl Pass for ServerShutdown {
    type Key = ConnectionId;
    type Entry = Attached;

    fn table(&self) -> &Table<ConnectionId, Attached> {
        &self.connections.table
    }

    fn visit(&self, cx: &mut Context, conn: Rc<Attached>) {
        if conn.owner.is_server(&self.registry)
            && let Some(deadline) = self.registry.shutdown()
        {
            Driver { cx, conn: &conn }.begin_shutdown(deadline);
        }
    }

    /// The grace period is also for sockets whose sessions closed before it began.
    fn end(&self, cx: &mut Context) {
        linger::review_deadlines(cx);
    }
}

impl Driver<'_> {
    /// This may read, so it must not be called inside a read, which has borrowed the loop's buffer.
    pub(super) fn begin_shutdown(&mut self, deadline: Deadline) {
        self.handle(ConnectionEvent::ServerShutdown(deadline));
        if self.make_final_read().is_continue() {
            self.final_reads_in_steps();
        }
        self.settle();
    }

    /// Goes on delivering the input that had arrived at a shutdown, if there has been one.
    pub(super) fn final_reads_in_steps(&mut self) {
        if self.machine().has_final_reads() {
            let id = self.conn.id;
            self.cx.run_in_steps(move |cx| {
                Driver::with_profiled(cx, id, |mut driver| driver.make_final_read())
                    .unwrap_or(ControlFlow::Break(()))
            });
        }
    }

    fn make_final_read(&mut self) -> ControlFlow<()> {
        let action = self.machine_mut().poll_final_reads(self);
        match action {
            FinalReadAction::DeliverHeld => {
                self.deliver_held_input();
                ControlFlow::Continue(())
            }
            FinalReadAction::Read => {
                let connections = self.cx.layer::<Connections>();
                self.on_readable(&mut connections.read_buffer.borrow_mut());
                ControlFlow::Continue(())
            }
            FinalReadAction::Done(event) => {
                if let Some(event) = event {
                    self.notify(event);
                }
                self.handle(ConnectionEvent::WorkChanged);
                self.settle();
                ControlFlow::Break(())
            }
            FinalReadAction::Nothing => ControlFlow::Break(()),
        }
    }
}
