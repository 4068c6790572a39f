//! Deciding whether a send waits to share a write, and for how long.
//!
//! A lone send is written at once. Where there are several, they are *gathered* for one write:
//!
//! | the sends come from | they are written |
//! | --- | --- |
//! | one batch of timers, I/O callbacks or tasks | the first at once, and the rest when the batch ends |
//! | `on_data` | the first at once, and the rest when its input has been handled |
//! | replies to pipelined requests | when the input has been handled, or 16 KiB have gathered |
//! | a subscriber's waiting items | after the last of them |
//! | data that waits in the connection's `Sender`s | when the loop takes it |
//! | deferred work, or code outside a turn | each at once |
//!
//! Timers fire in between, and a timer's first send takes along whatever has gathered, unless there is a
//! merge delay. `flush`, a close and a move take it along in any case. A write is made sooner when 64 KiB
//! have gathered, or a quarter of the send limit, or when the server has used half of its memory budget.
//! With TLS, gathered sends fill their records. Gathered bytes do not count as queued.
//!
//! A `Bytes` of over 512 bytes is gathered without a copy, except among pipelined replies of up to 4 KiB. A
//! `send` of over 4 KiB is not copied, and is written at once behind the others.
//!
//! For the first message of a read, the machine cannot yet know whether more follow. It gathers that reply
//! only if the previous read held several messages, and this read is longer than one of them.

use std::mem;

use super::gathered::Gathered;
use super::{Io, Machine, Phase, Reading, Sent};
use crate::event_loop::layer::BatchId;
use crate::sys::stream::PIECE;

/// Replies to one offer are written once they come to this much, since the peer may be waiting for the first.
const MAX_REPLIES: usize = 16 << 10;
/// Other gathered bytes are kept to a `PIECE`, and to this part of the send limit. They may all end up in
/// the queue, and the session has had no warning of them.
const PART_OF_SEND_LIMIT: usize = 4;

/// Until when a send waits for others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Until {
    /// It does not wait, and takes along any that do.
    Now,
    /// The session has been given all the input that there is.
    OfferEnds,
    BatchEnds(BatchId),
    MergeTime,
}

impl Machine {
    /// Decides how long the next send waits. The first of an offer or a batch does not, unless more are known
    /// to be coming.
    #[inline(always)]
    pub(super) fn until(&mut self, io: &impl Io) -> Until {
        if self.is_moving {
            return Until::Now;
        }
        if self.has_merge_delay() {
            return Until::MergeTime;
        }
        if self.is_offering {
            let has_replied = mem::replace(&mut self.has_replied, true);
            return if has_replied | self.has_more_input { Until::OfferEnds } else { Until::Now };
        }
        let Some(batch) = io.batch() else { return Until::Now };
        let is_first = self.last_batch.replace(batch) != Some(batch);
        if is_first && !batch.is_run() { Until::Now } else { Until::BatchEnds(batch) }
    }

    /// Returns the gathered sends, ready for one more that waits `until`.
    #[inline(always)]
    pub(super) fn gathered_for(&mut self, until: Until) -> &mut Gathered {
        let limit = match until {
            Until::OfferEnds => MAX_REPLIES,
            _ => PIECE.min(self.limits.send_limit / PART_OF_SEND_LIMIT),
        };
        let gathered = &mut self.buffers_mut().gathered;
        gathered.limit = limit;
        gathered
    }

    /// After a send has been gathered: writes them all now, or sees that they will be written in time.
    #[inline(always)]
    pub(super) fn after_gather(&mut self, until: Until, io: &mut impl Io) -> Sent {
        debug_assert!(until != Until::Now, "a send that does not wait is not gathered");
        let gathered = &mut self.buffers_mut().gathered;
        if let Until::BatchEnds(batch) = until
            && !gathered.is_full()
            && gathered.flushed_by.replace(batch) != Some(batch)
        {
            io.report_end_of_batch();
        }
        // The budget allows for one connection at a time, whose offer or run is about to end.
        let is_alone =
            until == Until::OfferEnds || (until != Until::MergeTime && io.is_alone_in_run());
        let needs_memory = gathered.needs_memory() && !is_alone;
        // Waiting must not take memory for which the budget would close a connection.
        if gathered.is_full() || (needs_memory && !io.has_memory_to_spare()) {
            self.write_gathered(&[], io);
            return Sent::Poll;
        }
        if needs_memory {
            gathered.reserve_memory();
        }
        gathered.are_merging = until == Until::MergeTime;
        let has_new_deadline = until == Until::MergeTime && self.begin_merging(io);
        if needs_memory || has_new_deadline { Sent::Poll } else { Sent::Taken }
    }

    /// Whether there are gathered bytes that have nothing left to wait for.
    #[inline]
    pub(super) fn must_write_gathered(&self) -> bool {
        let Some(gathered) = self.gathered() else { return false };
        if self.phase == Phase::Reported {
            return false;
        }
        let expects_input = self.is_offering || self.reading == Reading::Owed;
        let expects_more = (expects_input && self.takes_input())
            || gathered.flushed_by.is_some()
            || self.is_merging();
        !(expects_more && self.can_send() && !self.is_moving)
    }

    /// Writes the gathered bytes, whatever they were waiting for. The driver must then poll.
    pub(in crate::net::tcp) fn write_now(&mut self, io: &mut impl Io) {
        if self.gathered().is_some() && self.phase != Phase::Reported {
            self.write_gathered(&[], io);
        }
    }

    /// A batch that was to flush the gathered bytes has ended.
    pub(super) fn note_end_of_batch(&mut self, io: &mut impl Io) {
        if self.gathered().is_some_and(|gathered| gathered.flushed_by.is_some()) {
            self.write_now(io);
        }
    }
}
