//! What a connection does when one of its deadlines passes.

use std::io::{self, ErrorKind};
use std::time::Instant;

use super::deadlines::Awaiting;
use super::filters::{FilterStack, SessionState};
use super::{Io, Machine, Phase, Reading, Writing};
use crate::net::CloseReason;
use crate::net::tcp::limits::{AfterTimeout, TimeoutKind};

/// A timeout that the session must be asked about. Answer with [`Machine::handle_timeout_answer`].
#[must_use]
pub(in crate::net::tcp) struct Expired(TimeoutKind);

impl Expired {
    pub(in crate::net::tcp) fn kind(&self) -> TimeoutKind {
        self.0
    }
}

impl Machine {
    /// Acts on the first deadline that has passed, if any has. The driver must then poll.
    ///
    /// `caught_up` is a time by which all input that had arrived has been read. Deadlines are compared
    /// with that, so that a stall of the loop causes no false timeout.
    pub(in crate::net::tcp) fn handle_timeout(
        &mut self,
        caught_up: Instant,
        io: &mut impl Io,
    ) -> Option<Expired> {
        // The system reports room only once there is a good deal, which can take a slow reader longer
        // than the send timeout.
        self.flush(io);
        let now = io.now();
        if self.next_sample().is_some_and(|at| at <= now) {
            self.deadlines.note_unacknowledged(io.unacknowledged(), now);
        }
        if self.is_merging() {
            // The session is sending, and only the merge delay keeps that from showing.
            self.deadlines.restart(TimeoutKind::Idle, now);
        }
        if self.has_undecoded_input() || (self.owes_offer() && self.holds_input()) {
            // The session is still working through its input, and more may be waiting behind that.
            self.deadlines.note_input(|| now);
        }

        if self.deadlines.shutdown().flatten().is_some_and(|at| at <= caught_up) {
            self.cut_off();
            return None;
        }
        if self.handshake_deadline().is_some_and(|at| at <= caught_up) {
            self.expire_handshake(now);
            return None;
        }
        let (kind, _) = self
            .deadlines
            .timeouts(&self.limits, self.awaiting())
            .find(|&(_, at)| at <= caught_up)?;
        if self.is_open() && self.session_state() == SessionState::Open {
            return Some(Expired(kind));
        }
        self.end_for_timeout(kind);
        None
    }

    /// Takes what `on_timeout` has returned. The driver must then poll.
    pub(in crate::net::tcp) fn handle_timeout_answer(
        &mut self,
        expired: Expired,
        answer: AfterTimeout,
        io: &impl Io,
    ) {
        match answer {
            AfterTimeout::Wait => self.deadlines.restart(expired.0, io.now()),
            AfterTimeout::Close => self.end_for_timeout(expired.0),
        }
    }

    /// When `handle_timeout` next has something to do.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let timeouts = self.deadlines.timeouts(&self.limits, self.awaiting()).map(|(_, at)| at);
        let others =
            [self.deadlines.shutdown().flatten(), self.handshake_deadline(), self.next_sample()];
        timeouts.chain(others.into_iter().flatten()).min()
    }

    pub(super) fn awaiting(&self) -> Awaiting {
        match (self.phase, self.reading, self.writing) {
            _ if self.has_offloaded_filter() => Awaiting::OffloadedFilter,
            (Phase::Open, Reading::Open | Reading::Owed, _) => Awaiting::Input,
            (Phase::Open, Reading::Paused, Writing::Failed) => Awaiting::ResumeAfterReset,
            // The same grace bounds the search for the peer's end marker.
            (Phase::Closing, _, Writing::Failed) => Awaiting::ResumeAfterReset,
            _ => Awaiting::Nothing,
        }
    }

    fn next_sample(&self) -> Option<Instant> {
        self.deadlines.next_sample(&self.limits, self.awaiting())
    }

    /// Ends the connection, unless the input that has arrived may yet complete the handshake.
    fn expire_handshake(&mut self, now: Instant) {
        let is_busy = self.has_offloaded_filter() || self.has_undecoded_input();
        if is_busy && self.filters_mut().note_handshake_overdue(now) {
            return;
        }
        let message = format!("the handshake took more than {:?}", self.limits.handshake_timeout);
        self.end(CloseReason::Error(io::Error::new(ErrorKind::TimedOut, message)));
    }

    fn handshake_deadline(&self) -> Option<Instant> {
        self.filters().and_then(FilterStack::handshake_deadline)
    }

    fn end_for_timeout(&mut self, kind: TimeoutKind) {
        match kind {
            TimeoutKind::Idle => self.end(CloseReason::IdleTimeout),
            TimeoutKind::Receive => self.end(CloseReason::ReceiveTimeout),
            TimeoutKind::Send => self.end(CloseReason::SendTimeout),
            TimeoutKind::Work => self.end(CloseReason::WorkTimeout),
            TimeoutKind::PausedAfterReset => self.end_in_failure(),
        }
    }
}
