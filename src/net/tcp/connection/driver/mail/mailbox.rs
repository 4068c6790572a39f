//! What other threads have for a connection, until its loop takes it.
//!
//! Mail waits in the connection's own mailbox, and only a wake-up goes to the loop. So the order holds
//! while the connection moves: the loop that it arrives on empties the mailbox.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::{io, mem};

use bytes::Bytes;

use super::collect;
use super::holds::{HoldKind, Holds};
use super::send_error::SendError;
use crate::collections::Deque;
use crate::net::CloseReason;
use crate::net::tcp::connection::{Connection, Session};
use crate::net::tcp::freeing;
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::machine::{Guards, SessionState, Work};
use crate::net::tcp::owner::{Budget, Evictable, Unfreed};
use crate::sys::stream::MAX_BUFFERS;
use crate::util::{ITEM_OVERHEAD, lock};
use crate::{Context, Handle};

/// An emptied queue keeps up to this much memory for the next mail.
const MAX_SPARE: usize = 384;

/// A closure that a `Sender` has posted.
type Call = Box<dyn FnOnce(&mut dyn Session, &mut Connection<'_>) + Send>;

/// The part of a connection that any thread can reach.
pub(in crate::net::tcp::connection) struct Mailbox {
    pub(in crate::net::tcp::connection) id: ConnectionId,
    send_limit: usize,
    /// The server's budget, and this mailbox as the budget knows it.
    budget: Option<(Arc<Budget>, Weak<dyn Evictable>)>,
    /// How many bytes the connection itself has queued, when it last said.
    connection_queue: AtomicUsize,
    state: Mutex<State>,
}

struct State {
    /// The loop to wake.
    home: Handle,
    /// `collect` has been posted to `home`, and has yet to run.
    is_wake_pending: bool,
    accepts: Accepts,
    /// Everything is refused for now, because another process is being offered the connection.
    is_sealed: bool,
    session: SessionState,

    data: Deque<Bytes>,
    /// The size of all the buffers in `data`.
    data_len: usize,
    /// How many buffers have ever been added to `data`.
    added: u64,
    requests: Deque<QueuedRequest>,
    /// The size of all the closures in `requests`.
    calls_size: usize,
    /// The result of a read of a file, which goes ahead of all other mail.
    file_read: Option<io::Result<Bytes>>,

    /// The memory that the connection itself holds, when it last said.
    connection_memory: usize,
    /// The memory of the connection and its mail together, as the budget was last told.
    counted_memory: usize,
    /// Counts that memory instead, once the connection has left the budget.
    unfreed: Option<Unfreed>,
    status: Status,
    holds: Holds,
}

/// Mail other than data.
pub(super) enum Request {
    Call(Call),
    Close,
    End(CloseReason),
    FileRead(io::Result<Bytes>),
    /// The answer of `await_work` may have changed.
    ReviewWork,
}

struct QueuedRequest {
    request: Request,
    /// The value of `added` when the request came, which is its place among the data.
    place: u64,
}

/// What the mailbox still takes from senders.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Accepts {
    Nothing,
    Calls,
    Everything,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Live,
    /// The budget has chosen this connection to close, and no longer counts it.
    Evicted,
    /// The connection has ended.
    Closed,
}

// The calls for any thread.
impl Mailbox {
    pub(in crate::net::tcp::connection) fn accepts_data(&self) -> bool {
        lock(&self.state).accepts == Accepts::Everything
    }

    pub(in crate::net::tcp::connection) fn session_state(&self) -> SessionState {
        lock(&self.state).session
    }

    pub(in crate::net::tcp::connection) fn queued_bytes(&self) -> usize {
        let state = lock(&self.state);
        let waiting = if state.status == Status::Closed { 0 } else { state.data_len };
        waiting.saturating_add(self.connection_queue.load(Relaxed))
    }

    #[inline]
    pub(in crate::net::tcp::connection) fn send(&self, bytes: Bytes) -> Result<(), SendError> {
        let mut state = self.admit(Accepts::Everything, bytes.len())?;
        if !bytes.is_empty() {
            state.data_len += bytes.len();
            state.added += 1;
            state.data.push_back(bytes);
        }
        self.wake_and_recount(state)
    }

    #[inline]
    pub(in crate::net::tcp::connection) fn post(&self, call: Call) -> Result<(), SendError> {
        let mut state = self.admit(Accepts::Calls, 0)?;
        state.calls_size += size_of_val(&*call);
        state.push_request(Request::Call(call));
        self.wake_and_recount(state)
    }

    pub(in crate::net::tcp::connection) fn ask_to_close(&self) {
        let mut state = lock(&self.state);
        if state.accepts != Accepts::Nothing {
            state.accepts = Accepts::Nothing;
            state.push_request(Request::Close);
            self.wake(&mut state);
        }
    }

    pub(in crate::net::tcp::connection) fn deliver_file_read(&self, result: io::Result<Bytes>) {
        let mut state = lock(&self.state);
        if state.status != Status::Closed {
            debug_assert!(state.file_read.is_none(), "two reads of files were under way");
            state.file_read = Some(result);
            self.wake(&mut state);
        }
    }

    pub(in crate::net::tcp::connection) fn hold(&self, kind: HoldKind) {
        lock(&self.state).holds.add(kind);
    }

    pub(in crate::net::tcp::connection) fn release_hold(&self, kind: HoldKind) {
        let mut state = lock(&self.state);
        let needs_review = state.holds.release(kind);
        if needs_review && state.status != Status::Closed {
            self.request_review(&mut state);
        }
    }

    fn request_review(&self, state: &mut State) {
        state.holds.note_review_queued();
        state.push_request(Request::ReviewWork);
        self.wake(state);
    }

    /// Locks the mailbox for adding an item of `len` bytes, unless it must refuse that. Mail that would
    /// pass the send limit closes the connection.
    fn admit(&self, needs: Accepts, len: usize) -> Result<MutexGuard<'_, State>, SendError> {
        let mut state = lock(&self.state);
        if state.accepts < needs || state.is_sealed {
            return Err(SendError::Closed);
        }
        if state.mail_cost() + len > self.send_limit {
            state.accepts = Accepts::Nothing;
            state.push_request(Request::End(CloseReason::SendLimit));
            self.wake(&mut state);
            return Err(SendError::Limit);
        }
        Ok(state)
    }

    fn wake_and_recount(&self, mut state: MutexGuard<'_, State>) -> Result<(), SendError> {
        self.wake(&mut state);
        if self.recount(state) { Ok(()) } else { Err(SendError::Limit) }
    }

    fn wake(&self, state: &mut State) {
        if !state.is_wake_pending {
            state.is_wake_pending = true;
            let id = self.id;
            state.home.post_even_if_closed(move |cx| collect(cx, id));
        }
    }

    /// Tells the budget what is held now. Returns `false` if the connection is evicted.
    fn recount(&self, mut state: MutexGuard<'_, State>) -> bool {
        let Some((budget, this)) = &self.budget else { return true };
        let status = state.status;
        let mut memory = state.connection_memory.saturating_add(state.mail_memory());
        if status != Status::Live {
            self.count_as_unfreed(&mut state, mem::take(&mut memory));
        }
        let before = mem::replace(&mut state.counted_memory, memory);
        budget.change(self.id, this, before, memory);
        // Enforcing the budget locks the mailboxes that it evicts, and this may be one.
        drop(state);
        if memory > before && budget.is_exceeded() {
            budget.enforce();
            return lock(&self.state).status != Status::Evicted;
        }
        status != Status::Evicted
    }

    #[cold]
    fn count_as_unfreed(&self, state: &mut State, memory: usize) {
        let Some((budget, _)) = &self.budget else { return };
        if state.unfreed.is_none() && memory >= Budget::LEAST_COUNTED {
            state.unfreed = Some(Unfreed::new(Arc::clone(budget), state.home.clone(), self.id));
        }
        if let Some(unfreed) = &mut state.unfreed {
            unfreed.set(memory);
        }
    }
}

// The calls for the connection's own loop.
impl Mailbox {
    pub(super) fn new(
        id: ConnectionId,
        home: Handle,
        send_limit: usize,
        budget: Option<Arc<Budget>>,
    ) -> Arc<Mailbox> {
        let state = State {
            home,
            is_wake_pending: false,
            accepts: Accepts::Everything,
            is_sealed: false,
            session: SessionState::Open,
            data: Deque::default(),
            data_len: 0,
            added: 0,
            requests: Deque::default(),
            calls_size: 0,
            file_read: None,
            connection_memory: 0,
            counted_memory: 0,
            unfreed: None,
            status: Status::Live,
            holds: Holds::default(),
        };
        Arc::new_cyclic(|this: &Weak<Mailbox>| Mailbox {
            id,
            send_limit,
            budget: budget.map(|budget| (budget, this.clone() as Weak<dyn Evictable>)),
            connection_queue: AtomicUsize::new(0),
            state: Mutex::new(state),
        })
    }

    /// Notes what the connection itself holds. Returns `false` if the connection must close, to keep its
    /// server within its budget.
    pub(in crate::net::tcp::connection) fn report(
        &self,
        queued_bytes: usize,
        held_memory: usize,
    ) -> bool {
        self.connection_queue.store(queued_bytes, Relaxed);
        let mut state = lock(&self.state);
        state.connection_memory = held_memory;
        self.recount(state)
    }

    pub(in crate::net::tcp::connection) fn set_session_state(&self, session: SessionState) {
        lock(&self.state).session = session;
    }

    /// Says what the session has under way. Unless the work is done, a `ReviewWork` follows when that may
    /// have changed.
    pub(in crate::net::tcp::connection) fn await_work(&self, guards: Guards) -> Work {
        let mut state = lock(&self.state);
        let is_first_call = state.holds.begin_awaiting();
        // Work that has just finished may have left a call here, with its reply.
        if is_first_call && !state.requests.is_empty() {
            self.request_review(&mut state);
        }
        state.holds.work(guards)
    }

    /// Refuses all further mail. What is waiting can still be taken.
    pub(in crate::net::tcp::connection) fn refuse_all(&self) {
        lock(&self.state).accepts = Accepts::Nothing;
    }

    /// Makes the next mail wake `home`. Returns how many items are waiting.
    pub(super) fn begin_collecting(&self, home: Handle) -> usize {
        let mut state = lock(&self.state);
        state.home = home;
        state.is_wake_pending = false;
        let urgent =
            usize::from(state.file_read.is_some()) + usize::from(state.status == Status::Evicted);
        urgent + state.data.len() + state.requests.len()
    }

    /// Takes some of the data that is ahead of the first request, and that request too if no data is left
    /// ahead of it.
    ///
    /// So if a request closes the connection, the data behind it is still here for the close to find.
    pub(super) fn take_batch(&self) -> (Vec<Bytes>, Option<Request>) {
        let mut guard = lock(&self.state);
        let state = &mut *guard;
        if state.status == Status::Evicted {
            return (Vec::new(), Some(Request::End(CloseReason::MemoryBudget)));
        }
        if state.status == Status::Closed {
            return (Vec::new(), None);
        }
        if let Some(result) = state.file_read.take() {
            return (Vec::new(), Some(Request::FileRead(result)));
        }
        let after_request =
            state.requests.front_mut().map_or(0, |first| (state.added - first.place) as usize);
        let before_request = state.data.len().saturating_sub(after_request);
        let data: Vec<_> = state.data.by_ref().take(before_request.min(MAX_BUFFERS)).collect();
        let len = data.iter().map(Bytes::len).sum();
        state.data_len -= len;
        self.connection_queue.fetch_add(len, Relaxed);
        if data.len() < before_request {
            return (data, None);
        }
        let request = state.requests.pop_front().map(|first| first.request);
        match &request {
            Some(Request::ReviewWork) => state.holds.note_review_taken(),
            Some(Request::Call(call)) => state.calls_size -= size_of_val(&**call),
            _ => {}
        }
        state.free_emptied_queues();
        // Sending data makes the connection report, and a request may not.
        if data.is_empty() {
            self.recount(guard);
        }
        (data, request)
    }

    /// Refuses further data, and returns all that was accepted, with its size. It returns none that is not
    /// to be sent, after an eviction or the end.
    pub(in crate::net::tcp::connection) fn take_last_data(&self) -> (Deque<Bytes>, usize) {
        let mut state = lock(&self.state);
        if state.status != Status::Live {
            return (Deque::default(), 0);
        }
        state.accepts = state.accepts.min(Accepts::Calls);
        self.connection_queue.fetch_add(state.data_len, Relaxed);
        (mem::take(&mut state.data), mem::take(&mut state.data_len))
    }

    /// Refuses everything from now on, and drops the requests that were waiting. Returns whether data was
    /// waiting too. That stays until `take_remains`.
    pub(in crate::net::tcp::connection) fn close(&self, cx: &mut Context) -> bool {
        let mut state = lock(&self.state);
        state.accepts = Accepts::Nothing;
        state.status = Status::Closed;
        state.file_read = None;
        state.calls_size = 0;
        let requests = mem::take(&mut state.requests);
        let had_data = !state.data.is_empty();
        self.connection_queue.store(0, Relaxed);
        self.recount(state);
        if !requests.is_empty() {
            cx.drop_in_steps(requests);
        }
        had_data
    }

    /// Takes a closed mailbox's data, and the count of its connection's memory. Drop that when the memory
    /// has been freed.
    pub(in crate::net::tcp::connection) fn take_remains(&self) -> (Deque<Bytes>, Option<Unfreed>) {
        let mut state = lock(&self.state);
        state.connection_memory = 0;
        state.data_len = 0;
        (mem::take(&mut state.data), state.unfreed.take())
    }

    pub(in crate::net::tcp::connection) fn is_evicted(&self) -> bool {
        lock(&self.state).status == Status::Evicted
    }
}

// The calls for a handover.
#[cfg(all(feature = "handover", unix))]
impl Mailbox {
    /// Whether the session has yet to run a call, or to hear from work that it has started.
    pub(in crate::net::tcp::connection) fn has_work(&self) -> bool {
        lock(&self.state).has_work()
    }

    /// Refuses mail until `unseal`, and returns a copy of the data that is waiting. It does neither if that is
    /// over `room` bytes, or if the session has work.
    pub(in crate::net::tcp::connection) fn seal(&self, room: usize) -> Option<Bytes> {
        let mut state = lock(&self.state);
        if state.has_work() || state.data_len > room {
            return None;
        }
        state.is_sealed = true;
        let data: Vec<Bytes> = state.data.iter_from(0).cloned().collect();
        drop(state);
        Some(data.concat().into())
    }

    pub(in crate::net::tcp::connection) fn unseal(&self) {
        lock(&self.state).is_sealed = false;
    }
}

impl Evictable for Mailbox {
    fn evict(&self) {
        let mut state = lock(&self.state);
        if state.status == Status::Live {
            state.accepts = Accepts::Nothing;
            state.status = Status::Evicted;
            self.wake(&mut state);
            self.recount(state);
        }
    }

    fn free_data(&self) {
        let mut state = lock(&self.state);
        debug_assert!(state.status != Status::Live, "the data may yet be sent");
        state.data = freeing::free_unshared(mem::take(&mut state.data));
        state.data_len = 0;
        self.recount(state);
    }
}

impl State {
    #[cfg(all(feature = "handover", unix))]
    fn has_work(&self) -> bool {
        self.status != Status::Live
            || !self.requests.is_empty()
            || self.holds.work(Guards::Await) != Work::Done
    }

    /// What counts against the send limit.
    fn mail_cost(&self) -> usize {
        self.data_len + ITEM_OVERHEAD * (self.data.len() + self.requests.len())
    }

    /// The memory that is reserved for mail.
    fn mail_memory(&self) -> usize {
        self.mail_cost() + self.calls_size + self.data.spare_memory() + self.requests.spare_memory()
    }

    fn free_emptied_queues(&mut self) {
        if self.data.is_empty() && self.data.spare_memory() > MAX_SPARE {
            self.data = Deque::default();
        }
        if self.requests.is_empty() && self.requests.spare_memory() > MAX_SPARE {
            self.requests = Deque::default();
        }
    }

    fn push_request(&mut self, request: Request) {
        self.requests.push_back(QueuedRequest { request, place: self.added });
    }
}
