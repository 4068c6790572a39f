//! Closing gracefully: after the input that has already arrived, and after the session's work.
//!
//! When its server shuts down, a connection first makes its *final reads*: it delivers what the peer had
//! sent by then. Only then is the session told. The session usually answers with `close_when_done`.

use std::mem;

use super::filters::SessionState;
use super::input::{SHORT_READ, socket_has_input};
use super::{FollowUp, Guards, Io, Machine, Phase, Reading, SessionEvent, Work, Writing};
use crate::net::CloseReason;
use crate::net::tcp::limits::Deadline;

/// What a connection is waiting for before it closes.
#[derive(Default)]
pub(super) struct GracefulClose {
    /// The connection is to close when the session's work is done.
    pub(super) closes_when_done: bool,
    /// The output is another connection's input, so it is whole only when that has ended.
    is_joined: bool,
    /// The connection is to be reset once its peer has all the output.
    aborts_when_sent: bool,
    final_reads: FinalReads,
    /// The session has yet to be told of its server's shutdown.
    owes_shutdown_event: bool,
    /// The peer's stream ended where a filter says that it cannot.
    is_truncated: bool,
}

/// How many final reads a connection may still make.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum FinalReads {
    #[default]
    Done,
    /// The size of the socket's buffer has not been asked for yet.
    Unmeasured,
    /// This many reads would empty the socket's buffer. A peer that goes on sending gets no more.
    ReadsLeft(usize),
}

/// What the driver must do next about the final reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(in crate::net::tcp) enum FinalReadAction {
    /// Deliver the input that the machine holds, and ask again.
    DeliverHeld,
    /// Act as if the socket were readable, and ask again.
    Read,
    /// Tell the session if there is an event, and then pass a `WorkChanged` event and poll.
    Done(Option<SessionEvent>),
    /// Nothing. The final reads are over, or go on after a move or when an offloaded filter returns.
    Nothing,
}

impl GracefulClose {
    pub(super) fn has_final_reads(&self) -> bool {
        self.final_reads != FinalReads::Done
    }

    /// Whether nothing but `closes_when_done` has a say in how the stream ends.
    #[cfg(all(feature = "handover", unix))]
    pub(super) fn is_plain(&self) -> bool {
        !(self.is_joined || self.aborts_when_sent || self.is_truncated)
    }
}

impl Machine {
    /// Returns the next step in delivering the input that had arrived when the server began to shut down.
    pub(in crate::net::tcp) fn poll_final_reads(&mut self, io: &impl Io) -> FinalReadAction {
        if !self.has_final_reads() || self.is_moving || self.has_offloaded_filter() {
            return FinalReadAction::Nothing;
        }
        if self.owes_offer() || self.has_undecoded_input() {
            return FinalReadAction::DeliverHeld;
        }
        if self.wants_read() {
            if io.peek().is_ok() && self.take_final_read(io) {
                return FinalReadAction::Read;
            }
            self.note_caught_up();
        } else if self.reading == Reading::Paused && self.has_waiting_input(io) {
            // Input is still waiting, but the session is told now, since it may be the shutdown
            // that makes it resume.
        } else {
            self.note_caught_up();
        }
        let is_owed = mem::take(&mut self.rare_mut().graceful.owes_shutdown_event);
        FinalReadAction::Done((is_owed && self.is_open()).then_some(SessionEvent::Shutdown))
    }

    /// A second call changes only the deadline.
    pub(super) fn begin_shutdown(&mut self, deadline: Deadline) {
        if self.deadlines.shutdown().is_none() {
            let graceful = &mut self.rare_mut().graceful;
            graceful.final_reads = FinalReads::Unmeasured;
            graceful.owes_shutdown_event = true;
        }
        self.deadlines.set_shutdown(deadline);
    }

    /// Closes the connection if it was waiting for the session's work, and need wait no longer.
    pub(super) fn review_work(&mut self, io: &mut impl Io) -> FollowUp {
        if !self.closes_when_done() {
            return FollowUp::Nothing;
        }
        // A joined connection's work is done when both streams have ended, and then it closes by itself.
        if self.is_joined() && !self.is_truncated() && !self.has_refused_input() {
            return FollowUp::Poll;
        }
        // A guard may be kept for good, and must not keep a peer that has passed a limit.
        let is_refused = self.has_refused_input();
        let work = io.await_work(if is_refused { Guards::Ignore } else { Guards::Await });
        // Once sending has ended, the work has no way to reply.
        let work = if self.can_send() { work } else { Work::Done };
        // In a shutdown, the grace period is the limit instead of the work timeout.
        if work == Work::Pending && self.deadlines.shutdown().is_none() {
            self.deadlines.start_work_timeout(io.now());
        } else {
            self.deadlines.stop_work_timeout();
        }
        if work == Work::Done && !self.has_final_reads() {
            if self.is_truncated() || is_refused {
                self.withhold_end_markers();
            }
            self.close(io);
        }
        FollowUp::Poll
    }

    /// The peer's stream has ended where a filter says that it cannot. The peer may still be reading, so
    /// the session's work may reply, as after any other end of the stream.
    pub(super) fn close_truncated(&mut self, io: &mut impl Io) -> FollowUp {
        self.reading = Reading::Ended;
        self.rare_mut().graceful.is_truncated = true;
        self.close_when_done(io)
    }

    pub(super) fn is_truncated(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.graceful.is_truncated)
    }

    pub(in crate::net::tcp) fn note_joined(&mut self) {
        self.rare_mut().graceful.is_joined = true;
        self.deadlines.stop_work_timeout();
    }

    /// Whether the connection is joined, and more may yet come from its partner.
    pub(super) fn awaits_partner(&self) -> bool {
        self.is_joined() && self.writing == Writing::Open
    }

    fn is_joined(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.graceful.is_joined)
    }

    /// Like `close`, but the stream ends in a reset, so that the peer cannot take it for whole.
    pub(in crate::net::tcp) fn abort_when_sent(&mut self, io: &mut impl Io) {
        // A stream that has been closed in order is whole.
        if self.is_open() {
            self.withhold_end_markers();
            self.rare_mut().graceful.aborts_when_sent = true;
            self.close(io);
        }
    }

    /// Whether `abort_when_sent` has written everything. A reset destroys what the peer has yet to
    /// acknowledge, so it waits for that.
    #[inline]
    pub(super) fn is_ready_to_abort(&self) -> bool {
        self.phase == Phase::Closing
            && self.rare.as_ref().is_some_and(|rare| rare.graceful.aborts_when_sent)
            && self.queued_bytes() == 0
    }

    pub(super) fn abort_if_acknowledged(&mut self, io: &mut impl Io) {
        if io.unacknowledged() == 0 || io.take_reset().is_some() {
            self.end(CloseReason::Aborted);
        }
    }

    /// Like `close`, for a session that its loop's end has closed.
    pub(super) fn close_as_orphan(&mut self, io: &mut impl Io) {
        if self.awaits_partner() {
            self.abort_when_sent(io);
        }
        self.withhold_end_markers();
        self.begin_closing();
        self.rare_mut().reason = Some(CloseReason::Shutdown);
        self.finish_sending(io);
    }

    /// Ends the connection because the grace period or the loop is over.
    pub(super) fn cut_off(&mut self) {
        // A peer whose reply is still being worked on must not see a clean end.
        if self.closes_when_done() && self.can_send() {
            self.note_cut_short();
        }
        self.end(CloseReason::Shutdown);
    }

    /// With filters, the connection has looked ahead, so whatever is still in the socket is theirs.
    fn has_waiting_input(&self, io: &impl Io) -> bool {
        self.holds_decoded_input() || (!self.is_filtered && socket_has_input(io))
    }

    /// Counts one read against the allowance. Returns `false` if none is left.
    fn take_final_read(&mut self, io: &impl Io) -> bool {
        let final_reads = &mut self.rare_mut().graceful.final_reads;
        let left = match *final_reads {
            FinalReads::Done => return false,
            // The extra read finds the end of the stream, which may be what ends the request.
            FinalReads::Unmeasured => io.receive_capacity().div_ceil(SHORT_READ) + 1,
            FinalReads::ReadsLeft(left) => left,
        };
        *final_reads = FinalReads::ReadsLeft(left.saturating_sub(1));
        left > 0
    }

    fn note_caught_up(&mut self) {
        self.rare_mut().graceful.final_reads = FinalReads::Done;
        // A handshake that still waits for its peer has no request behind it, and is given up.
        if self.session_state() == SessionState::Unopened {
            self.end(CloseReason::Shutdown);
        }
    }

    /// An end marker tells the peer that it has everything, which only the session may say.
    fn withhold_end_markers(&mut self) {
        if self.is_filtered && self.writing == Writing::Open {
            self.filters_mut().skip_finish();
        }
    }
}
