//! A session's queue of what other threads have for it.
//!
//! Everything that cannot be delivered at once waits here, and not in a loop's queue of posts. So a move
//! changes only which loop collects the mail, and cannot change its order.

use std::any::TypeId;
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;

use super::id::{LoopIndex, PeerId};
use super::key::SessionKey;
use super::parcel::{Budget, Parcel, Room};
use crate::collections::Deque;
use crate::net::sessions::Busy;
use crate::net::udp::stats::Counters;
use crate::util::lock;
use crate::{Context, LoopGroup};

/// What all of a server's mailboxes share.
pub(super) struct PostOffice {
    pub(super) loops: LoopGroup,
    pub(super) counters: Arc<Counters>,
    pub(super) session_type: TypeId,
    /// Peers and senders each have their own, so that neither can shut the other out.
    pub(super) datagram_budget: Budget,
    pub(super) request_budget: Budget,
    /// Empties a mailbox, on its session's loop.
    collect: fn(&mut Context, Arc<Mailbox>),
}

pub(super) struct Mailbox {
    pub(super) id: PeerId,
    pub(super) office: Arc<PostOffice>,
    /// A copy of [`State::is_clear`], so that a datagram needs no lock.
    is_clear: AtomicBool,
    state: Mutex<State>,
}

pub(super) type Call = Box<dyn FnOnce(&mut Context) + Send>;

pub(super) enum Mail {
    Datagram(SessionKey, Parcel),
    Request(Request),
    /// Another session has taken this key.
    KeyTaken(SessionKey),
    /// Work of the server's own, which must come after the datagrams that are waiting.
    Internal(Call),
}

/// What a `PeerSender` asks for.
pub(super) enum Request {
    Send(Bytes, Room),
    Post(Call, Room),
    Close,
}

struct State {
    place: Place,
    queue: Deque<Mail>,
    /// How much of the queue is datagrams.
    datagrams: usize,
    /// These go ahead of the queue. A key is listed once, so they are no more than the session has.
    taken_keys: Vec<SessionKey>,
    /// Whether the session's loop has been told of the mail, and has yet to find the mailbox empty.
    is_announced: bool,
    accepts_requests: bool,
    /// Requests are refused for now, because another process is being offered the session.
    is_sealed: bool,
    /// The session's shard is stopping, and must get to the end of the queue however fast datagrams come.
    refuses_datagrams: bool,
    /// Dropped when the session has closed.
    while_open: Option<Busy>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// The session has yet to open, or is moving. Its mail waits.
    BetweenLoops,
    On(LoopIndex),
    Closed,
}

impl PostOffice {
    pub(super) fn new(
        loops: LoopGroup,
        session_type: TypeId,
        collect: fn(&mut Context, Arc<Mailbox>),
    ) -> PostOffice {
        PostOffice {
            loops,
            counters: Arc::default(),
            session_type,
            datagram_budget: Budget::default(),
            request_budget: Budget::default(),
            collect,
        }
    }
}

impl State {
    fn is_clear(&self) -> bool {
        matches!(self.place, Place::On(_)) && self.datagrams == 0 && self.taken_keys.is_empty()
    }

    #[cfg(all(feature = "handover", unix))]
    fn has_only_data(&self) -> bool {
        self.taken_keys.is_empty()
            && self.queue.iter_from(0).all(|mail| matches!(mail, Mail::Request(Request::Send(..))))
    }

    fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.taken_keys.is_empty()
    }
}

/// For any thread.
impl Mailbox {
    /// The mailbox keeps its mail until [`settle`](Self::settle) is called.
    pub(super) fn new(id: PeerId, office: &Arc<PostOffice>) -> Arc<Mailbox> {
        let state = State {
            place: Place::BetweenLoops,
            queue: Deque::default(),
            datagrams: 0,
            taken_keys: Vec::new(),
            is_announced: false,
            accepts_requests: true,
            is_sealed: false,
            refuses_datagrams: false,
            while_open: None,
        };
        Arc::new(Mailbox {
            id,
            office: Arc::clone(office),
            is_clear: AtomicBool::new(false),
            state: Mutex::new(state),
        })
    }

    /// Hands the mail back if the session has closed, or if it is a request and those are refused.
    pub(super) fn push(self: &Arc<Self>, mail: Mail) -> Result<(), Box<Mail>> {
        let mut state = lock(&self.state);
        let is_request = matches!(mail, Mail::Request(_));
        let refuses_requests = !state.accepts_requests || state.is_sealed;
        if state.place == Place::Closed || is_request && refuses_requests {
            return Err(Box::new(mail));
        }
        match mail {
            Mail::Datagram(..) if state.refuses_datagrams => {
                drop(state);
                self.office.counters.refused.add(1);
                return Ok(());
            }
            Mail::Datagram(..) => state.datagrams += 1,
            Mail::Request(Request::Close) => state.accepts_requests = false,
            _ => {}
        }
        state.queue.push_back(mail);
        self.announce(state);
        Ok(())
    }

    pub(super) fn report_taken(self: &Arc<Self>, key: SessionKey) {
        let mut state = lock(&self.state);
        if state.place != Place::Closed && !state.taken_keys.contains(&key) {
            state.taken_keys.push(key);
            self.announce(state);
        }
    }

    pub(super) fn accepts_requests(&self) -> bool {
        lock(&self.state).accepts_requests
    }

    /// Tells the session's loop that there is mail, unless it knows.
    fn announce(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        self.is_clear.store(state.is_clear(), Release);
        let Place::On(home) = state.place else { return };
        if state.is_announced {
            return;
        }
        state.is_announced = true;
        drop(state);
        let mailbox = Arc::clone(self);
        // A loop that refuses this is shutting down, and collects each session's mail before it closes it.
        _ = self.office.loops.handles()[home.0]
            .post(move |cx| (mailbox.office.collect)(cx, mailbox));
    }
}

/// For the session's own loop.
impl Mailbox {
    /// Whether a datagram can go straight to the session. If not, it would overtake one that is waiting,
    /// or the session is moving, or the datagram's key may no longer be the session's.
    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        self.is_clear.load(Acquire)
    }

    /// The session is now on `home`, which is the loop of `cx`. Has the waiting mail collected soon.
    pub(super) fn settle(self: &Arc<Self>, cx: &mut Context, home: LoopIndex) {
        let mut state = lock(&self.state);
        state.place = Place::On(home);
        state.is_announced = !state.is_empty();
        self.collect_any(cx, state);
    }

    /// Keeps the mail until the session has settled again.
    pub(super) fn suspend(&self) {
        let mut state = lock(&self.state);
        state.place = Place::BetweenLoops;
        self.is_clear.store(false, Release);
    }

    /// Puts a new session's first datagram ahead of those that came while it was opening. The session must
    /// be moving.
    pub(super) fn put_first(&self, key: SessionKey, parcel: Parcel) {
        let mut state = lock(&self.state);
        debug_assert!(state.place == Place::BetweenLoops, "nobody would be told of this mail");
        let mut later = mem::take(&mut state.queue);
        state.queue.push_back(Mail::Datagram(key, parcel));
        state.queue.append(&mut later);
        state.datagrams += 1;
    }

    /// The next mail, unless the session is not on the loop `here`.
    pub(super) fn take(&self, here: LoopIndex) -> Option<Mail> {
        let mut state = lock(&self.state);
        if state.place != Place::On(here) {
            return None;
        }
        let mail = state.taken_keys.pop().map(Mail::KeyTaken).or_else(|| state.queue.pop_front());
        if let Some(Mail::Datagram(..)) = mail {
            state.datagrams -= 1;
        }
        if mail.is_none() {
            // A session keeps no memory for the bursts that it has had.
            state.queue = Deque::default();
        }
        state.is_announced = mail.is_some();
        self.is_clear.store(state.is_clear(), Release);
        mail
    }

    /// The next mail that the session did not live to get. `None` while it is open.
    pub(super) fn take_leftover(&self) -> Option<Mail> {
        let mut state = lock(&self.state);
        if state.place == Place::Closed { state.queue.pop_front() } else { None }
    }

    pub(super) fn refuse_requests(&self) {
        lock(&self.state).accepts_requests = false;
    }

    pub(super) fn refuse_datagrams(&self) {
        lock(&self.state).refuses_datagrams = true;
    }

    pub(super) fn keep_while_open(&self, busy: Busy) {
        lock(&self.state).while_open = Some(busy);
    }

    /// Takes no more mail, and has what is left collected soon.
    pub(super) fn close(self: &Arc<Self>, cx: &mut Context) {
        let mut state = lock(&self.state);
        state.place = Place::Closed;
        state.accepts_requests = false;
        let while_open = state.while_open.take();
        self.collect_any(cx, state);
        drop(while_open);
    }

    fn collect_any(self: &Arc<Self>, cx: &mut Context, state: MutexGuard<'_, State>) {
        self.is_clear.store(state.is_clear(), Release);
        let has_mail = !state.is_empty();
        drop(state);
        if has_mail {
            (self.office.collect)(cx, Arc::clone(self));
        }
    }
}

/// For a handover.
#[cfg(all(feature = "handover", unix))]
impl Mailbox {
    /// Whether all the mail is data to send, which needs no session.
    pub(super) fn has_only_data(&self) -> bool {
        lock(&self.state).has_only_data()
    }

    /// Refuses requests until `unseal`, if the mailbox has only data. Returns whether it does.
    pub(super) fn seal(&self) -> bool {
        let mut state = lock(&self.state);
        // The queue is searched only once, though this is called for each item in it.
        let is_unchanged = state.is_sealed && state.datagrams == 0 && state.taken_keys.is_empty();
        state.is_sealed = is_unchanged || state.has_only_data();
        state.is_sealed
    }

    pub(super) fn unseal(&self) {
        lock(&self.state).is_sealed = false;
    }

    pub(super) fn take_sealed_data(&self) -> Option<Bytes> {
        let mut state = lock(&self.state);
        let Mail::Request(Request::Send(data, _)) = state.queue.front_mut()? else { return None };
        let data = mem::take(data);
        state.queue.pop_front();
        Some(data)
    }
}
