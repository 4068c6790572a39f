//! Input for a connection that has filters: from the socket, through the filters, to an offer.

use std::{io, mem};

use super::close::has_peer_gone;
use super::filters::{self, FilterStack, Goal, OffloadedFilter, Progress, SessionState};
use super::input_buffer::{InputBuffer, QUICK_COPY};
use super::{Arrival, FollowUp, Io, Machine, Plain, Reading, SessionEvent, Writing};
use crate::BlockingPool;
use crate::net::{CloseReason, is_transient};
use crate::sys::stream::PIECE;

/// What filters may hold beyond the input limit, since a session cannot choose the size of a record.
const FILTER_ALLOWANCE: usize = 2 * PIECE;
/// How many times one [`Decoding`] may advance the filters, if no timer comes due.
const MAX_ROUNDS: usize = 256;

/// Permission to decode, with the number of new bytes at the front of the buffer.
#[must_use]
pub(in crate::net::tcp) struct Encoded {
    len: usize,
}

/// One spell of decoding. It lasts until the filters need more input, or must give way to other work.
pub(in crate::net::tcp) struct Decoding<'b> {
    /// The new bytes, which are decoded in place. The machine may take this whole buffer.
    buffer: &'b mut Vec<u8>,
    /// The part of `buffer` that the first filter has yet to use.
    start: usize,
    end: usize,
    /// The decoded bytes that are being offered.
    decoded: Vec<u8>,
    rounds_left: usize,
    last: LastRound,
}

/// What the last round of a [`Decoding`] came to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastRound {
    NotBegun,
    Offered,
    GaveWay,
    Other,
}

/// What the driver must do next about a [`Decoding`]. After all but `Done`, it polls the decoding again.
#[must_use]
pub(in crate::net::tcp) enum DecodeAction<'d> {
    /// Offer these bytes to the session.
    Offer(&'d mut Vec<u8>, Plain),
    /// The handshakes are over. Tell the session if there is an event, make any offer that is owed,
    /// and poll.
    HandshakeDone(Option<SessionEvent>),
    /// Run the filter on this pool, and answer with a `FilterReturned` event.
    Offload(BlockingPool, Box<OffloadedFilter>),
    Continue(FollowUp),
    Done(FollowUp),
}

impl Machine {
    /// Returns permission to decode what the filters hold, if there are filters.
    #[inline]
    pub(in crate::net::tcp) fn owed_decoding(&self) -> Option<Encoded> {
        self.is_filtered.then_some(Encoded { len: 0 })
    }

    /// Calls the filters until something comes out of them.
    #[inline(always)]
    pub(in crate::net::tcp) fn poll_decoding<'d>(
        &mut self,
        decoding: &'d mut Decoding<'_>,
        io: &mut impl Io,
    ) -> DecodeAction<'d> {
        if self.is_handshaking() {
            let timeout = self.limits.handshake_timeout;
            self.filters_mut().note_handshake_step(io.now(), timeout);
        }
        loop {
            let last = mem::replace(&mut decoding.last, LastRound::Other);
            if last == LastRound::GaveWay {
                break;
            }
            if last == LastRound::Offered {
                filters::recycle_decoded(mem::take(&mut decoding.decoded));
                if !self.filters_mut().has_work() {
                    self.stop_decoding(decoding);
                    break;
                }
            }
            if last != LastRound::NotBegun && (io.is_timer_due() || decoding.rounds_left == 0) {
                self.interrupt_decoding(decoding);
                return DecodeAction::Continue(FollowUp::DeliverLater);
            }
            match self.decode_round(decoding, io) {
                Progress::Again => {}
                Progress::Blocked => {
                    self.stop_decoding(decoding);
                    break;
                }
                Progress::Decoded(bytes) => {
                    let new = Plain::new(bytes.len());
                    decoding.decoded = bytes;
                    decoding.last = LastRound::Offered;
                    return DecodeAction::Offer(&mut decoding.decoded, new);
                }
                Progress::HandshakeDone(session) => {
                    return DecodeAction::HandshakeDone(self.complete_handshake(session, io));
                }
                Progress::Offload(pool, filter) => {
                    self.filters_mut().note_offloaded(|| io.now());
                    return DecodeAction::Offload(pool, filter);
                }
                Progress::Ended => return DecodeAction::Continue(self.reach_end_of_input(io)),
                Progress::Truncated => return DecodeAction::Continue(self.close_truncated(io)),
                Progress::Failed(error) => {
                    self.end_for_filter_error(error, io);
                    return DecodeAction::Continue(FollowUp::Poll);
                }
            }
        }
        self.write_filter_replies(io);
        DecodeAction::Done(if self.filters_need_poll() {
            FollowUp::Poll
        } else {
            FollowUp::Nothing
        })
    }

    /// The part of `handle_readable` for a connection that has filters.
    #[inline(never)]
    pub(super) fn read_for_filters(&mut self, buffer: &mut [u8], io: &mut impl Io) -> Arrival {
        if !self.wants_read() || self.has_undecoded_input() || !self.filters_mut().has_room() {
            return Arrival::Held(self.skip_read(io));
        }
        self.filters_mut().prefetch();
        let result = io.read(buffer);
        let wants_decoding = self.wants_decoding();
        match result {
            Err(error) if is_transient(&error) => Arrival::Empty(FollowUp::Nothing),
            Ok(len @ 1..) if wants_decoding => {
                // What is read ahead for a paused session counts when the session gets it.
                if self.reading != Reading::Paused || self.is_handshaking() {
                    self.deadlines.note_input(|| io.now());
                }
                let limit = self.filter_input_limit();
                let len = self.filters_mut().receive(&buffer[..len], limit);
                Arrival::Encoded(Encoded { len })
            }
            Ok(1..) => {
                self.filters_mut().note_skipped_input();
                Arrival::Empty(FollowUp::Nothing)
            }
            // The session has yet to get what came before, and must find meanwhile that it cannot send.
            Err(error) if self.has_offloaded_filter() && has_peer_gone(&error) => {
                self.filters_mut().note_socket_end(Ok(()));
                self.fail(error, io);
                Arrival::Empty(FollowUp::Poll)
            }
            // The filters pass on the end or the error behind the input that they hold.
            end if wants_decoding => {
                self.filters_mut().note_socket_end(end.map(drop));
                Arrival::Encoded(Encoded { len: 0 })
            }
            Ok(0) => {
                self.filters_mut().note_socket_end(Ok(()));
                Arrival::Empty(self.reach_end_of_input(io))
            }
            Err(error) => {
                self.end(CloseReason::Error(error));
                Arrival::Empty(FollowUp::Poll)
            }
        }
    }

    /// Whether the filters have input to work on, and are allowed to.
    #[inline]
    pub(super) fn has_undecoded_input(&self) -> bool {
        self.wants_decoding() && self.filters().is_some_and(FilterStack::has_work)
    }

    /// Whether to read and decode for a paused session, only as far as its next byte. A shutdown or a reset
    /// waits for a session that has input, and until then the filters' own bytes look like input too.
    #[cold]
    pub(super) fn looks_ahead(&self) -> bool {
        self.reading == Reading::Paused
            && (self.has_final_reads() || self.writing == Writing::Failed)
            && !self.holds_decoded_input()
            && self.filters().is_some_and(|stack| !stack.has_reached_end())
    }

    /// Whether bytes are ready for the session.
    pub(super) fn holds_decoded_input(&self) -> bool {
        self.is_offering
            || self.buffers.as_ref().is_some_and(|buffers| buffers.input.is_some())
            || self.filters().is_some_and(FilterStack::has_decoded)
    }

    pub(super) fn take_back_filter(&mut self, filter: OffloadedFilter) {
        let limit = self.filter_input_limit();
        self.filters_mut().take_back(filter, limit);
    }

    /// Whether what arrives is for the filters. If not, it is thrown away or left in the socket.
    #[inline]
    fn wants_decoding(&self) -> bool {
        self.wants_read() && (self.is_open() || self.is_handshaking() || self.seeks_end_marker())
    }

    #[inline]
    fn filter_input_limit(&self) -> usize {
        self.limits.most_input().saturating_add(FILTER_ALLOWANCE)
    }

    /// Advances the filters once, if the connection wants that.
    #[inline(always)]
    fn decode_round(&mut self, decoding: &mut Decoding<'_>, io: &mut impl Io) -> Progress {
        decoding.rounds_left -= 1;
        if !self.wants_decoding() {
            return Progress::Blocked;
        }
        let mut fresh = &mut decoding.buffer[decoding.start..decoding.end];
        let progress = self.call_filters(io, |machine| Ok(machine.advance_filters(&mut fresh)));
        decoding.start = decoding.end - fresh.len();
        progress.unwrap_or(Progress::Blocked)
    }

    #[inline]
    fn advance_filters(&mut self, fresh: &mut &mut [u8]) -> Progress {
        if self.filters_mut().wants_unused_input() {
            let unused = self.take_unused_input();
            self.filters_mut().give_unused_input(unused);
            if self.reading == Reading::Owed {
                self.reading = Reading::Open;
            }
        }
        let limit = self.filter_input_limit();
        let is_paused = self.reading == Reading::Paused && self.is_open();
        let goal = if is_paused { Goal::LookAhead } else { Goal::Offer };
        let stack = self.filters_mut();
        let progress = stack.advance(fresh, goal, limit);
        let may_be_stuck = matches!(progress, Progress::Blocked) || stack.is_handshaking();
        if may_be_stuck && !stack.is_offloaded() && stack.stuck_input_len() > limit {
            self.refuse_input(CloseReason::InputLimit);
        }
        progress
    }

    /// The filters can do no more for now. They keep the new bytes that they have not used.
    #[inline]
    fn stop_decoding(&mut self, decoding: &mut Decoding<'_>) {
        self.copy_undecoded(decoding);
        self.filters_mut().trim();
    }

    /// Stops early, so that timers and other connections can run.
    fn interrupt_decoding(&mut self, decoding: &mut Decoding<'_>) {
        decoding.last = LastRound::GaveWay;
        if decoding.end - decoding.start > QUICK_COPY {
            // Copying so much would make a timer late.
            let mut buffer = mem::take(decoding.buffer);
            buffer.truncate(decoding.end);
            self.filters_mut().keep_undecoded(InputBuffer::new(buffer, decoding.start));
        } else {
            self.copy_undecoded(decoding);
        }
    }

    #[inline]
    fn copy_undecoded(&mut self, decoding: &Decoding<'_>) {
        if decoding.start < decoding.end {
            let rest = decoding.buffer[decoding.start..decoding.end].to_vec();
            self.filters_mut().keep_undecoded(InputBuffer::new(rest, 0));
        }
    }

    /// Sends what has waited for the handshakes. Returns what to tell the session.
    fn complete_handshake(
        &mut self,
        session: SessionState,
        io: &mut impl Io,
    ) -> Option<SessionEvent> {
        if !self.write_filter_replies(io) {
            // A peer with Nagle's algorithm holds its first data until its last handshake message is
            // acknowledged, and with no reply to carry that, the system would wait 40 ms.
            io.acknowledge_now();
        }
        self.flush(io);
        let event = match session {
            SessionState::Unopened => SessionEvent::Open,
            SessionState::Open => SessionEvent::Handshake,
        };
        self.is_open().then_some(event)
    }

    /// Ends the connection, after sending the peer what the filter had to say about the error.
    fn end_for_filter_error(&mut self, error: io::Error, io: &mut impl Io) {
        if self.write_filter_replies(io) && io.end_writing().is_ok() {
            // This makes the socket linger, since closing it at once could destroy that reply.
            self.writing = Writing::Ended;
        }
        self.end(CloseReason::Error(error));
    }
}

impl<'b> Decoding<'b> {
    #[inline]
    pub(in crate::net::tcp) fn new(buffer: &'b mut Vec<u8>, new: Encoded) -> Decoding<'b> {
        Decoding {
            buffer,
            start: 0,
            end: new.len,
            decoded: Vec::new(),
            rounds_left: MAX_ROUNDS,
            last: LastRound::NotBegun,
        }
    }
}
