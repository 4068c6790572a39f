//! Taking datagrams from a socket in batches, and delivering them one a step.
//!
//! A batch is what one system call returns: several messages. A message is one datagram, or several
//! from one peer that the system has merged (GRO).

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::prepared::PreparedSocket;
use super::shared_port::SharedPort;
use super::spare_inboxes::SpareInboxes;
use super::stamp_clock::{ClockReading, StampClock};
use crate::Context;
use crate::collections::Deque;
use crate::event_loop::layer::BacklogId;
use crate::net::is_transient;
use crate::net::udp::datagram::{Datagram, Ecn, Route};
use crate::net::udp::stats::Counters;
use crate::platform::Socket;
use crate::sys::datagram::{Inbox, MESSAGE_BUFFER_SIZE, MessageHeader};

/// The system takes about this long to hand over a message, plus the time to copy it.
const MESSAGE_NANOS: u128 = 1_000;
const BYTES_COPIED_PER_NANO: u128 = 8;

/// A datagram that was waiting before the socket came to its loop is taken to be no older than this.
const MAX_AGE_AT_START: Duration = Duration::from_secs(10);

/// The receiving half of a socket.
pub(super) struct Receiver {
    socket: Arc<Socket>,
    counters: Arc<Counters>,
    shared_port: SharedPort,
    max_datagram_size: usize,
    /// Whether the socket is bound to the wildcard address. Only then does a datagram's route need the
    /// local address to reply from.
    is_wildcard: bool,
    /// Converts the system's arrival times. `None` if the socket does not ask for them.
    stamp_clock: Option<RefCell<StampClock>>,
    state: Cell<State>,
    /// Whether a full batch may be followed by another, without waiting for the next event.
    may_take_second_batch: Cell<bool>,
    /// Nothing is being read, perhaps because another process is, so what is in the socket is not waited for.
    is_paused: Cell<bool>,
    /// The message that is being delivered. `None` if its datagrams are to be skipped.
    message: RefCell<Option<CurrentMessage>>,
    /// The mean size of the last batch's messages, which predicts the cost of the next.
    mean_message_size: Cell<usize>,
    /// A lower bound on how much of the system's buffer has been freed by all the batches so far.
    total_taken: Cell<u64>,
    waiters: RefCell<Deque<Waiter>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The last batch emptied the socket, and has been delivered.
    CaughtUp,
    /// The last batch has been delivered. It was full, so more may be waiting.
    Behind,
    /// A batch is being delivered.
    Delivering,
}

/// What the datagrams of one message have in common.
struct CurrentMessage {
    /// Each of its datagrams, apart from the payload.
    template: Datagram<'static>,
    /// They are all whole and within the size limit, and have been counted as received. If not, each
    /// is checked and counted in turn.
    is_counted: bool,
}

/// A callback that waits until the datagrams which were in the socket have been delivered.
///
/// That is so when the socket is empty. Under a flood it never is, but once a whole buffer's worth has
/// been taken, the old datagrams must have been among it.
struct Waiter {
    /// The value of `total_taken` by which a whole buffer's worth has been taken.
    ready_at: u64,
    callback: Box<dyn FnOnce(&mut Context)>,
}

impl Receiver {
    pub(super) fn new(
        cx: &Context,
        prepared: &PreparedSocket,
        counters: Arc<Counters>,
    ) -> Rc<Receiver> {
        let earliest = cx.now().checked_sub(MAX_AGE_AT_START).unwrap_or(cx.now());
        let stamp_clock = if prepared.stamps_arrivals {
            Some(RefCell::new(StampClock::new(ClockReading::take(|| cx.now()), earliest)))
        } else {
            None
        };
        Rc::new(Receiver {
            socket: Arc::clone(&prepared.socket),
            counters,
            shared_port: prepared.shared_port.clone(),
            max_datagram_size: prepared.max_datagram_size,
            is_wildcard: prepared.address.ip().is_unspecified(),
            stamp_clock,
            state: Cell::new(State::CaughtUp),
            may_take_second_batch: Cell::new(false),
            is_paused: Cell::new(false),
            message: RefCell::new(None),
            mean_message_size: Cell::new(0),
            total_taken: Cell::new(0),
            waiters: RefCell::default(),
        })
    }

    /// The socket that joins groups, and delivers their datagrams, for all that share this one's port.
    pub(super) fn port_leader(&self) -> Arc<Socket> {
        self.shared_port.leader(&self.socket)
    }

    /// Has `f` called with each datagram of up to two batches. A panic in `f` loses only that datagram.
    pub(super) fn handle_readable(
        self: &Rc<Self>,
        cx: &mut Context,
        f: &Rc<RefCell<impl FnMut(&mut Context, Datagram<'_>) + 'static>>,
    ) {
        if self.state.get() == State::Delivering {
            self.note_backlog(cx, 0);
        } else {
            self.may_take_second_batch.set(true);
            self.take_batch(cx, f);
        }
    }

    /// Takes no more batches for the callback that `handle_readable` was last given. The rest of the
    /// batch in hand is still delivered.
    pub(super) fn stop(&self) {
        self.may_take_second_batch.set(false);
    }

    pub(super) fn pause(self: &Rc<Self>, cx: &mut Context) {
        self.is_paused.set(true);
        if self.check_caught_up() && !self.waiters.borrow().is_empty() {
            self.run_ready_waiters(cx);
        }
    }

    pub(super) fn resume(&self) {
        self.is_paused.set(false);
    }

    pub(super) fn drop_waiters(&self, cx: &mut Context) {
        let mut waiters = self.waiters.take();
        cx.drop_in_steps(std::iter::from_fn(move || waiters.pop_front()));
    }

    /// Runs `f` once all that was in the socket at its last readable event has been delivered. If that is
    /// so already, `f` runs inline.
    pub(super) fn after_known_input(
        &self,
        cx: &mut Context,
        f: impl FnOnce(&mut Context) + 'static,
    ) {
        if self.check_caught_up() {
            f(cx);
        } else {
            let ready_at = self.total_taken.get() + self.capacity() as u64;
            self.waiters.borrow_mut().push_back(Waiter { ready_at, callback: Box::new(f) });
        }
    }

    /// Runs `f` once all that is in the socket now has been delivered, even if no event has reported it.
    pub(super) fn after_all_input(
        self: &Rc<Self>,
        cx: &mut Context,
        f: impl FnOnce(&mut Context) + 'static,
    ) {
        let this = Rc::downgrade(self);
        self.after_known_input(cx, move |cx| {
            let Some(this) = this.upgrade() else { return };
            // More may have come since the last batch was taken, so have the socket asked again.
            if this.state.get() == State::CaughtUp {
                this.state.set(State::Behind);
            }
            this.after_known_input(cx, f);
        });
    }

    /// Takes a batch from the system, and starts to deliver it.
    fn take_batch(
        self: &Rc<Self>,
        cx: &mut Context,
        f: &Rc<RefCell<impl FnMut(&mut Context, Datagram<'_>) + 'static>>,
    ) {
        debug_assert!(self.state.get() != State::Delivering, "two batches would be interleaved");
        self.state.set(State::Delivering);
        let mut inbox = cx.layer::<SpareInboxes>().take();
        self.fill(cx, &mut inbox);
        let now = cx.now();
        self.account_for_batch(cx, &inbox);

        let this = Rc::clone(self);
        let f = Rc::clone(f);
        let mut undelivered = Some(inbox);
        cx.run_in_steps(move |cx| {
            if let Some(inbox) = &mut undelivered
                && let Some(datagram) = this.next_datagram(inbox, now)
            {
                cx.contain(|cx| f.borrow_mut()(cx, datagram));
            }
            let Some(emptied) = undelivered.take_if(|inbox| inbox.is_empty()) else {
                return ControlFlow::Continue(());
            };
            this.end_batch(cx, emptied);
            if this.state.get() == State::Behind && this.may_take_second_batch.get() {
                this.take_second_batch_soon(cx, Rc::clone(&f));
            }
            ControlFlow::Break(())
        });
    }

    /// Takes the batch in a step of its own, so that a timer that is due can come first.
    fn take_second_batch_soon(
        self: &Rc<Self>,
        cx: &mut Context,
        f: Rc<RefCell<impl FnMut(&mut Context, Datagram<'_>) + 'static>>,
    ) {
        let this = Rc::clone(self);
        cx.run_in_steps(move |cx| {
            if this.state.get() == State::Behind && this.may_take_second_batch.get() {
                this.may_take_second_batch.set(false);
                this.take_batch(cx, &f);
            }
            ControlFlow::Break(())
        });
    }

    /// Makes the system call, for few enough messages not to make the next timer late.
    #[inline]
    fn fill(&self, cx: &Context, inbox: &mut Inbox) {
        let nanos_each =
            MESSAGE_NANOS + self.mean_message_size.get() as u128 / BYTES_COPIED_PER_NANO;
        let affordable = cx.time_to_next_timer().as_nanos() / nanos_each;
        let max_messages = affordable.try_into().unwrap_or(usize::MAX);
        if let Err(error) = self.socket.fill_inbox(inbox, max_messages)
            && !is_transient(&error)
        {
            // The error is the ICMP reply to an earlier datagram, and reading it has cleared it.
            self.counters.note_error(&error);
        }
    }

    #[inline]
    fn account_for_batch(&self, cx: &mut Context, inbox: &Inbox) {
        if let Some(clock) = &self.stamp_clock {
            clock.borrow_mut().begin_batch(ClockReading::take(|| cx.now()));
        }
        let (messages, bytes) = inbox.size();
        self.counters.bytes_received.add(bytes);
        self.counters.control_truncated.add(inbox.control_truncated_count());
        if messages == 0 {
            self.may_take_second_batch.set(false);
        }
        self.mean_message_size.set(bytes / messages.max(1));
        let taken = bytes + self.socket.message_overhead() * messages;
        self.total_taken.set(self.total_taken.get() + taken as u64);
        if inbox.may_have_left_some() {
            self.note_backlog(cx, taken);
        }
    }

    /// Tells the loop that input is still waiting here, so that it holds back its timeouts.
    fn note_backlog(&self, cx: &mut Context, taken: usize) {
        cx.note_backlog(BacklogId::of(self), taken, || self.capacity());
    }

    /// The most that the socket can hold, in the units of `total_taken`.
    fn capacity(&self) -> usize {
        self.socket.recv_buffer_size().unwrap_or_default() + MESSAGE_BUFFER_SIZE
    }

    /// Takes one datagram out of `inbox`. Returns `None` if there is none, or if it is to be skipped.
    #[inline(always)]
    fn next_datagram<'a>(&self, inbox: &'a mut Inbox, now: Instant) -> Option<Datagram<'a>> {
        if let Some(header) = inbox.begin_message() {
            self.begin_message(header, now);
        }
        let (data, is_truncated) = inbox.next()?;
        let message = self.message.borrow();
        let CurrentMessage { template, is_counted } = message.as_ref()?;
        if !is_counted {
            if is_truncated || data.len() > self.max_datagram_size {
                self.counters.truncated.add(1);
                return None;
            }
            self.counters.received.add(1);
        }
        Some(Datagram { data, ..*template })
    }

    /// Works out, once for the message, what its datagrams have in common.
    #[inline]
    fn begin_message(&self, header: MessageHeader<'_>, now: Instant) {
        let metadata = header.metadata;
        let is_duplicate = metadata.is_for_many && !Arc::ptr_eq(&self.port_leader(), &self.socket);
        let peer = match header.from {
            Some(peer) if !is_duplicate => peer,
            _ => {
                *self.message.borrow_mut() = None;
                return;
            }
        };
        let is_counted = !header.truncated && header.size <= self.max_datagram_size;
        if is_counted {
            self.counters.received.add(header.datagrams);
        }
        let local = if self.is_wildcard { metadata.local } else { None };
        let interface = if self.is_wildcard { metadata.interface } else { None };
        let arrived = match (&self.stamp_clock, metadata.stamp) {
            (Some(clock), Some(stamp)) => clock.borrow_mut().instant_of(stamp),
            _ => now,
        };
        let template = Datagram {
            data: &[],
            route: Route { peer, local, interface, mark: Ecn::NotEct },
            ecn: Ecn::from_traffic_class(metadata.traffic_class),
            arrived,
        };
        *self.message.borrow_mut() = Some(CurrentMessage { template, is_counted });
    }

    fn end_batch(self: &Rc<Self>, cx: &mut Context, inbox: Inbox) {
        debug_assert!(self.state.get() == State::Delivering, "no batch was being delivered");
        if inbox.may_have_left_some() {
            self.state.set(State::Behind);
        } else {
            self.state.set(State::CaughtUp);
            if let Some(clock) = &self.stamp_clock {
                clock.borrow_mut().note_emptied();
            }
        }
        cx.layer::<SpareInboxes>().put_back(inbox);
        if !self.waiters.borrow().is_empty() {
            self.run_ready_waiters(cx);
        }
    }

    /// Runs the waiters that the batches so far have satisfied, one a step.
    fn run_ready_waiters(self: &Rc<Self>, cx: &mut Context) {
        let reached = if self.check_caught_up() { u64::MAX } else { self.total_taken.get() };
        let this = Rc::clone(self);
        // A waiter that is added from now on waits for later input, so it must not run here.
        let mut candidates = self.waiters.borrow().len();
        cx.run_in_steps(move |cx| {
            if candidates > 0
                && let Some(waiter) = this.pop_waiter(reached)
            {
                candidates -= 1;
                (waiter.callback)(cx);
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
    }

    /// The first waiter, if it is ready once `total_taken` has `reached` that value.
    fn pop_waiter(&self, reached: u64) -> Option<Waiter> {
        let mut waiters = self.waiters.borrow_mut();
        if waiters.front_mut()?.ready_at <= reached { waiters.pop_front() } else { None }
    }

    /// Whether all known input has been delivered. After a full batch, this asks the system.
    fn check_caught_up(&self) -> bool {
        if self.state.get() == State::Behind
            && (self.is_paused.get() || self.socket.has_no_datagram())
        {
            self.state.set(State::CaughtUp);
        }
        self.state.get() == State::CaughtUp
    }
}
