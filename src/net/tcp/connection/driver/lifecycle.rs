//! Putting a connection on a loop, taking it off again, and closing its session.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::table::Connections;
use super::teardown::{Circumstance, ClosingSocket};
use super::{Attached, ByteCounts, Driver, Extras, attachments, joining};
use crate::net::sessions::SessionCell;
use crate::net::tcp::connection::{Connection, Session};
use crate::net::tcp::filter::Filter;
use crate::net::tcp::freeing;
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::limits::Limits;
use crate::net::tcp::machine::{
    ConnectionEvent, Ended, Machine, Role, SessionEvent, SessionState, WaitFor,
};
use crate::net::tcp::owner::{Owner, SessionType};
use crate::net::tcp::transport::Stream;
use crate::net::{Address, CloseReason};
use crate::{Context, Interest};

/// A connection that is on no loop, without its session. It is new, moving, or about to close.
pub(in crate::net::tcp) struct Detached {
    pub(super) id: ConnectionId,
    pub(super) peer: Address,
    pub(super) stream: Stream,
    pub(super) machine: Machine,
    pub(super) counts: ByteCounts,
    pub(super) owner: Owner,
    pub(super) extras: OnceCell<Box<Extras>>,
}

/// Takes the place of a session that has closed before its connection.
struct NoSession;

impl Detached {
    pub(in crate::net::tcp) fn new(
        id: ConnectionId,
        stream: Stream,
        peer: Address,
        limits: Arc<Limits>,
        filters: impl Iterator<Item = Box<dyn Filter>>,
        owner: Owner,
        now: Instant,
    ) -> Detached {
        let Limits { merge_delay, rate_limit, .. } = *limits;
        let mut machine = Machine::new(limits, now);
        machine.set_merge_delay(merge_delay, id.0, now);
        machine.set_rate_limit(rate_limit, now);
        for filter in filters {
            machine.add_filter(filter, SessionState::Unopened, now);
            owner.note_handshake_begun();
        }
        Detached {
            id,
            peer,
            stream,
            machine,
            counts: ByteCounts::default(),
            owner,
            extras: OnceCell::new(),
        }
    }

    /// Puts a new connection on this loop, lends it to `prepare`, and then opens its session. If there are
    /// filters, the session opens later, after their handshakes.
    pub(in crate::net::tcp) fn open(
        self,
        cx: &mut Context,
        session: Box<dyn Session>,
        prepare: impl FnOnce(&mut Connection<'_>),
    ) {
        self.attach(cx, session, |driver| {
            prepare(&mut Connection(Driver { cx: driver.cx, conn: driver.conn }));
            if driver.machine().session_state() == SessionState::Open {
                driver.notify(SessionEvent::Open);
            }
        });
    }

    /// Puts the connection on this loop. `greet` makes the first call of the session there.
    pub(super) fn attach(
        self,
        cx: &mut Context,
        session: Box<dyn Session>,
        greet: impl FnOnce(&mut Driver<'_>),
    ) {
        let Detached { id, peer, stream, machine, counts, mut owner, extras } = self;
        let connections = cx.layer::<Connections>();
        let missed_shutdown = owner.join_loop(cx);
        connections.close_with_loop(cx);
        let conn = Rc::new(Attached {
            stream,
            watched_for: Cell::new(WaitFor::Input),
            session: SessionCell::new(session),
            machine: RefCell::new(machine),
            counts,
            id,
            extras,
            peer,
            owner,
            watch: Cell::new(None),
            timeout: Cell::new(None),
        });
        connections.table.insert(id, Rc::clone(&conn));

        let watch = cx.watch_target(
            conn.stream.socket.target(),
            Rc::clone(&conn),
            Interest::READ,
            move |cx, conn, event| {
                connections
                    .profiler
                    .measure(id, || Driver { cx, conn }.on_event(&connections, event));
            },
        );
        let mut driver = Driver { cx, conn: &conn };
        match watch {
            Ok(watch) => conn.watch.set(Some(watch)),
            Err(error) => driver.end(CloseReason::Error(error.into())),
        }
        driver.arrive(greet);
        if let Some(deadline) = missed_shutdown {
            driver.begin_shutdown(deadline);
        }
        driver.settle();
    }
}

impl Driver<'_> {
    /// Sets the connection to work on this loop. The caller must then settle it.
    pub(super) fn arrive(&mut self, greet: impl FnOnce(&mut Driver<'_>)) {
        self.handle(ConnectionEvent::Attached);
        self.for_each_attachment(|attachment, conn| attachment.on_arrive(conn));
        // `on_leave` may have asked for another move.
        self.renew_pending_move();
        greet(self);
        self.resume_after_move();
    }

    /// Whether the session has yet to have `on_close`.
    pub(in crate::net::tcp::connection) fn has_session(&self) -> bool {
        self.conn.extras.get().is_none_or(|extras| !extras.is_orphan.get())
    }

    /// Closes the session, which must not be running, and leaves the connection without one.
    pub(super) fn close_session_early(&mut self, reason: CloseReason) {
        attachments::close_all(self.cx, self.conn.extras().attachments.take());
        let session = self.conn.session.replace(Box::new(NoSession));
        close_session(self.cx, self.conn.owner.session_type(), session, reason);
    }
}

/// Takes a connection off this loop. Returns `None` if it is not here, as when the loop's end has already
/// finished it.
///
/// No callback may be using the connection, so this is only for deferred work and the loop's end.
pub(super) fn detach(cx: &mut Context, id: ConnectionId) -> Option<(Detached, Box<dyn Session>)> {
    let conn = cx.existing_layer::<Connections>()?.table.remove(id)?;
    if let Some(timeout) = conn.timeout.take() {
        cx.cancel_timeout(timeout.id);
    }
    if let Some(extras) = conn.extras.get() {
        if let Some((timer, _)) = extras.timer.take() {
            cx.cancel(timer);
        }
        if let Some(timer) = extras.output_timer.take() {
            cx.cancel(timer.id);
        }
    }
    if let Some(watch) = conn.watch.take() {
        cx.unwatch(watch);
    }
    conn.report_queue(0);
    match Rc::try_unwrap(conn) {
        Ok(Attached { peer, stream, machine, counts, session, owner, extras, .. }) => {
            let machine = machine.into_inner();
            Some((
                Detached { id, peer, stream, machine, counts, owner, extras },
                session.into_inner(),
            ))
        }
        Err(conn) => {
            // This is a bug in the library, but the session must still hear that its connection is over.
            cx.defer(move |cx| close_in_place(cx, &conn));
            debug_assert!(false, "a connection was taken off its loop while it was in use");
            None
        }
    }
}

/// Takes a connection that has ended off the loop, closes its session, and disposes of its socket.
pub(super) fn finish(cx: &mut Context, id: ConnectionId) {
    if let Some((detached, session)) = detach(cx, id) {
        detached.finish(cx, session);
    }
}

impl Detached {
    /// Closes the session of a connection that has ended, and disposes of its socket.
    pub(super) fn finish(self, cx: &mut Context, session: Box<dyn Session>) {
        let Detached { stream, machine, mut owner, extras, .. } = self;
        let role = if owner.registry().is_some() { Role::Server } else { Role::Client };
        let Ended { reason, teardown, unsent, filters, spent } = machine.finish(role);
        for filter in filters {
            cx.contain(|_| drop(filter));
        }
        let extras = extras.into_inner();
        let (mail, unfreed) = match extras.as_ref().and_then(|extras| extras.mailbox.get()) {
            Some(mailbox) => mailbox.take_remains(),
            None => Default::default(),
        };
        if unsent.is_some() || !mail.is_empty() || !spent.is_empty() {
            let unsent = unsent.into_iter().flat_map(|outbox| outbox.into_buffers());
            let buffers = unsent.chain(mail).chain(spent.into_iter().map(Bytes::from));
            freeing::release_in_steps_then(cx, buffers, || drop(unfreed));
        }
        if let Some(extras) = extras {
            attachments::close_all(cx, extras.attachments.into_inner());
            if let Some(partner) = extras.partner.get() {
                joining::end_partner(cx, partner, &reason);
            }
            let timers = extras.timers.into_inner();
            if !timers.is_empty() {
                cx.drop_in_steps(timers.into_callbacks());
            }
        }

        let circumstance = Circumstance::of(cx, &reason);
        owner.note_close_reason(&reason);
        close_session(cx, owner.session_type(), session, reason);
        cx.contain(|_| owner.note_session_closed());
        ClosingSocket { stream, owner }.close(cx, teardown, circumstance);
    }
}

/// Closes the session of a connection that cannot be taken apart, because something still refers to it.
/// The peer is reset when that reference goes.
#[cold]
fn close_in_place(cx: &mut Context, conn: &Attached) {
    let mut driver = Driver { cx, conn };
    driver.end(CloseReason::Aborted);
    conn.stream.reset_when_dropped();
    let reason =
        CloseReason::Error(io::Error::other("the connection was in use as it left its loop"));
    conn.owner.note_close_reason(&reason);
    driver.close_session_early(reason);
}

pub(super) fn close_session(
    cx: &mut Context,
    session_type: SessionType,
    mut session: Box<dyn Session>,
    reason: CloseReason,
) {
    cx.run_as(session_type.name, |cx| {
        // These are contained apart, because a destructor that panics during another panic aborts the process.
        cx.contain(|cx| session.on_close(cx, reason));
        cx.contain(|_| drop(session));
    });
}

impl Session for NoSession {
    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }

    fn on_eof(&mut self, _: &mut Connection<'_>) {}

    fn on_shutdown(&mut self, _: &mut Connection<'_>) {}
}
