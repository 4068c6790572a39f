//! Joins a connection's machine to its socket, its loop and its session.
//!
//! The driver passes events to the machine and carries out its answers. The machine is borrowed for one
//! call at a time, and never while the session runs, because the session calls back into it.
//!
//! The path of an ordinary message is always inlined: after a system call the processor mispredicts each
//! return, so every level of calls costs.

// Parts that know nothing of a driver.
mod closer;
mod files;
mod profiler;
mod teardown;

// The driver's methods, by subject.
mod attachments;
mod commands;
mod events;
#[cfg(all(feature = "handover", unix))]
pub(in crate::net::tcp) mod handover;
mod io;
mod joining;
mod lifecycle;
mod loop_end;
mod mail;
mod memory;
mod moving;
mod read;
mod settle;
mod shutdown;
mod table;
mod timeouts;
mod timers;
mod visits;
mod write;

#[cfg(test)]
mod tests;

use std::cell::{Cell, OnceCell, Ref, RefCell, RefMut};
use std::sync::Arc;
use std::time::Instant;

pub(crate) use self::attachments::Attachment;
#[cfg(all(feature = "handover", unix))]
pub(crate) use self::attachments::CatchUp;
pub(in crate::net::tcp) use self::lifecycle::Detached;
pub use self::mail::SendError;
pub(super) use self::mail::{HoldKind, Mailbox};
use self::moving::Move;
pub(in crate::net::tcp) use self::profiler::{Profile, Profiling};
pub(in crate::net::tcp) use self::shutdown::shut_down_server;
pub(in crate::net::tcp) use self::table::start_profiling;
pub use self::timers::ConnectionTimer;
pub(super) use self::timers::TimerCall;
pub(in crate::net::tcp) use self::visits::{Visit, visit_sessions};
use super::Connection;
use super::session::Session;
use crate::event_loop::layer::TimeoutId;
use crate::net::sessions::{Called, NextTimer, SessionCell, TimerSet};
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::machine::{ConnectionEvent, FollowUp, Machine, SessionEvent, WaitFor};
use crate::net::tcp::owner::Owner;
use crate::net::tcp::transport::Stream;
use crate::net::{Address, CloseReason};
use crate::{Context, TimerId, WatchId};

/// A connection and its loop, borrowed together for one callback.
pub(super) struct Driver<'a> {
    pub(super) cx: &'a mut Context,
    pub(super) conn: &'a Attached,
}

/// A connection that is on a loop. The loop's table and the socket's watch each have an `Rc` of it.
///
/// With many connections each event misses the cache, so the fields that an ordinary message needs
/// come first, in a fixed order.
#[repr(C)]
pub(super) struct Attached {
    pub(super) stream: Stream,
    /// What the socket is being watched for.
    watched_for: Cell<WaitFor>,
    session: SessionCell<dyn Session>,
    machine: RefCell<Machine>,
    pub(super) counts: ByteCounts,
    pub(super) id: ConnectionId,
    extras: OnceCell<Box<Extras>>,
    pub(super) peer: Address,
    pub(super) owner: Owner,
    watch: Cell<Option<WatchId>>,
    /// The loop's timeout for the machine's deadline. It may be set for earlier than that.
    timeout: Cell<Option<Armed<TimeoutId>>>,
}

/// The parts of a connection that few connections use.
#[derive(Default)]
struct Extras {
    mailbox: OnceCell<Arc<Mailbox>>,
    timers: RefCell<TimerSet<ConnectionTimer, TimerCall>>,
    /// The loop's timer for the next of `timers`.
    timer: Cell<Option<(TimerId, NextTimer)>>,
    /// The connection that this one is joined to.
    partner: Cell<Option<ConnectionId>>,
    /// A move that has been asked for, and not yet begun.
    pending_move: Cell<Option<Move>>,
    /// This connection's part of its server's count of queued bytes.
    reported_queue: Cell<usize>,
    /// The loop's timer for output that a merge delay or a rate limit holds back.
    output_timer: Cell<Option<Armed<TimerId>>>,
    attachments: RefCell<Vec<Box<dyn Attachment>>>,
    /// The session has closed with its loop, and the connection stays only to send what is queued.
    is_orphan: Cell<bool>,
    /// A feed that starts now takes up where one in the old process left off.
    #[cfg(any(feature = "broadcast", all(feature = "handover", unix)))]
    continues_stream: Cell<bool>,
    /// The session has forbidden the rebalancer to move the connection.
    forbids_rebalancing: Cell<bool>,
}

/// How many bytes have passed through a connection's socket.
#[derive(Default)]
pub(super) struct ByteCounts {
    pub(super) received: Cell<u64>,
    pub(super) sent: Cell<u64>,
}

/// A timer or a timeout that is set on the loop.
#[derive(Clone, Copy)]
struct Armed<Id> {
    id: Id,
    at: Instant,
}

impl<'a> Driver<'a> {
    /// The machine, for queries. A session may be holding such a borrow too, of one of its filters.
    #[inline]
    pub(super) fn machine(&self) -> Ref<'a, Machine> {
        self.conn.machine.borrow()
    }

    /// Lends the session and its connection to `f`. Returns `None` if the session is running already, or
    /// if `f` panicked, which ends the connection.
    #[inline(always)]
    pub(super) fn call_session<R>(
        &mut self,
        f: impl FnOnce(&mut dyn Session, &mut Connection<'_>) -> R,
    ) -> Option<R> {
        let conn = self.conn;
        let called = self.cx.requester_scope(
            #[inline(always)]
            |cx| {
                let name = || conn.owner.session_type().name;
                conn.session
                    .call(cx, name, |session, cx| f(session, &mut Connection(Driver { cx, conn })))
            },
        );
        match called {
            Called::Returned(result) => return Some(result),
            Called::Panicked => self.end(CloseReason::Panicked),
            Called::Running => {}
        }
        None
    }

    /// Ends the connection, unless it has ended. `on_close` follows when the current batch of callbacks ends.
    pub(super) fn end(&mut self, reason: CloseReason) {
        self.handle(ConnectionEvent::End(reason));
    }

    #[inline]
    fn machine_mut(&self) -> RefMut<'a, Machine> {
        self.conn.machine.borrow_mut()
    }

    /// Passes an event to the machine, and does what the machine answers.
    #[inline(always)]
    fn handle(&mut self, event: ConnectionEvent) {
        let follow_up = self.machine_mut().handle_event(event, self);
        self.follow_up(follow_up);
    }

    #[inline(always)]
    fn follow_up(&mut self, follow_up: FollowUp) {
        match follow_up {
            FollowUp::Nothing => {}
            FollowUp::Poll => self.settle(),
            FollowUp::Notify(event) => {
                self.notify(event);
                self.settle();
            }
            FollowUp::DeliverLater => self.deliver_after_timers(),
        }
    }

    fn notify(&mut self, event: SessionEvent) {
        if event == SessionEvent::Drain {
            self.for_each_attachment(|attachment, conn| attachment.on_drain(conn.0.cx));
        }
        if let Some(partner) = self.partner()
            && self.handle_joined(partner, event)
        {
            return;
        }
        self.call_session(|session, conn| match event {
            SessionEvent::Open => session.on_open(conn),
            SessionEvent::Handshake => session.on_handshake(conn),
            SessionEvent::Drain => session.on_drain(conn),
            SessionEvent::Eof => session.on_eof(conn),
            SessionEvent::Shutdown => session.on_shutdown(conn),
        });
    }
}

impl Attached {
    /// The connection's extras, which are created if it has none.
    fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    #[inline]
    fn existing_mailbox(&self) -> Option<&Arc<Mailbox>> {
        self.extras.get()?.mailbox.get()
    }
}
