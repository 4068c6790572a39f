//! The commands that send bytes. Each decides whether to write them now, gather them, or queue them.

use std::time::Duration;

use bytes::Bytes;

use super::gather::Until;
use super::outbox::FilePart;
use super::output::Written;
use super::{Io, Machine, Sent};
use crate::net::CloseReason;
use crate::sys::stream::PIECE;

/// A larger send is not copied to be gathered: that would cost more than its own write.
pub(super) const SMALL_SEND: usize = 4 << 10;
/// Shared bytes up to this size are gathered as a copy, which costs less than a buffer of their own.
const TINY_SEND: usize = 512;
/// About how long the system takes to write a [`PIECE`].
const PIECE_TIME: Duration = Duration::from_micros(30);

impl Machine {
    /// Sends `bytes`, and queues a copy of what the socket does not take.
    #[inline(always)]
    pub(in crate::net::tcp) fn send(&mut self, bytes: &[u8], io: &mut impl Io) -> Sent {
        if self.gather_another_reply(bytes) {
            return Sent::Taken;
        }
        if bytes.is_empty() || !self.is_plain_and_idle() || self.until(io) != Until::Now {
            return self.send_in_general(bytes, io);
        }
        let Some(len) = self.check_write(io.write(bytes), io) else { return Sent::Poll };
        let has_new_deadline = len > 0 && self.deadlines.note_written(|| io.now());
        if len < bytes.len() {
            self.queue_copy(&bytes[len..]);
        } else if !has_new_deadline {
            return Sent::Taken;
        }
        Sent::Poll
    }

    /// Whether a send would go straight to the socket, if it is not to be gathered.
    #[inline(always)]
    fn is_plain_and_idle(&self) -> bool {
        self.buffers.is_none() && !(self.is_filtered | self.is_shaped) && self.can_send()
    }

    /// The rest of `send`, which is kept out of the path of an ordinary reply.
    #[inline(never)]
    fn send_in_general(&mut self, bytes: &[u8], io: &mut impl Io) -> Sent {
        if !self.can_send() {
            return Sent::Refused;
        }
        if bytes.is_empty() {
            return Sent::Taken;
        }
        let mut taken = 0;
        if !self.has_queue() {
            let until = self.until(io);
            if self.can_gather_copy(bytes.len(), until) {
                return self.gather_copy(bytes, until, io);
            }
            let sent;
            (taken, sent) = self.write_unqueued(bytes, io);
            if taken == bytes.len() || !self.can_send() {
                return sent;
            }
        }
        self.queue_copy(&bytes[taken..]);
        Sent::Poll
    }

    /// Sends `bytes`, and queues what the socket does not take without copying it.
    #[inline(always)]
    pub(in crate::net::tcp) fn send_bytes(&mut self, bytes: Bytes, io: &mut impl Io) -> Sent {
        // Looking at the buffer behind each small send would slow pipelined replies by a tenth.
        if self.gather_another_reply(&bytes) {
            return Sent::Taken;
        }
        // This touches the least memory, which is what counts with thousands of viewers. As for replies, there
        // are no gathered bytes unless sending is open.
        if let Some(buffers) = &mut self.buffers
            && bytes.len() > TINY_SEND
            && buffers.gathered.can_merge_shared(bytes.len())
        {
            buffers.gathered.push_shared(bytes);
            return Sent::Taken;
        }
        if !self.can_send() {
            io.release(bytes);
            return Sent::Refused;
        }
        if bytes.is_empty() {
            return Sent::Taken;
        }
        let mut taken = 0;
        if !self.has_queue() {
            let until = self.until(io);
            if self.can_gather_shared(bytes.len(), until) {
                return self.gather_shared(bytes, until, io);
            }
            let first_len = self.first_write_len(bytes.len(), io);
            let sent;
            (taken, sent) = self.write_unqueued(&bytes[..first_len], io);
            if taken == bytes.len() || !self.can_send() {
                if taken > SMALL_SEND || sent != Sent::Taken {
                    io.release(bytes);
                }
                return sent;
            }
        }
        let outbox = &mut self.buffers_mut().outbox;
        outbox.push_shared(bytes);
        // If any were taken, nothing else is queued.
        outbox.consume(taken, drop);
        self.check_queue();
        Sent::Poll
    }

    /// Sends each of `buffers`, in as few writes as it can. Takes no more of them once sending has ended.
    pub(in crate::net::tcp) fn send_all(
        &mut self,
        buffers: &mut impl Iterator<Item = Bytes>,
        io: &mut impl Io,
    ) -> Sent {
        let mut must_flush = false;
        while self.can_send()
            && let Some(bytes) = buffers.next()
        {
            if bytes.is_empty() {
                continue;
            }
            if !self.has_queue() {
                let until = self.until(io);
                if !must_flush && self.can_gather_shared(bytes.len(), until) {
                    _ = self.gather_shared(bytes, until, io);
                    continue;
                }
                self.queue_gathered(io);
                must_flush = true;
            }
            self.buffers_mut().outbox.push_shared(bytes);
            // The limit is for what the socket will not take, so the socket gets its chance first.
            while self.is_over_send_limit() && self.can_send() {
                if !self.write_piece(io) {
                    self.check_queue();
                }
            }
        }
        if must_flush {
            self.flush(io);
        }
        self.check_queue();
        Sent::Poll
    }

    /// Queues a part of a file. `poll_action` asks for the file to be read as the queue shortens.
    pub(in crate::net::tcp) fn send_file(&mut self, part: FilePart, io: &mut impl Io) -> Sent {
        self.write_now(io);
        if self.can_send() && part.len > 0 {
            self.buffers_mut().outbox.push_file(part);
            self.check_queue();
        }
        Sent::Poll
    }

    /// Has the mailbox refuse further data, and queues all that it had accepted, ahead of any calls that
    /// still wait there.
    pub(super) fn queue_last_mail(&mut self, io: &mut impl Io) {
        let Some((mut buffers, len)) = io.take_last_mail() else {
            // The stream must not end in order without that mail.
            if io.is_evicted() {
                self.end(CloseReason::MemoryBudget);
            }
            return;
        };
        self.write_now(io);
        if !self.can_send() {
            self.note_cut_short();
            io.release_all(buffers);
            return;
        }
        let had_queue = self.has_queue();
        self.buffers_mut().outbox.append(&mut buffers, len);
        if !had_queue {
            self.flush(io);
        }
        self.check_queue();
    }

    /// Writes `bytes` behind any that are gathered, while nothing is queued. Returns how many were taken, and
    /// the result of the send if nothing is queued after this.
    #[inline(always)]
    fn write_unqueued(&mut self, bytes: &[u8], io: &mut impl Io) -> (usize, Sent) {
        if self.gathered().is_some() {
            return (self.write_behind_gathered(bytes, io), Sent::Poll);
        }
        if self.is_filtered {
            return match self.write_filtered(bytes, io) {
                Some(taken) if !self.filters_need_poll() => (taken, Sent::Taken),
                taken => {
                    self.check_queue();
                    (taken.unwrap_or(0), Sent::Poll)
                }
            };
        }
        match self.write_plain(bytes, io) {
            Some(Written { len, has_new_deadline: false }) => (len, Sent::Taken),
            Some(Written { len, has_new_deadline: true }) => (len, Sent::Poll),
            None => (0, Sent::Poll),
        }
    }

    #[inline(never)]
    fn write_behind_gathered(&mut self, bytes: &[u8], io: &mut impl Io) -> usize {
        let taken = self.write_gathered(bytes, io);
        // Filters are given only as much of `bytes` as fills a record.
        if self.is_filtered && taken < bytes.len() && self.can_send() && !self.has_queue() {
            let more = self.write_filtered(&bytes[taken..], io);
            self.check_queue();
            return taken + more.unwrap_or(0);
        }
        taken
    }

    /// How many of `len` shared bytes to write at once: no more than can go before the next timer, unless
    /// the rest would not fit in the queue.
    #[inline]
    fn first_write_len(&self, len: usize, io: &impl Io) -> usize {
        let ahead = self.gathered_len();
        if ahead + len <= PIECE {
            return len;
        }
        let pieces = io.time_to_next_timer().as_nanos() / PIECE_TIME.as_nanos();
        let pieces = pieces.clamp(1, Machine::MAX_PIECES as u128) as usize;
        let over_limit = len.saturating_sub(self.limits.send_limit);
        len.min(over_limit + PIECE * pieces - ahead)
    }

    /// The fast path for all but the first of the replies to one offer. Returns whether it took the bytes.
    #[inline(always)]
    fn gather_another_reply(&mut self, bytes: &[u8]) -> bool {
        // This need not check that sending is open, or that the queue is empty. Whatever ends sending or
        // queues anything is followed by a write of the gathered bytes.
        if !self.has_more_input || bytes.len() > SMALL_SEND {
            return false;
        }
        self.buffers.as_mut().is_some_and(|buffers| buffers.gathered.try_push_copy(bytes))
    }

    /// With a merge delay, the user has chosen fewer writes, even at the cost of a copy.
    #[inline]
    fn can_gather_copy(&self, len: usize, until: Until) -> bool {
        self.can_gather_shared(len, until) && (len <= SMALL_SEND || until == Until::MergeTime)
    }

    #[inline(never)]
    fn gather_copy(&mut self, bytes: &[u8], until: Until, io: &mut impl Io) -> Sent {
        self.gathered_for(until).push_copy(bytes);
        self.after_gather(until, io)
    }

    #[inline]
    fn can_gather_shared(&self, len: usize, until: Until) -> bool {
        until != Until::Now && (len <= SMALL_SEND || self.gathered_len() + len <= PIECE)
    }

    #[inline]
    fn gather_shared(&mut self, bytes: Bytes, until: Until, io: &mut impl Io) -> Sent {
        if bytes.len() <= TINY_SEND {
            let sent = self.gather_copy(&bytes, until, io);
            io.release(bytes);
            return sent;
        }
        self.gathered_for(until).push_shared(bytes);
        self.after_gather(until, io)
    }

    /// Moves the gathered bytes to the queue, so that they share a write with what is queued next.
    fn queue_gathered(&mut self, io: &mut impl Io) {
        if self.gathered().is_some() {
            self.finish_gathered(0, io);
        }
    }

    /// Queues a copy, unless that would pass the send limit.
    fn queue_copy(&mut self, bytes: &[u8]) {
        if self.queue_cost().saturating_add(bytes.len()) > self.limits.send_limit {
            self.end(CloseReason::SendLimit);
            return;
        }
        self.buffers_mut().outbox.push_copy(bytes);
        self.check_high_water();
    }
}
