//! Taking sessions off their loop while two processes settle which of them is to have each.
//!
//! A *frozen* session is like one that is moving: its keys are still its own, and its mailbox keeps its mail.
//! In the end it is *thawed* in one process, and closed in the other.

use std::collections::BTreeSet;
use std::io;
use std::mem;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use bytes::Bytes;

use crate::Context;
use crate::net::CloseReason;
use crate::net::transit::format::{self, Number};
use crate::net::transit::{self, Restored, Transferable};
use crate::net::udp::server::id::PeerId;
use crate::net::udp::server::idle::set_idle_timeout;
use crate::net::udp::server::key::SessionKey;
use crate::net::udp::server::peer_state::{Movement, PeerState};
use crate::net::udp::server::shard::{Entry, Shard};
use crate::net::udp::server::visits::make_owed_visits;

/// A batch is full at this many sessions, or bytes of their state.
const BATCH_SESSIONS: usize = 128;
const BATCH_BYTES: usize = 1 << 20;

/// A batch of sessions that have been frozen.
#[derive(Default)]
pub(super) struct Frozen {
    pub(super) sessions: Vec<format::Session>,
    /// Where the next batch starts, or `None` if the loop has no more.
    pub(super) next_after: Option<PeerId>,
    /// Some were passed over, and are worth trying again.
    pub(super) has_busy: bool,
    bytes: usize,
}

/// A session from the old process, which has its keys in this one already.
pub(super) struct Newcomer {
    pub(super) number: Number,
    pub(super) peer: PeerState,
    pub(super) state: Bytes,
}

/// Freezes a batch of the sessions whose ids are greater than `after`, one in each step.
pub(super) fn freeze(
    cx: &mut Context,
    shard: Rc<Shard>,
    mut after: Option<PeerId>,
    refused: Arc<BTreeSet<Number>>,
    answer: Sender<Frozen>,
) {
    let mut frozen = Frozen::default();
    cx.run_in_steps(move |cx| {
        // What many sessions send from `on_leave` could overflow the send queue.
        if shard.endpoint.socket.flush_full_batch(cx) {
            return ControlFlow::Continue(());
        }
        let next = shard.entries.next(after);
        after = next.as_ref().map(|&(id, _)| id);
        if let Some((id, entry)) = next
            && !refused.contains(&Number(id.serial))
        {
            match shard.freeze(cx, entry) {
                Ok(session) => {
                    frozen.bytes += session.state.len();
                    frozen.sessions.push(session);
                }
                Err(transferable) => frozen.has_busy |= transferable == Transferable::Later,
            }
        }
        if after.is_some() && frozen.sessions.len() < BATCH_SESSIONS && frozen.bytes < BATCH_BYTES {
            return ControlFlow::Continue(());
        }
        _ = answer.send(Frozen { next_after: after, ..mem::take(&mut frozen) });
        ControlFlow::Break(())
    });
}

/// Has the frozen sessions' senders refused from now on, and sends the data that they have left. A session
/// that has any other mail is thawed instead. Answers with those, once all the output has left.
pub(super) fn seal(cx: &mut Context, shard: Rc<Shard>, answer: Sender<Vec<Number>>) {
    let mut after = Unbounded;
    let mut thawed = Vec::new();
    cx.run_in_steps(move |cx| {
        let socket = &shard.endpoint.socket;
        if socket.flush_full_batch(cx) {
            return ControlFlow::Continue(());
        }
        let frozen = shard.frozen.borrow();
        let Some((&number, Entry { state, .. })) = frozen.range((after, Unbounded)).next() else {
            let (answer, thawed) = (answer.clone(), mem::take(&mut thawed));
            socket.after_queued_output(cx, move |_| _ = answer.send(thawed));
            return ControlFlow::Break(());
        };
        if !state.mailbox.seal() {
            drop(frozen);
            shard.thaw(cx, number);
            thawed.push(number);
        } else if let Some(data) = state.mailbox.take_sealed_data() {
            socket.send_bytes(data, state.standing_route.get());
            return ControlFlow::Continue(());
        }
        after = Excluded(number);
        ControlFlow::Continue(())
    });
}

/// Makes a frozen session for each newcomer, one in each step.
pub(super) fn restore(
    cx: &mut Context,
    shard: Rc<Shard>,
    newcomers: Vec<Newcomer>,
    answer: Sender<Restored>,
) {
    let mut newcomers = newcomers.into_iter();
    let mut restored = Restored::default();
    cx.run_in_steps(move |cx| {
        let Some(newcomer) = newcomers.next() else {
            _ = answer.send(mem::take(&mut restored));
            return ControlFlow::Break(());
        };
        restored.note(newcomer.number, shard.restore(cx, newcomer));
        ControlFlow::Continue(())
    });
}

/// Answers with the states of a few sessions, which stay as they are.
pub(super) fn take_samples(cx: &mut Context, shard: Rc<Shard>, answer: Sender<Vec<Bytes>>) {
    let mut after = None;
    let save_next = move |cx: &mut Context| {
        let Some((id, entry)) = shard.entries.next(after) else { return ControlFlow::Break(()) };
        after = Some(id);
        if check_transferable(&entry.state).is_err() {
            return ControlFlow::Continue(None);
        }
        ControlFlow::Continue(
            shard.call(cx, &entry, None, |session, peer| session.save(peer)).flatten(),
        )
    };
    transit::take_samples(cx, save_next, answer);
}

/// Answers whether a session can be made from any of `states`. Each that is made is closed again.
pub(super) fn try_samples(
    cx: &mut Context,
    shard: Rc<Shard>,
    states: Vec<Bytes>,
    answer: Sender<io::Result<()>>,
) {
    let restore = move |cx: &mut Context, state: &[u8]| {
        let session = shard.make_session(cx, PeerId::next(shard.server));
        let mut session = transit::unless_panicked(session.map(Ok))?;
        let result = transit::unless_panicked(cx.contain(|_| session.restore(state)));
        cx.contain(|cx| session.on_close(cx, CloseReason::HandedOver));
        cx.contain(|_| drop(session));
        result
    };
    transit::try_samples(cx, states, restore, answer);
}

/// Answers with the keys of the sessions that are not frozen.
pub(super) fn remaining_keys(cx: &mut Context, shard: Rc<Shard>, answer: Sender<Vec<SessionKey>>) {
    let mut after = None;
    let mut keys = Vec::new();
    cx.run_in_steps(move |_| {
        let Some((id, entry)) = shard.entries.next(after) else {
            _ = answer.send(mem::take(&mut keys));
            return ControlFlow::Break(());
        };
        after = Some(id);
        keys.extend(entry.state.keys.all());
        ControlFlow::Continue(())
    });
}

/// Which frozen sessions to deal with.
#[derive(Clone)]
pub(super) enum Which {
    All,
    /// Those of these that are on the loop.
    These(Arc<[Number]>),
}

/// Calls `settle` with the number of each of those frozen sessions, one in each step.
pub(super) fn settle_each(
    cx: &mut Context,
    shard: Rc<Shard>,
    which: Which,
    settle: fn(&Shard, &mut Context, Number),
    done: Sender<()>,
) {
    let mut count = 0;
    cx.run_in_steps(move |cx| {
        if shard.endpoint.socket.flush_full_batch(cx) {
            return ControlFlow::Continue(());
        }
        let next = match &which {
            Which::All => shard.frozen.borrow().keys().next().copied(),
            Which::These(numbers) => numbers.get(count).copied(),
        };
        let Some(number) = next else {
            _ = done.send(());
            return ControlFlow::Break(());
        };
        count += 1;
        settle(&shard, cx, number);
        ControlFlow::Continue(())
    });
}

impl Shard {
    /// Puts a frozen session back to work on this loop.
    pub(super) fn thaw(&self, cx: &mut Context, number: Number) {
        if let Some(entry) = self.unfreeze(cx, number) {
            self.greet(cx, &entry);
        }
    }

    /// Like `thaw`, for a session that has come from the old process.
    pub(super) fn thaw_restored(&self, cx: &mut Context, number: Number) {
        if let Some(entry) = self.unfreeze(cx, number) {
            self.call(cx, &entry, None, |session, peer| session.on_restored(peer));
            self.greet(cx, &entry);
        }
    }

    fn unfreeze(&self, cx: &mut Context, number: Number) -> Option<Rc<Entry>> {
        let entry = self.frozen.borrow_mut().remove(&number)?;
        if self.is_stopping.get() {
            self.end_frozen(cx, entry);
            return None;
        }
        entry.state.mailbox.unseal();
        let entry = self.insert(entry);
        set_idle_timeout(cx, &self.endpoint, &entry.state);
        self.end_move(cx, &entry);
        Some(entry)
    }

    fn greet(&self, cx: &mut Context, entry: &Entry) {
        if !entry.state.is_closing() {
            self.call(cx, entry, None, |session, peer| session.on_arrive(peer));
            make_owed_visits(cx, entry);
        }
    }

    /// Closes a frozen session, which the other process has.
    pub(super) fn release(&self, cx: &mut Context, number: Number) {
        let entry = self.frozen.borrow_mut().remove(&number);
        if let Some(entry) = entry {
            entry.state.close_reason.replace(Some(CloseReason::HandedOver));
            self.end_frozen(cx, entry);
        }
    }

    /// Calls `save` and `on_leave`, and takes the session off the loop.
    fn freeze(&self, cx: &mut Context, entry: Rc<Entry>) -> Result<format::Session, Transferable> {
        check_transferable(&entry.state)?;
        let state = self.call(cx, &entry, None, |session, peer| session.save(peer));
        let state = state.flatten().and_then(transit::check_state).ok_or(Transferable::Never)?;
        check_transferable(&entry.state)?;
        entry.state.movement.replace(Movement::Leaving { then: None });
        entry.state.mailbox.suspend();
        self.call(cx, &entry, None, |session, peer| session.on_leave(peer));
        if entry.state.is_closing() {
            return Err(Transferable::Never);
        }

        self.remove(cx, &entry);
        let entry =
            Rc::into_inner(entry).expect("a session that is not running is held only by its shard");
        let peer = &entry.state;
        let session = format::Session {
            number: Number(peer.id.serial),
            loop_index: self.index.0 as u32,
            state,
            first_key: peer.keys.first().save(),
            keys: peer.keys.all().map(SessionKey::save).collect(),
            route: peer.standing_route.get().save(),
            since_heard: cx.now().saturating_duration_since(peer.last_heard.get()),
            ecn: peer.last_ecn.get() as u8,
        };
        self.frozen.borrow_mut().insert(session.number, entry);
        Ok(session)
    }

    fn restore(&self, cx: &mut Context, newcomer: Newcomer) -> io::Result<()> {
        let Newcomer { number, peer, state } = newcomer;
        let Some(mut session) = self.make_session(cx, peer.id) else {
            self.endpoint.directory.remove_session(cx, &peer.mailbox, peer.keys.all());
            return Err(io::Error::other("the session could not be made"));
        };
        let result = transit::unless_panicked(cx.contain(|_| session.restore(&state)));
        self.frozen.borrow_mut().insert(number, Entry::new(peer, session));
        if result.is_err() {
            self.release(cx, number);
        }
        result
    }
}

fn check_transferable(peer: &PeerState) -> Result<(), Transferable> {
    if peer.is_closing() {
        Err(Transferable::Never)
    } else if peer.is_moving() || !peer.mailbox.has_only_data() {
        Err(Transferable::Later)
    } else {
        Ok(())
    }
}
