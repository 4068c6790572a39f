//! Reading from the socket, and holding the input that the session leaves unused.

use std::mem;
use std::time::Duration;

use super::input_buffer::InputBuffer;
use super::{Arrival, FollowUp, Io, Machine, Phase, Plain, Reading, SessionEvent, Writing};
use crate::net::{CloseReason, is_transient};
use crate::sys::stream::PIECE;

/// About how long it takes to read a [`PIECE`], and copy it to memory that has not been touched before.
const NEW_PIECE_TIME: Duration = Duration::from_micros(100);
/// How much is read instead, if that would make a timer late.
pub(super) const SHORT_READ: usize = PIECE / 4;
/// How much input is copied to a new buffer in one step. Its page faults take most of the time.
const RELOCATION_STEP: usize = 32 << 10;

impl Machine {
    /// The socket is readable. Reads once into `buffer`, which has room for a [`PIECE`], if the
    /// connection wants input.
    #[inline(always)]
    pub(in crate::net::tcp) fn handle_readable(
        &mut self,
        buffer: &mut [u8],
        io: &mut impl Io,
    ) -> Arrival {
        if self.is_filtered {
            return self.read_for_filters(buffer, io);
        }
        if !self.wants_read() {
            return Arrival::Empty(self.skip_read(io));
        }
        let room = if self.has_large_input() { room_before_timer(buffer, io) } else { buffer };
        match io.read(room) {
            Ok(0) => Arrival::Empty(self.reach_end_of_input(io)),
            Ok(len) => Arrival::Plain(Plain::new(len)),
            Err(error) if is_transient(&error) => Arrival::Empty(FollowUp::Nothing),
            Err(error) => {
                self.end(CloseReason::Error(error));
                Arrival::Empty(FollowUp::Poll)
            }
        }
    }

    /// Copies a piece of large input to its new buffer. Returns whether there is more to copy. If there
    /// is not, the driver must poll.
    pub(in crate::net::tcp) fn poll_relocation(&mut self) -> bool {
        let Some(buffers) = &mut self.buffers else { return false };
        let Some(input) = &mut buffers.input else { return false };
        input.relocate(RELOCATION_STEP, &mut buffers.spent)
    }

    /// Whether to read from the socket, and if there are filters, to decode.
    #[inline]
    pub(super) fn wants_read(&self) -> bool {
        match self.phase {
            Phase::Open | Phase::Closing if self.is_handshaking() => !self.is_moving(),
            Phase::Open => (self.reading == Reading::Open || self.looks_ahead()) && !self.is_moving,
            // Even a paused connection reads now: its peer may not read until it has finished writing.
            Phase::Closing => self.reading != Reading::Ended,
            Phase::Over | Phase::Reported => false,
        }
    }

    /// The socket is readable, but the connection wants no input. The event may be a reset.
    #[cold]
    pub(super) fn skip_read(&mut self, io: &mut impl Io) -> FollowUp {
        if self.owes_offer() {
            io.note_input_backlog();
        }
        match io.take_reset() {
            Some(error) => {
                self.fail(error, io);
                FollowUp::Poll
            }
            None => FollowUp::Nothing,
        }
    }

    /// The peer has finished sending. That counts as input, since with a filter it takes bytes to say so.
    pub(super) fn reach_end_of_input(&mut self, io: &impl Io) -> FollowUp {
        self.deadlines.note_input(|| io.now());
        let is_first_time = mem::replace(&mut self.reading, Reading::Ended) != Reading::Ended;
        // After a failed write, only the peer's end marker shows that the stream is whole.
        let is_whole = self.writing != Writing::Failed || self.has_end_marker();
        if is_first_time && self.is_open() && is_whole {
            FollowUp::Notify(SessionEvent::Eof)
        } else {
            FollowUp::Poll
        }
    }

    /// Whether more bytes may come to the socket. After a filter's end marker, those of the filters nearer
    /// the peer still may.
    pub(super) fn may_peer_send(&self) -> bool {
        match self.filters() {
            Some(stack) => !stack.has_socket_ended(),
            None => self.reading != Reading::Ended,
        }
    }

    /// Whether the machine or a filter holds input that the session has not used.
    pub(super) fn holds_input(&self) -> bool {
        self.buffers.as_ref().is_some_and(|buffers| buffers.input.is_some())
            || self.filters().is_some_and(|stack| stack.input_len() > 0)
    }

    /// Keeps what is left at the end of an offer, unless that passes the input limit.
    pub(super) fn hold_input(&mut self, mut input: InputBuffer) {
        if input.unused().is_empty() {
            input.retire(&mut self.buffers_mut().spent);
            return;
        }
        if self.is_moving && self.reading == Reading::Open {
            self.reading = Reading::Owed;
        }
        // The limit is for input that the session has been offered and has left. What the session has yet
        // to be offered is at most one read more, and is not its own doing.
        let limit = self.limits.most_input();
        if self.takes_input() && self.reading == Reading::Open && input.unused().len() > limit {
            self.refuse_input(CloseReason::InputLimit);
        }
        if self.has_refused_input() {
            input.retire(&mut self.buffers_mut().spent);
            return;
        }
        let will_wait = self.reading != Reading::Owed && !self.is_over();
        let buffers = self.buffers_mut();
        if will_wait && input.compact(limit, &mut buffers.spent) {
            buffers.must_relocate = true;
        }
        buffers.input = Some(input);
    }

    pub(super) fn take_unused_input(&mut self) -> Option<InputBuffer> {
        let buffers = self.buffers.as_mut()?;
        buffers.searched = 0;
        let mut input = buffers.input.take()?;
        input.cancel_relocation(&mut buffers.spent);
        Some(input)
    }

    /// Whether the next read will be added to a large buffer, whose pages are probably new.
    #[inline]
    fn has_large_input(&self) -> bool {
        let input = self.buffers.as_ref().and_then(|buffers| buffers.input.as_ref());
        input.is_some_and(InputBuffer::is_large)
    }
}

/// Whether a read would return bytes.
pub(super) fn socket_has_input(io: &impl Io) -> bool {
    io.peek().is_ok_and(|len| len > 0)
}

/// The part of `buffer` to read into, for input that will be copied to new memory.
#[cold]
fn room_before_timer<'b>(buffer: &'b mut [u8], io: &impl Io) -> &'b mut [u8] {
    if io.time_to_next_timer() < NEW_PIECE_TIME { &mut buffer[..SHORT_READ] } else { buffer }
}
