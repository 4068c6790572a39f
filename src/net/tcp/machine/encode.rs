//! Output for a connection that has filters: from the session or the queue, through the filters, to the socket.
//!
//! The queue holds the session's own bytes, which are encoded only as the socket takes them. So a large
//! send is encoded a piece at a time, between timers.

use std::io::{self, IoSlice};

use super::filters::{FilterStack, RECORD};
use super::output::write_up_to;
use super::send::SMALL_SEND;
use super::{Io, Machine, Writing};
use crate::net::CloseReason;
use crate::sys::stream::{MAX_BUFFERS, PIECE};

impl Machine {
    /// Encodes and writes bytes that are not queued. Returns how many of them the filters took, or `None`
    /// if sending has failed.
    #[inline(never)]
    pub(super) fn write_filtered(&mut self, bytes: &[u8], io: &mut impl Io) -> Option<usize> {
        let mut taken = 0;
        let mut goes_on = self.filters_mut().wire().is_empty();
        while goes_on {
            let len =
                self.call_filters(io, |machine| machine.filters_mut().encode(&bytes[taken..]))?;
            taken += len;
            let rest = bytes.len() - taken;
            // The rest can wait for a timer only if it fits in the queue.
            goes_on = len > 0 && rest > 0 && (rest > self.limits.send_limit || !io.is_timer_due());
            // A short rest is not worth a write of its own.
            if !goes_on || (self.filters_mut().wire().len() >= PIECE && rest > SMALL_SEND) {
                goes_on &= self.write_wire(io)?;
            }
        }
        Some(taken)
    }

    /// Encodes and writes up to about a [`PIECE`] of the queue. Returns whether the socket took all that it
    /// was offered, and so may take more.
    pub(super) fn write_filtered_piece(&mut self, io: &mut impl Io) -> bool {
        if !self.can_write() {
            return false;
        }
        let now = io.now();
        if !self.filters_mut().wire().is_empty() {
            return self.write_accepted_wire(io);
        }
        let mut has_encoded = false;
        while self.can_write()
            && let Some(len @ 1..) = self.call_filters(io, Machine::encode_front_of_queue)
        {
            self.deadlines.note_written(|| now);
            self.buffers_mut().outbox.consume(len, |gone| io.release_queued(gone));
            has_encoded = true;
            if self.filters_mut().wire().len() >= PIECE || io.is_timer_due() {
                break;
            }
        }
        has_encoded && self.write_accepted_wire(io)
    }

    /// Has the filters encode their end markers, and writes those.
    pub(super) fn write_end_markers(&mut self, io: &mut impl Io) {
        self.write_filter_output(io, FilterStack::finish);
    }

    /// Writes the filters' own replies to the peer. Returns whether there were any, and they have all gone.
    #[inline]
    pub(super) fn write_filter_replies(&mut self, io: &mut impl Io) -> bool {
        if !self.filters_mut().has_replies() || self.is_over() {
            return false;
        }
        let have_gone = self.write_filter_output(io, FilterStack::encode_replies);
        // A peer that asks for replies and does not take them meets the send limit.
        self.check_queue();
        have_gone
    }

    /// Runs `f`, which calls a filter. If the filter fails or panics, this ends the connection and
    /// returns `None`.
    #[inline(always)]
    pub(super) fn call_filters<R>(
        &mut self,
        io: &mut impl Io,
        f: impl FnOnce(&mut Machine) -> io::Result<R>,
    ) -> Option<R> {
        let reason = match io.contain(|| f(self)) {
            Some(Ok(result)) => return Some(result),
            Some(Err(error)) => CloseReason::Error(error),
            None => CloseReason::Panicked,
        };
        self.end(reason);
        self.filters_mut().mark_dirty();
        None
    }

    /// Whether `poll_action` may have something to do because of the filters.
    #[inline]
    pub(super) fn filters_need_poll(&self) -> bool {
        self.filters().is_some_and(FilterStack::needs_poll)
    }

    /// How many bytes for the peer are inside the filters, or encoded and not yet written.
    #[inline]
    pub(super) fn filtered_output_len(&self) -> usize {
        self.filters().map_or(0, FilterStack::output_len)
    }

    /// Returns how many queued bytes the filters took.
    fn encode_front_of_queue(&mut self) -> io::Result<usize> {
        let Some(buffers) = &self.buffers else { return Ok(0) };
        let Some(stack) = self.rare.as_mut().and_then(|rare| rare.filters.as_mut()) else {
            return Ok(0);
        };
        let mut slices = [IoSlice::new(&[]); MAX_BUFFERS];
        let count = buffers.outbox.front(&mut slices, RECORD);
        match &slices[..count] {
            [] => Ok(0),
            [only] => stack.encode(only),
            // A record for each buffer would cost more than this copy.
            several => {
                let mut record = Vec::with_capacity(RECORD);
                for bytes in several {
                    record.extend_from_slice(bytes);
                }
                stack.encode(&record)
            }
        }
    }

    /// Writes bytes that come from the filters themselves, which `produce` puts on the wire. Returns
    /// whether the socket took them all.
    fn write_filter_output(
        &mut self,
        io: &mut impl Io,
        produce: fn(&mut FilterStack) -> io::Result<()>,
    ) -> bool {
        let follows_accepted_bytes = !self.filters_mut().wire().is_empty();
        if self.call_filters(io, |machine| produce(machine.filters_mut())).is_none() {
            return false;
        }
        if follows_accepted_bytes {
            self.write_accepted_wire(io)
        } else {
            self.write_wire(io) == Some(true)
        }
    }

    /// Like `write_wire`, for bytes that a send has accepted, so that a failure cuts the stream short.
    #[inline]
    fn write_accepted_wire(&mut self, io: &mut impl Io) -> bool {
        let has_gone = self.write_wire(io);
        if has_gone.is_none() {
            self.note_cut_short();
        }
        has_gone == Some(true)
    }

    /// Writes the encoded bytes. Returns whether the socket took them all, or `None` if sending has
    /// failed or ended.
    ///
    /// It writes even if the connection is over, since gathered bytes would have gone before that.
    #[inline]
    fn write_wire(&mut self, io: &mut impl Io) -> Option<bool> {
        if matches!(self.writing, Writing::Ended | Writing::Failed) {
            return None;
        }
        let allowance = self.allowance(io);
        let result = write_up_to(allowance, self.filters_mut().wire(), io);
        let len = self.check_write(result, io)?;
        self.filters_mut().consume_wire(len);
        if self.note_written(len, io) {
            self.filters_mut().mark_dirty();
        }
        Some(self.filters_mut().wire().is_empty())
    }
}
