//! A loop's connections, and finding one by its id.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use super::profiler::{Profiler, Profiling};
use super::{Attached, Driver};
use crate::Context;
use crate::event_loop::layer::{DrainRegistration, LayerState};
use crate::net::sessions::Table;
use crate::net::tcp::freeing;
use crate::net::tcp::id::ConnectionId;

/// The connections that are on one loop, and what they share.
pub(super) struct Connections {
    pub(super) table: Table<ConnectionId, Attached>,
    /// Every connection reads into this, so an idle one needs no buffer. A connection that a timer
    /// interrupts may take the buffer along, and leave it empty.
    pub(super) read_buffer: RefCell<Vec<u8>>,
    pub(super) profiler: Profiler,
    /// The loop has a shutdown hook that will close the sessions. `LayerState::on_shutdown` would not do,
    /// since it runs only once, and a later hook can open more connections.
    pub(super) has_shutdown_hook: Cell<bool>,
    _drain_registration: DrainRegistration,
}

impl LayerState for Connections {
    fn new(cx: &mut Context, this: &Weak<Connections>) -> Connections {
        Connections {
            table: Table::default(),
            read_buffer: RefCell::default(),
            profiler: Profiler::default(),
            has_shutdown_hook: Cell::new(false),
            _drain_registration: cx.register_drainable(this),
        }
    }

    /// Closes the mailboxes. A call that waits in one may hold a `Sender`, and so keep its mailbox for ever.
    fn on_abandon(self: Rc<Self>, cx: &mut Context) {
        self.for_each(|conn| {
            if let Some(mailbox) = conn.existing_mailbox() {
                mailbox.close(cx);
                let (data, _) = mailbox.take_remains();
                freeing::release_in_steps(cx, data);
            }
        });
    }
}

impl Connections {
    /// Calls `f` with each connection, in order of id. `f` may add and remove connections.
    pub(super) fn for_each(&self, mut f: impl FnMut(Rc<Attached>)) {
        let mut last = None;
        while let Some((id, conn)) = self.table.next(last) {
            f(conn);
            last = Some(id);
        }
    }
}

impl Driver<'_> {
    /// Calls `f` with a connection's driver. Returns `None` if the connection has closed, or is on
    /// another loop.
    pub(in crate::net::tcp::connection) fn with<R>(
        cx: &mut Context,
        id: ConnectionId,
        f: impl FnOnce(Driver<'_>) -> R,
    ) -> Option<R> {
        let conn = cx.existing_layer::<Connections>()?.table.get(id)?;
        Some(f(Driver { cx, conn: &conn }))
    }

    /// Like [`with`](Self::with), for work that the rebalancer should count as the connection's.
    pub(in crate::net::tcp::connection) fn with_profiled<R>(
        cx: &mut Context,
        id: ConnectionId,
        f: impl FnOnce(Driver<'_>) -> R,
    ) -> Option<R> {
        let connections = cx.existing_layer::<Connections>()?;
        let conn = connections.table.get(id)?;
        Some(connections.profiler.measure(id, || f(Driver { cx, conn: &conn })))
    }
}

/// Starts to time the work of each connection on this loop.
pub(in crate::net::tcp) fn start_profiling(cx: &mut Context) -> Profiling {
    cx.layer::<Connections>().profiler.start()
}
