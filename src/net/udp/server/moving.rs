//! Moving a session to another of its server's loops.
//!
//! From the request until the arrival, the session's mailbox keeps its datagrams. Before it leaves, the session
//! waits for its own datagrams to leave the old loop's socket, so that those from the new one come after them.

use std::any::{Any, type_name};
use std::rc::Rc;
use std::sync::Arc;

use super::directory::Directory;
use super::id::PeerId;
use super::idle::set_idle_timeout;
use super::peer::Peer;
use super::peer_state::{Movement, PeerState};
use super::session::UdpSession;
use super::session_timers::SessionTimers;
use super::shard::{Entry, Shard};
use super::timers::arm_next_timer;
use super::visits::make_owed_visits;
use crate::net::sessions::{Busy, SessionCell};
use crate::{Context, Handle};

/// A session that is on no loop. Unlike an [`Entry`], it is `Send`.
struct Detached<S> {
    state: PeerState,
    session: Box<S>,
    timers: SessionTimers,
    directory: Arc<Directory>,
    /// A shutdown waits for the session to arrive.
    _receiving: Busy,
}

impl Peer<'_> {
    /// Moves the session to another of its server's loops, with its id, keys, timers, idle timeout and
    /// senders. No datagram is doubled or reordered in either direction, or lost unless a limit is passed, and
    /// the next one is delivered there. That is the first one, if this is called from `on_open`.
    ///
    /// `S` is the session's type, which must be `Send`: in a session, write `move_to::<Self>`. The session
    /// hears of it in [`on_leave`](UdpSession::on_leave) and [`on_arrive`](UdpSession::on_arrive), even if
    /// `to` is this loop. It stays if `to` is not one of the server's loops, has shut down or is at its task
    /// limit, or if the server is shutting down.
    ///
    /// Datagrams that wait for [their times](crate::net::UdpSocket::send_at) still leave from the old loop.
    ///
    /// The move happens when the current batch of callbacks ends. If a callback asks for two, the last one
    /// counts, and a `close` cancels it. The callback of work that was started before the move still runs
    /// on the old loop, so have it reach the session through a [`PeerSender`](crate::net::PeerSender).
    ///
    /// Datagrams that wait for a moving session share the server's 16 MiB for forwarding. Past that, they
    /// are counted as [`refused`](crate::net::UdpStats::refused).
    ///
    /// A pool's loops end one after another, so dropping one can give a moving peer a short second session
    /// on a loop that is still running. To avoid that, shut the server down and wait for it first.
    ///
    /// ```
    /// use punctual::Handle;
    /// use punctual::net::{Peer, UdpSession};
    ///
    /// struct Player {
    ///     rooms: Vec<Handle>,
    /// }
    ///
    /// impl UdpSession for Player {
    ///     fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
    ///         if let [b'J', room] = *data
    ///             && let Some(room) = self.rooms.get(usize::from(room))
    ///         {
    ///             peer.move_to::<Self>(room);
    ///         }
    ///     }
    ///
    ///     fn on_arrive(&mut self, peer: &mut Peer<'_>) {
    ///         peer.send(b"welcome");
    ///     }
    /// }
    /// ```
    ///
    /// # Panics
    ///
    /// If the session is not an `S`, that counts as its panic, at the time of the move.
    pub fn move_to<S: UdpSession + Send>(&mut self, to: &Handle) {
        let is_stopping =
            Shard::find(self.cx, self.state.id.server).is_none_or(|shard| shard.is_stopping.get());
        if !is_stopping {
            request::<S>(self.cx, self.state, to.clone());
        }
    }
}

/// Moves the session when the current batch of callbacks ends. Of several requests, the latest stands.
fn request<S: UdpSession + Send>(cx: &mut Context, peer: &PeerState, to: Handle) {
    match &mut *peer.movement.borrow_mut() {
        Movement::Requested(earlier) => *earlier = to,
        Movement::Leaving { then } => *then = Some(to),
        staying @ Movement::Staying => {
            *staying = Movement::Requested(to);
            peer.mailbox.suspend();
            let id = peer.id;
            cx.defer(move |cx| leave::<S>(cx, id));
        }
    }
}

/// Calls `on_leave`, and has the session depart once its output has.
fn leave<S: UdpSession + Send>(cx: &mut Context, id: PeerId) {
    let Some((shard, entry)) = find_mover(cx, id) else { return };
    let leaving = Movement::Leaving { then: None };
    let Movement::Requested(to) = entry.state.movement.replace(leaving) else {
        unreachable!("only a request has `leave` called, and only once");
    };
    shard.call(cx, &entry, None, |session, peer| {
        assert!((&*session as &dyn Any).is::<S>(), "`move_to` was given another session's type");
        session.on_leave(peer);
    });
    drop(entry);
    shard.endpoint.socket.after_queued_output(cx, move |cx| depart::<S>(cx, id, &to));
}

/// Takes a session off this loop, and puts it on `to`, or back here if it cannot go there.
fn depart<S: UdpSession + Send>(cx: &mut Context, id: PeerId, to: &Handle) {
    let Some((shard, entry)) = find_mover(cx, id) else { return };
    let directory = Arc::clone(&shard.endpoint.directory);
    let is_elsewhere = directory.index_of(to).is_some_and(|index| index != shard.index);
    let receiving = shard.receiving.borrow().clone();
    let Some(receiving) = receiving.filter(|_| is_elsewhere) else {
        greet::<S>(cx, &shard, &entry);
        return;
    };

    shard.remove(cx, &entry);
    let Entry { state, session, timers } =
        Rc::into_inner(entry).expect("a session that is not running is held only by its shard");
    let session = (session.into_inner() as Box<dyn Any>)
        .downcast::<S>()
        .expect("a session of another type has panicked in `leave`");
    let detached = Detached { state, session, timers, directory, _receiving: receiving };
    if let Err(refused) = to.try_post(move |cx: &mut Context| arrive(cx, detached)) {
        let arrive = refused.into_inner();
        arrive(cx);
    }
}

/// The session, unless it has closed or its move has been called off.
fn find_mover(cx: &Context, id: PeerId) -> Option<(Rc<Shard>, Rc<Entry>)> {
    Shard::find_session(cx, id)
        .filter(|(_, entry)| entry.state.is_moving() && !entry.state.is_closing())
}

fn arrive<S: UdpSession + Send>(cx: &mut Context, detached: Detached<S>) {
    let Detached { state, session, timers, directory, _receiving } = detached;
    let entry = Entry { state, session: SessionCell::new(session), timers };
    let Some(shard) = Shard::find(cx, directory.server).filter(|shard| !shard.is_stopping.get())
    else {
        // The server has stopped here, so the session has no socket for its last words.
        entry.end(cx, &directory, type_name::<S>());
        return;
    };
    let entry = shard.insert(entry);
    let peer = &entry.state;
    set_idle_timeout(cx, &shard.endpoint, peer);
    if let Some(steering) = &directory.steering
        && (peer.claim.is_made() || peer.received_by.get() != shard.index)
    {
        steering.claim(peer.id, &peer.claim, peer.address(), shard.index);
    }
    greet::<S>(cx, &shard, &entry);
}

/// Ends a move, and begins the next if the session asked for one while it was leaving.
fn greet<S: UdpSession + Send>(cx: &mut Context, shard: &Shard, entry: &Entry) {
    if let Movement::Leaving { then: Some(next) } = shard.end_move(cx, entry) {
        request::<S>(cx, &entry.state, next);
    }
    shard.call(cx, entry, None, |session, peer| session.on_arrive(peer));
    make_owed_visits(cx, entry);
}

impl Shard {
    /// Keeps a session on this loop, which is stopping.
    pub(super) fn call_off_move(&self, cx: &mut Context, entry: &Entry) {
        if !entry.state.is_moving() || entry.state.is_closing() {
            return;
        }
        if let Movement::Leaving { .. } = self.end_move(cx, entry) {
            self.call(cx, entry, None, |session, peer| session.on_arrive(peer));
        }
    }

    /// Takes up what waited while the session was moving. Returns how far the move had got.
    pub(super) fn end_move(&self, cx: &mut Context, entry: &Entry) -> Movement {
        entry.state.mailbox.settle(cx, self.index);
        arm_next_timer(cx, entry);
        entry.state.movement.replace(Movement::Staying)
    }
}
