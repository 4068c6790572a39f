//! What the driver and the session can ask about a connection. No query changes anything.

use super::filters::{FilterStack, SessionState};
use super::outbox::Outbox;
use super::{Machine, Phase, Reading, Writing};
use crate::net::tcp::filter::Filter;

impl Machine {
    /// Whether the connection has neither ended nor begun to close.
    #[inline]
    pub(in crate::net::tcp) fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// Whether the connection has ended.
    #[inline]
    pub(in crate::net::tcp) fn is_over(&self) -> bool {
        self.phase >= Phase::Over
    }

    /// Whether the session's sends are still accepted.
    #[inline]
    pub(in crate::net::tcp) fn can_send(&self) -> bool {
        self.writing == Writing::Open && !self.is_over()
    }

    /// Whether the session is to hear nothing more on this loop.
    #[inline]
    pub(in crate::net::tcp) fn is_moving(&self) -> bool {
        self.is_moving && self.is_open()
    }

    /// Whether the peer's stream has ended, and the session has been told.
    pub(in crate::net::tcp) fn has_peer_finished(&self) -> bool {
        self.reading == Reading::Ended
    }

    #[inline]
    pub(in crate::net::tcp) fn is_backed_up(&self) -> bool {
        self.is_backed_up
    }

    /// Whether the session has had `on_open`, or still waits for the handshakes of its first filters.
    #[inline]
    pub(in crate::net::tcp) fn session_state(&self) -> SessionState {
        self.filters().map_or(SessionState::Open, FilterStack::session_state)
    }

    /// Whether the connection is waiting for the session's work, and will then close.
    pub(in crate::net::tcp) fn closes_when_done(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.graceful.closes_when_done) && self.is_open()
    }

    /// Whether [`poll_final_reads`](Self::poll_final_reads) has, or will have, more to do.
    pub(in crate::net::tcp) fn has_final_reads(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.graceful.has_final_reads()) && self.is_open()
    }

    pub(in crate::net::tcp) fn send_limit(&self) -> usize {
        self.limits.send_limit
    }

    /// How many bytes wait for the peer, including those of files and those inside filters.
    pub(in crate::net::tcp) fn queued_bytes(&self) -> usize {
        self.outbox().map_or(0, Outbox::len).saturating_add(self.filtered_output_len())
    }

    /// The memory that the connection has reserved in both directions, for its server's budget.
    pub(in crate::net::tcp) fn held_memory(&self) -> usize {
        let buffered = self.buffers.as_ref().map_or(0, |buffers| buffers.memory());
        let filtered = self.filters().map_or(0, FilterStack::memory);
        let session = self.rare.as_ref().map_or(0, |rare| rare.session_memory);
        buffered.saturating_add(filtered).saturating_add(session)
    }

    /// Whether the session has sent bytes, or asked for an end marker, that the socket has yet to take.
    pub(in crate::net::tcp) fn has_unwritten_output(&self) -> bool {
        let owes_end_marker = self.writing == Writing::Ending
            && self.filters().is_some_and(|stack| !stack.is_finished());
        let has_bytes = self.queued_bytes() > 0 || self.gathered().is_some();
        self.can_write()
            && self.session_state() == SessionState::Open
            && (has_bytes || owes_end_marker)
    }

    /// The filter nearest the session that is an `F`, unless it is offloaded.
    pub(in crate::net::tcp) fn filter<F: Filter>(&self) -> Option<&F> {
        self.filters()?.find()
    }

    /// Whether a filter is running on another thread. The filter can return only to this loop.
    pub(in crate::net::tcp) fn has_offloaded_filter(&self) -> bool {
        self.filters().is_some_and(FilterStack::is_offloaded)
    }
}
