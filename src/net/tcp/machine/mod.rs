//! One connection's states and rules.
//!
//! The machine owns no socket, clock or loop, and never calls the session. The driver passes it what
//! has happened, and it returns what the driver must do next:
//!
//! | the driver calls | when | and gets |
//! | --- | --- | --- |
//! | [`handle_readable`] | the socket is readable | an [`Arrival`]: bytes to offer or to decode |
//! | [`owed_offer`], [`owed_decoding`] | delivery goes on after a break | the same, for input that the machine holds |
//! | [`poll_decoding`] | it has [`Encoded`] bytes | the next thing that comes out of the filters |
//! | [`handle_offer`] | it has [`Plain`] bytes | the first [`Message`] for `on_data` |
//! | [`handle_used`] | `on_data` has returned | the next `Message` |
//! | [`handle_timeout`] | the deadline has passed | a timeout to ask the session about |
//! | [`handle_timeout_answer`] | `on_timeout` has returned | |
//! | [`handle_event`] | anything else has happened | a [`FollowUp`] |
//! | [`poll_final_reads`], [`poll_relocation`] | long work gets its next step | whether there is more |
//! | [`poll_action`] | a call has asked to be polled | an [`Action`], and at last what to wait for |
//! | [`finish`] | the action was `Finish` | the reason for the end, and what is left to dispose of |
//!
//! A call that must follow another takes a value which only that other call can make, so the calls cannot
//! be written in a wrong order. Where the next move depends on the result of a system call, as it does
//! after a partial write, the machine makes that call through the [`Io`] that it is lent.
//!
//! `commands`, `send`, `shaping` and `queries` have the calls behind the public `Connection`. Everything else is
//! private, including the filters.
//!
//! [`handle_readable`]: Machine::handle_readable
//! [`owed_offer`]: Machine::owed_offer
//! [`owed_decoding`]: Machine::owed_decoding
//! [`poll_decoding`]: Machine::poll_decoding
//! [`handle_offer`]: Machine::handle_offer
//! [`handle_used`]: Machine::handle_used
//! [`handle_timeout`]: Machine::handle_timeout
//! [`handle_timeout_answer`]: Machine::handle_timeout_answer
//! [`handle_event`]: Machine::handle_event
//! [`poll_final_reads`]: Machine::poll_final_reads
//! [`poll_relocation`]: Machine::poll_relocation
//! [`poll_action`]: Machine::poll_action
//! [`finish`]: Machine::finish

// The machine's parts, each a type of its own.
mod deadlines;
mod filters;
mod gathered;
mod input_buffer;
mod io;
mod outbox;

// The machine's methods, by subject.
mod close;
mod commands;
mod decode;
mod departure;
mod encode;
mod events;
mod gather;
#[cfg(all(feature = "handover", unix))]
mod handover;
mod input;
mod offer;
mod output;
mod poll;
mod queries;
mod send;
mod shaping;
mod shutdown;
mod timeouts;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

pub(super) use self::close::{Ended, Role, Teardown};
use self::deadlines::Deadlines;
pub(super) use self::decode::{DecodeAction, Decoding, Encoded};
pub(super) use self::events::ConnectionEvent;
use self::filters::FilterStack;
pub(super) use self::filters::{OffloadedFilter, SessionState};
use self::gathered::Gathered;
use self::input_buffer::{InputBuffer, SpentBuffers};
pub(super) use self::io::{Guards, Io, Work};
pub(super) use self::offer::{Message, Offer, OfferAction, Plain};
pub(super) use self::outbox::FilePart;
use self::outbox::Outbox;
pub(super) use self::poll::{Action, Wait, WaitFor};
pub(super) use self::shaping::OutputTime;
use self::shaping::Shaping;
pub(super) use self::shutdown::FinalReadAction;
use self::shutdown::GracefulClose;
use super::limits::Limits;
use crate::event_loop::layer::BatchId;
use crate::net::CloseReason;

/// The state of one connection, apart from its socket and its session.
pub(super) struct Machine {
    phase: Phase,
    reading: Reading,
    writing: Writing,
    /// The queue has passed the high water mark, and the session has yet to hear that it has drained.
    is_backed_up: bool,
    /// A move to another loop has been asked for.
    is_moving: bool,
    /// Whether `rare` has filters. This copy spares an ordinary message from following the pointer.
    is_filtered: bool,
    /// Whether `limits` has a framing, copied for the same reason.
    is_framed: bool,
    /// Whether `rare` may have a merge delay or a rate limit, noted for the same reason.
    is_shaped: bool,
    /// The input is on loan to the session, in an [`Offer`].
    is_offering: bool,
    /// The session has more input coming in this offer, so its replies wait to share a write.
    has_more_input: bool,
    /// The session has sent something in this offer.
    has_replied: bool,
    /// The size of a message that had others behind it in the last offer, or zero.
    pipelined_len: u16,
    /// The batch of callbacks that made the latest send.
    last_batch: Option<BatchId>,
    /// `None` while nothing is held, so that an idle connection owns no buffer.
    buffers: Option<Box<Buffers>>,
    deadlines: Deadlines,
    limits: Arc<Limits>,
    rare: Option<Box<Rare>>,
}

/// The bytes that a connection holds in either direction.
#[derive(Default)]
struct Buffers {
    /// Input that the session has not used.
    input: Option<InputBuffer>,
    /// How much of `input` is known not to hold a whole message.
    searched: usize,
    /// `input` has started a relocation, and the driver has yet to be told.
    must_relocate: bool,
    spent: SpentBuffers,
    /// Sends are gathered only while the outbox is empty.
    gathered: Gathered,
    outbox: Outbox,
}

/// What only a connection that has filters, holds its output back, counts its session's memory, or is
/// ending needs.
#[derive(Default)]
struct Rare {
    filters: Option<FilterStack>,
    shaping: Option<Box<Shaping>>,
    /// Why the connection has refused its input, is closing, or has ended.
    reason: Option<CloseReason>,
    /// The error that showed that the peer has gone.
    failure: Option<std::io::Error>,
    /// Bytes that were meant for the peer have been dropped.
    is_cut_short: bool,
    graceful: GracefulClose,
    /// What the session says that it holds, for the memory budget.
    session_memory: usize,
}

/// How far the connection is through its life. It only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Open,
    /// The queue is being flushed, and input is thrown away.
    Closing,
    /// The connection has ended, and `poll_action` has yet to say so.
    Over,
    /// `poll_action` has returned [`Action::Finish`].
    Reported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reading {
    Open,
    Paused,
    /// The session must be offered the held input before the next read. A pause, a move, a timer or a
    /// change of framing came between the two.
    Owed,
    /// The peer has passed a limit. The session gets no more input, and the connection is to close.
    Refused,
    /// The peer has finished sending.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Writing {
    Open,
    /// The session will send no more. The stream ends once everything has been written.
    Ending,
    Ended,
    /// The peer has gone. What it sent before that is still delivered.
    Failed,
}

/// What the driver must do after a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(super) enum FollowUp {
    Nothing,
    /// Call [`Machine::poll_action`].
    Poll,
    /// Tell the session, and then poll.
    Notify(SessionEvent),
    /// Deliver the input that the machine holds, once the timers that are due have run.
    DeliverLater,
}

/// What became of a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(super) enum Sent {
    /// The bytes have been written or gathered.
    Taken,
    /// Sending had ended.
    Refused,
    /// The driver must poll. The bytes are on their way if the connection can still send after that.
    Poll,
}

/// What came of [`Machine::handle_readable`].
#[must_use]
pub(super) enum Arrival {
    /// The buffer has bytes for the session.
    Plain(Plain),
    /// The buffer has bytes for the filters, or the filters have the end of the stream to pass on.
    Encoded(Encoded),
    /// Nothing was read, because the filters are not ready for more. After the follow-up, deliver the
    /// input that the machine holds.
    Held(FollowUp),
    /// There are no bytes to deliver.
    Empty(FollowUp),
}

/// A call of the session that has no arguments and no result. Each is named after its method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SessionEvent {
    Open,
    Handshake,
    Drain,
    Eof,
    Shutdown,
}

impl Buffers {
    /// The memory that is reserved, whether or not it is used.
    fn memory(&self) -> usize {
        let input = self.input.as_ref().map_or(0, InputBuffer::memory);
        input + self.gathered.memory() + self.outbox.memory()
    }

    /// Frees the output buffers that hold nothing.
    fn free_emptied(&mut self) {
        if self.gathered.is_empty() {
            self.gathered = Gathered::default();
        }
        if self.outbox.is_empty() {
            self.outbox = Outbox::default();
        }
    }
}

impl Machine {
    pub(super) fn new(limits: Arc<Limits>, now: Instant) -> Machine {
        Machine {
            phase: Phase::Open,
            reading: Reading::Open,
            writing: Writing::Open,
            is_backed_up: false,
            is_moving: false,
            is_filtered: false,
            is_framed: limits.framing.is_some(),
            is_shaped: false,
            is_offering: false,
            has_more_input: false,
            has_replied: false,
            pipelined_len: 0,
            last_batch: None,
            buffers: None,
            deadlines: Deadlines::new(&limits, now),
            limits,
            rare: None,
        }
    }

    #[inline]
    fn buffers_mut(&mut self) -> &mut Buffers {
        self.buffers.get_or_insert_default()
    }

    #[inline]
    fn rare_mut(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    #[inline]
    fn outbox(&self) -> Option<&Outbox> {
        self.buffers.as_ref().map(|buffers| &buffers.outbox)
    }

    /// The gathered sends, if there are any.
    #[inline]
    fn gathered(&self) -> Option<&Gathered> {
        Some(&self.buffers.as_ref()?.gathered).filter(|gathered| !gathered.is_empty())
    }

    #[inline]
    fn gathered_len(&self) -> usize {
        self.buffers.as_ref().map_or(0, |buffers| buffers.gathered.len())
    }

    #[inline]
    fn filters(&self) -> Option<&FilterStack> {
        if self.is_filtered { self.rare.as_ref()?.filters.as_ref() } else { None }
    }

    #[inline]
    fn filters_mut(&mut self) -> &mut FilterStack {
        debug_assert!(self.is_filtered, "the connection has no filters");
        self.rare_mut().filters.get_or_insert_default()
    }

    #[inline]
    fn is_handshaking(&self) -> bool {
        self.filters().is_some_and(FilterStack::is_handshaking)
    }
}
