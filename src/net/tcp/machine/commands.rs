//! What a session can tell its connection to do. The commands that send bytes are in `send`.
//!
//! The driver must poll after a command, unless the command returns a [`FollowUp`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::filters::SessionState;
use super::input_buffer::InputBuffer;
use super::outbox::Outbox;
use super::{FollowUp, Io, Machine, Reading, Writing};
use crate::net::tcp::filter::Filter;
use crate::net::tcp::framing::Framing;
use crate::net::tcp::limits::TimeoutKind;

impl Machine {
    pub(in crate::net::tcp) fn pause_reading(&mut self, now: Instant) {
        if self.is_open() && matches!(self.reading, Reading::Open | Reading::Owed) {
            self.reading = Reading::Paused;
            self.deadlines.restart(TimeoutKind::PausedAfterReset, now);
        }
    }

    /// Returns whether reading was paused. If so, the held input is now owed to the session.
    pub(in crate::net::tcp) fn resume_reading(&mut self, now: Instant) -> bool {
        let was_paused = self.reading == Reading::Paused;
        if was_paused {
            self.reading = Reading::Owed;
            self.deadlines.restart(TimeoutKind::Receive, now);
        }
        was_paused
    }

    /// Takes the input that the session has left unused.
    pub(in crate::net::tcp) fn take_input(&mut self) -> Vec<u8> {
        self.take_unused_input().map_or(Vec::new(), InputBuffer::into_vec)
    }

    pub(in crate::net::tcp) fn set_framing(&mut self, framing: Option<Framing>) -> FollowUp {
        if self.limits.framing == framing {
            return FollowUp::Nothing;
        }
        Arc::make_mut(&mut self.limits).framing = framing;
        self.is_framed = framing.is_some();
        let Some(buffers) = &mut self.buffers else { return FollowUp::Nothing };
        buffers.searched = 0;
        if buffers.input.is_none() || self.reading != Reading::Open {
            return FollowUp::Nothing;
        }
        // With the new framing, the unused input may hold a whole message.
        self.reading = Reading::Owed;
        FollowUp::DeliverLater
    }

    /// Adds a filter nearest the session. The session's unused input will go through the filter, and
    /// what the session has already sent will not.
    pub(in crate::net::tcp) fn add_filter(
        &mut self,
        filter: Box<dyn Filter>,
        session: SessionState,
        now: Instant,
    ) {
        let queued = self.outbox().map_or(0, Outbox::len_u64);
        let unsent = queued.saturating_add(self.gathered_len() as u64);
        let deadline = now.checked_add(self.limits.handshake_timeout);
        self.is_filtered = true;
        self.filters_mut().add(filter, unsent, session, deadline);
        if self.reading == Reading::Ended {
            self.filters_mut().note_socket_end(Ok(()));
        }
    }

    pub(in crate::net::tcp) fn set_idle_timeout(&mut self, timeout: Duration, now: Instant) {
        self.deadlines.set_idle_timeout(timeout, now);
    }

    pub(in crate::net::tcp) fn set_session_memory(&mut self, bytes: usize) {
        self.rare_mut().session_memory = bytes;
    }

    /// Ends this side's stream, after the queue and all the data that the mailbox has accepted.
    pub(in crate::net::tcp) fn finish_sending(&mut self, io: &mut impl Io) {
        self.queue_last_mail(io);
        if self.writing == Writing::Open {
            self.writing = Writing::Ending;
        }
    }

    /// Like [`finish_sending`](Self::finish_sending), and no more input is delivered.
    pub(in crate::net::tcp) fn close(&mut self, io: &mut impl Io) {
        self.begin_closing();
        self.finish_sending(io);
    }

    /// Closes the connection once the session's work is done, which may be now.
    pub(in crate::net::tcp) fn close_when_done(&mut self, io: &mut impl Io) -> FollowUp {
        self.rare_mut().graceful.closes_when_done = true;
        self.review_work(io)
    }
}
