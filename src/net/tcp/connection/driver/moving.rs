//! Moving a live connection to another loop.

use std::any::Any;

use super::{Driver, lifecycle};
use crate::net::tcp::connection::Session;
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::machine::{ConnectionEvent, SessionState};
use crate::{Context, Handle};

/// A move that has been asked for.
pub(super) struct Move {
    to: Handle,
    /// [`depart`] for the session's type. Only the caller of `move_to` knows that type, and that it is `Send`.
    depart: fn(&mut Context, ConnectionId, &Handle),
}

impl Driver<'_> {
    /// Moves the connection when the current batch of callbacks ends. `S` must be the session's type.
    pub(in crate::net::tcp::connection) fn move_to<S: Session + Send>(&mut self, to: &Handle) {
        if self.partner().is_none() {
            self.request_move(Move { to: to.clone(), depart: depart::<S> });
        }
    }

    pub(in crate::net::tcp::connection) fn set_rebalancing(&mut self, allowed: bool) {
        self.conn.extras().forbids_rebalancing.set(!allowed);
    }

    /// Whether the rebalancer may move the connection. It must not undo a move of the session's own.
    pub(in crate::net::tcp::connection) fn allows_rebalancing(&self) -> bool {
        let machine = self.machine();
        let is_forbidden =
            self.conn.extras.get().is_some_and(|extras| extras.forbids_rebalancing.get());
        !is_forbidden
            && self.partner().is_none()
            && !machine.is_moving()
            && machine.session_state() == SessionState::Open
    }

    #[cfg(all(feature = "handover", unix))]
    pub(super) fn has_pending_move(&self) -> bool {
        let Some(extras) = self.conn.extras.get() else { return false };
        let pending = extras.pending_move.take();
        let is_pending = pending.is_some();
        extras.pending_move.set(pending);
        is_pending
    }

    /// Asks again for a move that could not begin when it was asked for, if there is one.
    pub(super) fn renew_pending_move(&mut self) {
        if let Some(pending) = self.conn.extras.get().and_then(|extras| extras.pending_move.take())
        {
            self.request_move(pending);
        }
    }

    /// Takes up the input, the timers, the mail and the visits that waited while the connection was moving.
    pub(super) fn resume_after_move(&mut self) {
        self.deliver_held_input();
        self.arm_timer();
        self.collect_mail_after_move();
        self.make_owed_visits();
    }

    fn request_move(&mut self, request: Move) {
        self.conn.extras().pending_move.set(Some(request));
        let id = self.conn.id;
        self.cx.defer(move |cx| {
            let ready = Driver::with(cx, id, |driver| driver.take_move_if_ready());
            if let Some(Some(Move { to, depart })) = ready {
                depart(cx, id, &to);
            }
        });
        self.handle(ConnectionEvent::MoveRequested);
    }

    /// An offloaded filter can return only to this loop, so a move stays pending until it has.
    fn take_move_if_ready(&self) -> Option<Move> {
        if self.machine().has_offloaded_filter() {
            return None;
        }
        self.conn.extras().pending_move.take()
    }

    /// Calls `on_leave`. Returns whether the move is still to happen.
    fn prepare_to_leave<S: Session>(&mut self) -> bool {
        if !self.machine().is_open() {
            self.resume_after_move();
            return false;
        }
        self.call_session(|session, conn| {
            assert!(
                (&*session as &dyn Any).is::<S>(),
                "`move_to` was given another session's type"
            );
            session.on_leave(conn);
        });
        if self.machine().is_over() {
            return false;
        }
        self.for_each_attachment(|attachment, conn| attachment.on_leave(conn.0.cx));
        true
    }
}

/// Takes a connection off this loop, and puts it on `to`, or back here if `to` refuses it.
fn depart<S: Session + Send>(cx: &mut Context, id: ConnectionId, to: &Handle) {
    if Driver::with(cx, id, |mut driver| driver.prepare_to_leave::<S>()) != Some(true) {
        return;
    }
    let Some((detached, session)) = lifecycle::detach(cx, id) else { return };
    let is_send = (&*session as &dyn Any).is::<S>();
    debug_assert!(is_send, "a session of another type was not closed before its move");
    if !is_send || *to == cx.handle() {
        detached.attach(cx, session, greet);
        return;
    }
    let session =
        (session as Box<dyn Any>).downcast::<S>().expect("its type has just been checked");
    if let Err(refused) = to.try_post(move |cx: &mut Context| detached.attach(cx, session, greet)) {
        let arrive = refused.into_inner();
        arrive(cx);
    }
}

fn greet(driver: &mut Driver<'_>) {
    driver.call_session(|session, conn| session.on_arrive(conn));
}
