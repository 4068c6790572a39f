//! Passing the peer's bytes, and then the end of its stream, up through the filters.
//!
//! `fresh` is the unused part of the last read, which the first filter decodes in place in the loop's
//! buffer. It is empty whenever the first slot holds input of its own.

use std::io::{self, ErrorKind};
use std::mem;

use super::slot::{FilterSlot, RECORD};
use super::spare::Spare;
use super::{EndMarker, FilterStack, InputEnd, OffloadedFilter, SessionState};
use crate::BlockingPool;
use crate::net::tcp::filter::Decoded;
use crate::net::tcp::machine::input_buffer::InputBuffer;
use crate::sys::stream::PIECE;

/// What came of [`FilterStack::advance`].
pub(in crate::net::tcp::machine) enum Progress {
    /// Nothing yet, but there is more to decode.
    Again,
    /// Nothing can happen until the peer sends more, or an offloaded filter returns.
    Blocked,
    /// Bytes for the session. Give the buffer to [`recycle_decoded`] afterwards.
    Decoded(Vec<u8>),
    /// The handshakes are over. This has the session's state when they began.
    HandshakeDone(SessionState),
    /// The filter must run on this pool, and then be given to [`FilterStack::take_back`].
    Offload(BlockingPool, Box<OffloadedFilter>),
    /// The session's input has ended in order.
    Ended,
    /// The input has ended where a filter says that it cannot.
    Truncated,
    /// The input has ended with an error, from the socket or from a filter.
    Failed(io::Error),
}

/// What [`FilterStack::advance`] is to do with the bytes that it decodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::net::tcp::machine) enum Goal {
    Offer,
    /// Keep them, since the session has paused.
    LookAhead,
}

impl FilterStack {
    /// Whether the socket may be read. Reading while a filter is offloaded spares two changes of the watch.
    #[inline]
    pub(in crate::net::tcp::machine) fn has_room(&self) -> bool {
        self.end.is_none()
            && (!self.is_offloaded() || self.input_len() < PIECE)
            && self.handshake.as_ref().is_none_or(|handshake| handshake.overdue_since.is_none())
    }

    /// The input that waits for more of the peer's bytes, or for a handshake. That is what the input limit
    /// is for. The rest was only read ahead, and is about to be decoded.
    pub(in crate::net::tcp::machine) fn stuck_input_len(&self) -> usize {
        let (started, waiting) = self.slots.split_at(self.started_len());
        let started = started.iter().map(FilterSlot::stuck_input_len);
        let waiting = waiting.iter().map(FilterSlot::input_len);
        started.chain(waiting).fold(self.decoded.len(), usize::saturating_add)
    }

    /// Whether `advance` has something to do with the bytes that the stack holds.
    #[inline]
    pub(in crate::net::tcp::machine) fn has_work(&self) -> bool {
        let has_result = self.end.is_some() || (!self.decoded.is_empty() && !self.is_handshaking());
        !self.is_offloaded() && (has_result || self.next_to_decode().is_some())
    }

    pub(in crate::net::tcp::machine) fn has_decoded(&self) -> bool {
        !self.decoded.is_empty()
    }

    /// Whether the input has ended in order, for every filter.
    pub(in crate::net::tcp::machine) fn has_reached_end(&self) -> bool {
        let slots = self.slots.len() + usize::from(self.is_offloaded());
        self.end.as_ref().is_some_and(|end| end.index == slots && end.result.is_ok())
    }

    /// Has the processor load the filters while the socket is being read.
    #[inline]
    pub(in crate::net::tcp::machine) fn prefetch(&self) {
        for slot in &self.slots {
            crate::sys::prefetch_all(&*slot.filter);
        }
    }

    /// Whether a new filter is waiting for `give_unused_input`.
    #[inline]
    pub(in crate::net::tcp::machine) fn wants_unused_input(&self) -> bool {
        self.unused_input_goes_to.is_some() && !self.is_offloaded()
    }

    /// Gives a new filter what the session had not used when that filter was added.
    pub(in crate::net::tcp::machine) fn give_unused_input(&mut self, unused: Option<InputBuffer>) {
        if let Some(index) = self.unused_input_goes_to.take()
            && let Some(unused) = unused
        {
            let input = &mut self.slots[index].input;
            let later = mem::replace(input, unused);
            input.extend(later.unused(), 0);
        }
    }

    /// `bytes` have been read. Returns how many are left to be decoded in place: all, or none if they had
    /// to be copied behind other input.
    #[inline]
    pub(in crate::net::tcp::machine) fn receive(&mut self, bytes: &[u8], limit: usize) -> usize {
        if let Some(offload) = &mut self.offload {
            offload.arrived.extend(bytes, limit);
            return 0;
        }
        let first = &mut self.slots[0];
        if self.unused_input_goes_to.is_none() && first.input.unused().is_empty() {
            first.needs_input = false;
            return bytes.len();
        }
        first.push_input(bytes, limit, &mut self.spent);
        0
    }

    /// Keeps the part of a read that the first filter has not used.
    #[inline]
    pub(in crate::net::tcp::machine) fn keep_undecoded(&mut self, rest: InputBuffer) {
        debug_assert!(!self.is_offloaded(), "offloading takes all of the read along");
        if let Some(first) = self.slots.first_mut() {
            mem::replace(&mut first.input, rest).retire(&mut self.spent);
        }
    }

    /// Frees the input that has been used.
    #[inline]
    pub(in crate::net::tcp::machine) fn trim(&mut self) {
        for slot in &mut self.slots {
            slot.input.trim(&mut self.spent);
        }
        if self.decoded.is_empty() {
            recycle_decoded(mem::take(&mut self.decoded));
        }
    }

    /// The socket has no more input, because the peer has finished or a read has failed.
    pub(in crate::net::tcp::machine) fn note_socket_end(&mut self, result: io::Result<()>) {
        self.has_socket_ended = true;
        self.end.get_or_insert(InputEnd { index: 0, result });
    }

    /// Bytes have been read, and thrown away.
    pub(in crate::net::tcp::machine) fn note_skipped_input(&mut self) {
        if self.end_marker == EndMarker::Awaited {
            self.end_marker = EndMarker::Unreadable;
        }
    }

    /// Takes the error that is waiting to be reported behind the last input.
    pub(in crate::net::tcp::machine) fn take_failure(&mut self) -> Option<io::Error> {
        let end = self.end.as_mut()?;
        mem::replace(&mut end.result, Ok(())).err()
    }

    /// Decodes about one record. `fresh` loses the bytes that are used.
    #[inline]
    pub(in crate::net::tcp::machine) fn advance(
        &mut self,
        fresh: &mut &mut [u8],
        goal: Goal,
        limit: usize,
    ) -> Progress {
        if self.is_offloaded() {
            return Progress::Blocked;
        }
        if let Some(handshake) =
            self.handshake.take_if(|_| self.slots.iter().all(|slot| slot.is_ready))
        {
            return Progress::HandshakeDone(handshake.session);
        }
        let can_offer = goal == Goal::Offer && !self.is_handshaking();
        while !(can_offer && self.decoded.len() >= RECORD)
            && let Some(index) = self.next_to_decode()
        {
            if let Some(pool) = self.decode_on_loop(index, fresh, limit) {
                let filter = self.take_out(index, mem::take::<&mut [u8]>(fresh), limit);
                return Progress::Offload(pool, filter);
            }
            // After the last slot has used all its input, its next call only finds that it needs more.
            // That call is quick, so there is no need to return and look for a timer before it.
            let is_last = index + 1 == self.slots.len();
            let is_emptied =
                self.slots[index].input.unused().is_empty() && (index > 0 || fresh.is_empty());
            if !(can_offer && is_last && is_emptied) {
                return Progress::Again;
            }
        }
        if can_offer && !self.decoded.is_empty() {
            return Progress::Decoded(mem::take(&mut self.decoded));
        }
        match self.end.take() {
            Some(end) => self.pass_end_up(end, mem::take::<&mut [u8]>(fresh)),
            None => Progress::Blocked,
        }
    }

    /// Passes what one call of the filter at `index` has produced to the next slot, or to the session.
    #[inline]
    pub(super) fn pass_up(
        &mut self,
        index: usize,
        out: Decoded,
        result: io::Result<()>,
        limit: usize,
    ) {
        match self.slots.get_mut(index + 1) {
            Some(next) => next.push_input(&out.data, limit, &mut self.spent),
            None if self.decoded.is_empty() => self.decoded = out.data,
            None => self.decoded.extend_from_slice(&out.data),
        }
        if !out.reply.is_empty() {
            self.slots[index].replies.extend_from_slice(&out.reply);
        }
        if result.is_err() || out.is_last {
            if result.is_ok() {
                self.end_marker = EndMarker::Seen;
            }
            self.end = Some(InputEnd { index: index + 1, result });
        }
    }

    /// The slot nearest the session that can do something.
    #[inline]
    fn next_to_decode(&self) -> Option<usize> {
        let lowest = self.end.as_ref().map_or(0, |end| end.index);
        (lowest..self.started_len()).rfind(|&index| !self.slots[index].needs_input)
    }

    /// How many slots have started. A filter does not start until those nearer the peer have made their
    /// handshakes.
    #[inline]
    fn started_len(&self) -> usize {
        let ready = self.slots.iter().take_while(|slot| slot.is_ready).count();
        self.slots.len().min(ready + 1)
    }

    /// Calls `decode` of the filter at `index` once. If the filter asks to run on a pool, this returns
    /// that pool instead.
    #[inline]
    fn decode_on_loop(
        &mut self,
        index: usize,
        fresh: &mut &mut [u8],
        limit: usize,
    ) -> Option<BlockingPool> {
        let nothing = &mut &mut [][..];
        let fresh = if index == 0 { &mut *fresh } else { nothing };
        let mut out = Decoded::default();
        let result = match self.slots[index].offload(fresh) {
            Ok(Some(pool)) => return Some(pool),
            Ok(None) => {
                if index + 1 == self.slots.len() {
                    out.data = mem::take(&mut self.decoded);
                    Spare::Decoded.lend_to(&mut out.data);
                }
                self.slots[index].decode(fresh, &mut out)
            }
            Err(error) => Err(error),
        };
        self.pass_up(index, out, result, limit);
        None
    }

    /// Tells the next slot, which needs more input or cannot start, that its input has ended.
    #[cold]
    fn pass_end_up(&mut self, end: InputEnd, fresh: &[u8]) -> Progress {
        // Unless this slot passes the end on, nothing more is decoded.
        self.end = Some(InputEnd { index: self.slots.len(), result: Ok(()) });
        if let Err(error) = end.result {
            return Progress::Failed(error);
        }
        let mut progress = Progress::Ended;
        if let Some(slot) = self.slots.get_mut(end.index).filter(|slot| slot.is_ready) {
            let held = mem::take(&mut slot.input);
            let unused = if end.index == 0 && !fresh.is_empty() { fresh } else { held.unused() };
            let may_end = slot.filter.may_end(unused);
            held.retire(&mut self.spent);
            if may_end {
                self.end = Some(InputEnd { index: end.index + 1, result: Ok(()) });
                return Progress::Again;
            }
            progress = Progress::Truncated;
        }
        if self.is_handshaking() {
            let message = "the peer closed in mid-handshake";
            return Progress::Failed(io::Error::new(ErrorKind::UnexpectedEof, message));
        }
        progress
    }
}

/// Keeps a buffer of decoded bytes, which have been offered, for the next connection on this thread.
#[inline]
pub(in crate::net::tcp::machine) fn recycle_decoded(buffer: Vec<u8>) {
    Spare::Decoded.keep(buffer);
}
