//! Writing what has been gathered or queued, and keeping the queue within its limits.

use std::io::{self, IoSlice};
use std::mem;

use bytes::Bytes;

use super::filters::{RECORD, SessionState};
use super::outbox::Outbox;
use super::{Buffers, FollowUp, Io, Machine, SessionEvent, Writing};
use crate::net::{CloseReason, is_transient};
use crate::sys::stream::{MAX_BUFFERS, sendable};

/// What came of a write that did not fail.
pub(super) struct Written {
    pub(super) len: usize,
    /// The next deadline may have come closer.
    pub(super) has_new_deadline: bool,
}

impl Machine {
    /// How many pieces one connection may write in one go, if no timer comes due.
    pub(super) const MAX_PIECES: usize = 4;

    /// Writes more of the queue, and has the session told if that drained it.
    pub(super) fn write_queue(&mut self, io: &mut impl Io) -> FollowUp {
        self.flush(io);
        // A session that is moving hears of the drain on its new loop.
        if self.is_drained() && !self.is_moving() {
            self.is_backed_up = false;
            if self.is_open() {
                return FollowUp::Notify(SessionEvent::Drain);
            }
        }
        FollowUp::Poll
    }

    /// Writes a few pieces of the queue. What is left when a timer comes due goes at the socket's next event.
    pub(super) fn flush(&mut self, io: &mut impl Io) {
        for piece in 1..=Machine::MAX_PIECES {
            if !self.write_piece(io) || piece == Machine::MAX_PIECES || io.is_timer_due() {
                break;
            }
        }
    }

    /// Writes the queue and the mailbox's data until the socket is full, without regard for timers.
    pub(super) fn write_all_that_fits(&mut self, io: &mut impl Io) -> FollowUp {
        self.stop_shaping();
        self.write_now(io);
        self.queue_last_mail(io);
        if self.has_output_ready() {
            io.lift_unsent_limit();
        }
        while self.write_piece(io) {}
        // The poll writes the filters' end markers, if the session had finished sending.
        if self.is_filtered { FollowUp::Poll } else { FollowUp::Nothing }
    }

    /// Makes one write from the queue. Returns whether the socket took all that it was offered, and so may
    /// take more.
    pub(super) fn write_piece(&mut self, io: &mut impl Io) -> bool {
        if self.is_filtered {
            return self.write_filtered_piece(io);
        }
        let Some(outbox) = self.outbox() else { return false };
        if !outbox.has_ready() || !self.can_write() {
            return false;
        }
        let mut slices = [IoSlice::new(&[]); MAX_BUFFERS];
        let count = outbox.front(&mut slices, self.allowance(io));
        if count == 0 {
            return false;
        }
        let offered: usize = slices[..count].iter().map(|slice| slice.len()).sum();
        let result = io.write_vectored(&slices[..count]);
        let Some(len) = self.check_write(result, io) else { return false };
        self.note_written(len, io);
        self.buffers_mut().outbox.consume(len, |gone| io.release_queued(gone));
        len == offered
    }

    /// Writes the gathered bytes with `tail` behind them, and queues those of the former that the socket does
    /// not take. Returns how much of `tail` was taken.
    #[inline(never)]
    pub(super) fn write_gathered(&mut self, tail: &[u8], io: &mut impl Io) -> usize {
        let gathered = mem::take(&mut self.buffers_mut().gathered);
        let len = gathered.len();
        let taken = match gathered.as_slice() {
            Some(bytes) if tail.is_empty() && self.is_filtered => self.write_filtered(bytes, io),
            Some(bytes) if tail.is_empty() => self.write_plain(bytes, io).map(|it| it.len),
            // Joined, they fill the filters' records. The caller sends the rest of a long tail from where it is.
            _ if self.is_filtered => {
                let slices = gathered.slices(tail, len.next_multiple_of(RECORD));
                let pieces: Vec<&[u8]> = slices.iter().map(|slice| &**slice).collect();
                self.write_filtered(&pieces.concat(), io)
            }
            _ => {
                let most = self.allowance(io).min(len + sendable(tail).len());
                self.write_slices(&gathered.slices(tail, most), io)
            }
        };
        self.buffers_mut().gathered = gathered;
        if taken.is_none() {
            self.note_cut_short();
        }
        self.finish_gathered(taken.unwrap_or(len), io);
        if taken.is_some_and(|taken| taken < len) {
            self.check_queue();
        }
        taken.map_or(0, |taken| taken.saturating_sub(len))
    }

    /// Drops the first `written` of the gathered bytes, and queues the rest.
    pub(super) fn finish_gathered(&mut self, written: usize, io: &mut impl Io) {
        let Buffers { gathered, outbox, .. } = self.buffers_mut();
        gathered.finish(written, outbox, |gone| io.release(gone));
        self.end_merging();
    }

    /// Makes one write of bytes that are not queued, and need no encoding. Returns `None` if sending has failed.
    #[inline(always)]
    pub(super) fn write_plain(&mut self, bytes: &[u8], io: &mut impl Io) -> Option<Written> {
        let result = write_up_to(self.allowance(io), bytes, io);
        let len = self.check_write(result, io)?;
        Some(Written { len, has_new_deadline: self.note_written(len, io) })
    }

    /// Like `write_plain`, for several slices. Returns how many bytes the socket took.
    fn write_slices(&mut self, slices: &[IoSlice<'_>], io: &mut impl Io) -> Option<usize> {
        let result = if slices.is_empty() { Ok(0) } else { io.write_vectored(slices) };
        let len = self.check_write(result, io)?;
        self.note_written(len, io);
        Some(len)
    }

    /// Returns how many bytes a write took. If the write failed, this deals with that and returns `None`.
    #[inline(always)]
    pub(super) fn check_write(
        &mut self,
        result: io::Result<usize>,
        io: &mut impl Io,
    ) -> Option<usize> {
        match result {
            Ok(len) => Some(len),
            Err(error) if is_transient(&error) => Some(0),
            Err(error) => {
                self.fail(error, io);
                None
            }
        }
    }

    /// The socket took `len` bytes. Returns whether the next deadline may have come closer.
    #[inline]
    pub(super) fn note_written(&mut self, len: usize, io: &impl Io) -> bool {
        if len == 0 {
            return false;
        }
        self.charge(len, io);
        self.deadlines.note_written(|| io.now())
    }

    pub(super) fn queue_file_data(&mut self, result: io::Result<Bytes>) {
        match result {
            Ok(bytes) => self.buffers_mut().outbox.push_file_data(bytes),
            Err(error) => self.end(CloseReason::Error(error)),
        }
    }

    /// Whether the socket may still be written to. That goes on after the session has finished sending.
    #[inline]
    pub(super) fn can_write(&self) -> bool {
        !self.is_over() && !matches!(self.writing, Writing::Ended | Writing::Failed)
    }

    /// Whether there are bytes that wait only for room in the socket.
    pub(super) fn has_output_ready(&self) -> bool {
        let has_queued = self.outbox().is_some_and(Outbox::has_ready);
        match self.filters() {
            Some(stack) => !stack.wire().is_empty() || (has_queued && stack.can_encode()),
            None => has_queued,
        }
    }

    /// Whether the connection was backed up, and its queue has fallen to the low water mark.
    pub(super) fn is_drained(&self) -> bool {
        self.is_backed_up && self.queued_bytes() <= self.limits.low_water
    }

    /// Applies the send limit and the high water mark, after the queue has grown.
    pub(super) fn check_queue(&mut self) {
        if self.is_over_send_limit() {
            self.end(CloseReason::SendLimit);
        }
        self.check_high_water();
    }

    pub(super) fn check_high_water(&mut self) {
        let is_sending = self.can_send() && self.session_state() == SessionState::Open;
        if is_sending && self.queued_bytes() > self.limits.high_water {
            self.is_backed_up = true;
        }
    }

    pub(super) fn is_over_send_limit(&self) -> bool {
        self.queue_cost() > self.limits.send_limit
    }

    /// What counts against the send limit.
    pub(super) fn queue_cost(&self) -> usize {
        self.outbox().map_or(0, Outbox::cost).saturating_add(self.filtered_output_len())
    }
}

/// Writes at most `most` of `bytes`. If that is none, it makes no system call.
#[inline(always)]
pub(super) fn write_up_to(most: usize, bytes: &[u8], io: &mut impl Io) -> io::Result<usize> {
    match &bytes[..bytes.len().min(most)] {
        [] => Ok(0),
        allowed => io.write(allowed),
    }
}
