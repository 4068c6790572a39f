//! The commands that send bytes. Each decides whether to write them now, gather them, or queue them.

use std::time::Duration;

use bytes::Bytes;

use super::outbox::FilePart;
use super::{Io, Machine};
use crate::net::CloseReason;
use crate::sys::stream::PIECE;

/// A larger send is not gathered: copying it would cost more than its own write.
pub(super) const SMALL_SEND: usize = 4 << 10;
/// The most that is gathered for one write.
const MAX_GATHERED: usize = 16 << 10;
/// About how long the system takes to write a [`PIECE`].
const PIECE_TIME: Duration = Duration::from_micros(30);

/// What became of a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(in crate::net::tcp) enum Sent {
    /// The bytes have been written or gathered.
    Taken,
    /// Sending had ended.
    Refused,
    /// The driver must poll. The bytes are on their way if the connection can still send after that.
    Poll,
}

/// Where the next bytes that the session sends must go.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Destination {
    Socket,
    Gathered,
    Queue,
    /// Not known until the gathered bytes have been written, which must come first.
    AfterGathered,
    /// Sending has ended.
    Nowhere,
}

impl Machine {
    /// Sends `bytes`, and queues a copy of what the socket does not take.
    #[inline(always)]
    pub(in crate::net::tcp) fn send(&mut self, bytes: &[u8], io: &mut impl Io) -> Sent {
        if self.gather_more(bytes) {
            return Sent::Taken;
        }
        let (taken, sent) = self.send_unqueued(bytes, io);
        if taken == bytes.len() || !self.can_send() {
            return sent;
        }
        self.queue_copy(&bytes[taken..]);
        Sent::Poll
    }

    /// Sends `bytes`, and queues what the socket does not take without copying it.
    #[inline(always)]
    pub(in crate::net::tcp) fn send_bytes(&mut self, bytes: Bytes, io: &mut impl Io) -> Sent {
        let first_len = self.first_write_len(bytes.len(), io);
        let (taken, sent) = self.send_unqueued(&bytes[..first_len], io);
        if taken == bytes.len() {
            // Looking at the buffer behind each small send would slow pipelined replies by a tenth.
            if taken > SMALL_SEND || sent != Sent::Taken {
                io.release(bytes);
            }
            return sent;
        }
        if !self.can_send() {
            io.release(bytes);
            return sent;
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
            match self.clear_the_way(bytes.len(), io) {
                _ if bytes.is_empty() => {}
                Destination::Gathered => self.gather(&bytes),
                Destination::Socket => {
                    must_flush = true;
                    self.buffers_mut().outbox.push_shared(bytes);
                }
                Destination::Queue => self.buffers_mut().outbox.push_shared(bytes),
                Destination::AfterGathered | Destination::Nowhere => io.release(bytes),
            }
            // The limit is for what the socket will not take, so the socket gets its chance first.
            while self.is_over_send_limit() && self.can_send() {
                io.unbound_unsent();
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
        if self.clear_the_way(usize::MAX, io) != Destination::Nowhere && part.len > 0 {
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
        let destination = self.clear_the_way(usize::MAX, io);
        if destination == Destination::Nowhere {
            self.note_cut_short();
            io.release_all(buffers);
            return;
        }
        self.buffers_mut().outbox.append(&mut buffers, len);
        if destination == Destination::Socket {
            self.flush(io);
        }
        self.check_queue();
    }

    #[inline]
    fn destination(&self, len: usize) -> Destination {
        let gathers = self.is_gathering && len <= SMALL_SEND;
        match &self.buffers {
            _ if !self.can_send() => Destination::Nowhere,
            Some(buffers) if !buffers.outbox.is_empty() => Destination::Queue,
            Some(buffers) if gathers && buffers.gathered.len() + len <= MAX_GATHERED => {
                Destination::Gathered
            }
            Some(buffers) if !buffers.gathered.is_empty() => Destination::AfterGathered,
            _ if gathers => Destination::Gathered,
            _ => Destination::Socket,
        }
    }

    /// Like `destination`, but writes the gathered bytes if they must come first.
    #[inline(always)]
    fn clear_the_way(&mut self, len: usize, io: &mut impl Io) -> Destination {
        let destination = self.destination(len);
        if destination != Destination::AfterGathered {
            return destination;
        }
        self.write_gathered(io);
        debug_assert!(self.gathered().is_empty(), "gathered bytes are left after their write");
        self.destination(len)
    }

    /// Writes or gathers what it can. Returns how many bytes that was, and the result of the send if
    /// nothing is queued after this.
    #[inline(always)]
    fn send_unqueued(&mut self, bytes: &[u8], io: &mut impl Io) -> (usize, Sent) {
        match self.destination(bytes.len()) {
            Destination::Nowhere => (0, Sent::Refused),
            Destination::AfterGathered => self.send_after_gathered(bytes, io),
            _ if bytes.is_empty() => (0, Sent::Taken),
            Destination::Queue => (0, Sent::Taken),
            Destination::Gathered => {
                self.gather(bytes);
                (bytes.len(), Sent::Taken)
            }
            Destination::Socket if self.is_filtered => match self.write_filtered(bytes, io) {
                Some(taken) if !self.filters_need_poll() => (taken, Sent::Taken),
                taken => {
                    self.check_queue();
                    (taken.unwrap_or(0), Sent::Poll)
                }
            },
            Destination::Socket => match self.check_write(io.write(bytes), io) {
                Some(taken) => {
                    let has_new_deadline = self.note_written(taken, io);
                    (taken, if has_new_deadline { Sent::Poll } else { Sent::Taken })
                }
                None => (0, Sent::Poll),
            },
        }
    }

    #[cold]
    fn send_after_gathered(&mut self, bytes: &[u8], io: &mut impl Io) -> (usize, Sent) {
        self.write_gathered(io);
        let (taken, _) = self.send_unqueued(bytes, io);
        // Gathering happens only in an offer, whose end brings a poll.
        (taken, if self.gathered().is_empty() { Sent::Poll } else { Sent::Taken })
    }

    /// How many of `len` shared bytes to write at once: no more than can go before the next timer, unless
    /// the rest would not fit in the queue.
    #[inline]
    fn first_write_len(&self, len: usize, io: &impl Io) -> usize {
        if len <= PIECE {
            return len;
        }
        let pieces = io.time_to_next_timer().as_nanos() / PIECE_TIME.as_nanos();
        let pieces = pieces.clamp(1, Machine::MAX_PIECES as u128) as usize;
        let over_limit = len.saturating_sub(self.limits.send_limit);
        len.min(over_limit + PIECE * pieces)
    }

    #[inline(always)]
    fn gather(&mut self, bytes: &[u8]) {
        let gathered = &mut self.buffers_mut().gathered;
        if gathered.capacity() == 0 {
            gathered.reserve(SMALL_SEND / 4);
        }
        gathered.extend_from_slice(bytes);
    }

    /// The fast path for all but the first of a run of small sends. Returns whether it took the bytes.
    #[inline(always)]
    fn gather_more(&mut self, bytes: &[u8]) -> bool {
        // This need not check that sending is open, or that the queue is empty. Whatever ends sending or
        // queues anything is followed by a write of the gathered bytes.
        if !self.is_gathering {
            return false;
        }
        let Some(buffers) = &mut self.buffers else { return false };
        let gathered = &mut buffers.gathered;
        if gathered.is_empty() {
            return false;
        }
        let room = (MAX_GATHERED - gathered.len()).min(SMALL_SEND);
        let fits = (1..=room).contains(&bytes.len());
        if fits {
            gathered.extend_from_slice(bytes);
        }
        fits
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
