//! Acting on a change of state: finishing output, ending the connection, and saying what to wait for.

use std::mem;
use std::time::Instant;

use super::deadlines::Awaiting;
use super::outbox::{FilePart, Outbox};
use super::shaping::{OutputTime, OutputWait};
use super::{Io, Machine, Phase, Reading, Writing};
use crate::net::CloseReason;

/// What the driver must do next. After all but `Wait` and `Nothing`, it polls again.
#[must_use]
pub(in crate::net::tcp) enum Action {
    /// Read this part of a file, and answer with a `FileRead` event.
    ReadFile(FilePart),
    /// Drop this queue, which can no longer be sent.
    Discard(Box<Outbox>),
    /// Call [`Machine::poll_relocation`] in steps.
    RelocateInput,
    /// Free this buffer, which may be too large to drop at once.
    Free(Vec<u8>),
    /// The connection is over: call [`Machine::finish`] when no callback is running. This comes once.
    Finish,
    /// There is nothing to do until an event or the deadline comes.
    Wait(Wait),
    /// There is nothing to do or to wait for, since `Finish` has come.
    Nothing,
}

/// What a connection is waiting for, and what it holds meanwhile.
pub(in crate::net::tcp) struct Wait {
    pub(in crate::net::tcp) socket: WaitFor,
    /// When to call [`Machine::handle_timeout`]. Calling it earlier does no harm.
    pub(in crate::net::tcp) deadline: Option<Instant>,
    /// When to pass an `OutputDue` event.
    pub(in crate::net::tcp) output_time: Option<OutputTime>,
    pub(in crate::net::tcp) queued_bytes: usize,
    pub(in crate::net::tcp) held_memory: usize,
}

/// What to watch the socket for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::net::tcp) enum WaitFor {
    Input,
    Room,
    InputAndRoom,
    /// Only a reset, since no read or write is coming that would find out about one.
    Reset,
    Nothing,
}

impl Machine {
    /// Makes the writes that are due, and returns the next thing for the driver to do.
    #[inline]
    pub(in crate::net::tcp) fn poll_action(&mut self, io: &mut impl Io) -> Action {
        loop {
            if self.reading == Reading::Refused && self.is_open() {
                _ = self.close_when_done(io);
            }
            // A write can fail or fill the queue, so each one starts the checks again.
            if self.must_write_gathered() {
                self.write_gathered(&[], io);
                continue;
            }
            if let Some(action) = self.poll_buffers() {
                return action;
            }
            if self.is_filtered && !self.is_over() {
                self.update_filters();
                if self.must_write_end_markers() {
                    self.write_end_markers(io);
                    continue;
                }
                self.check_filters_while_closing();
            }
            if self.is_over() {
                break;
            }
            let wants_no_input = !self.is_open() || self.reading == Reading::Ended;
            match self.writing {
                Writing::Failed if self.has_queue() => {
                    self.note_cut_short();
                    return Action::Discard(Box::new(mem::take(&mut self.buffers_mut().outbox)));
                }
                Writing::Failed if wants_no_input => self.end_after_departure(),
                _ if self.is_ready_to_abort() => self.abort_if_acknowledged(io),
                Writing::Ending if !self.has_queue() && !self.filters_delay_the_end() => {
                    self.end_writing(io);
                    continue;
                }
                Writing::Ended if wants_no_input => self.end_in_order(),
                _ => {}
            }
            break;
        }
        if self.is_over() { self.report_end(io) } else { self.prepare_to_wait(io) }
    }

    /// Returns the next piece of upkeep that a buffer needs.
    #[inline]
    fn poll_buffers(&mut self) -> Option<Action> {
        if let Some(buffers) = &mut self.buffers {
            if let Some(buffer) = buffers.spent.pop() {
                return Some(Action::Free(buffer));
            }
            if mem::take(&mut buffers.must_relocate) {
                return Some(Action::RelocateInput);
            }
        }
        if self.is_filtered && !self.is_over() {
            return self.filters_mut().pop_spent().map(Action::Free);
        }
        None
    }

    #[inline]
    pub(super) fn has_queue(&self) -> bool {
        self.outbox().is_some_and(|outbox| !outbox.is_empty())
    }

    /// Drops encoded bytes that can no longer be written, and notes that the filters have been polled.
    fn update_filters(&mut self) {
        let can_write = self.can_write();
        let stack = self.filters_mut();
        if !can_write {
            stack.consume_wire(stack.wire().len());
        }
        stack.mark_polled();
    }

    fn must_write_end_markers(&self) -> bool {
        self.writing == Writing::Ending
            && !self.has_queue()
            && self.filters().is_some_and(|stack| {
                !stack.is_finished() && !stack.is_handshaking() && stack.can_encode()
            })
    }

    /// A closing connection wants no more input, so nothing else would report an error in decoding.
    fn check_filters_while_closing(&mut self) {
        if self.phase == Phase::Closing
            && let Some(error) = self.filters_mut().take_failure()
        {
            self.end(CloseReason::Error(error));
        }
    }

    /// Whether the filters have more to write before this side's stream can end.
    fn filters_delay_the_end(&self) -> bool {
        let Some(stack) = self.filters() else { return false };
        let is_handshake_abandoned = self.phase == Phase::Closing && stack.is_handshaking();
        let owes_end_markers = !stack.is_finished() && !is_handshake_abandoned;
        owes_end_markers || !stack.wire().is_empty()
    }

    /// Everything has been written, so this side's stream ends.
    fn end_writing(&mut self, io: &mut impl Io) {
        self.writing = Writing::Ended;
        // With nothing more to read, closing the socket tells the peer as much.
        let result = if self.may_peer_send() { io.end_writing() } else { Ok(()) };
        match result {
            _ if self.reading == Reading::Ended => self.end_in_order(),
            // This counts as output, since with a filter it takes bytes to say so.
            Ok(()) => _ = self.deadlines.note_written(|| io.now()),
            Err(error) => self.fail(error, io),
        }
    }

    fn report_end(&mut self, io: &mut impl Io) -> Action {
        if mem::replace(&mut self.phase, Phase::Reported) == Phase::Reported {
            return Action::Nothing;
        }
        if io.close_mailbox() {
            self.note_cut_short();
        }
        Action::Finish
    }

    #[inline]
    fn prepare_to_wait(&mut self, io: &impl Io) -> Action {
        let output = self.plan_output(io);
        // Output that a rate of zero holds back must not keep a closed connection for ever.
        let is_stuck = matches!(
            output,
            OutputWait::Room | OutputWait::NewRate | OutputWait::Acknowledgement(_)
        );
        self.deadlines.note_output_waiting(is_stuck, || io.now());
        if let Some(buffers) = &mut self.buffers {
            if buffers.input.is_none() && buffers.gathered.is_empty() && buffers.outbox.is_empty() {
                self.buffers = None;
            } else if let Some(part) = buffers.outbox.start_file_read() {
                return Action::ReadFile(part);
            } else {
                buffers.free_emptied();
            }
        }
        Action::Wait(Wait {
            socket: self.wait_for(output),
            deadline: self.next_deadline(),
            output_time: self.output_time(output),
            queued_bytes: self.queued_bytes(),
            held_memory: self.held_memory(),
        })
    }

    /// Whether to watch the socket for input.
    ///
    /// This stays true through a move or an owed offer, although `wants_read` does not, because those are
    /// over before the socket is next looked at. Anything that stops the reading for longer must make this
    /// false, or the loop spins on the socket. A move that waits for an offloaded filter is one such thing.
    #[inline]
    fn watches_for_input(&self) -> bool {
        let wants_input = self.wants_read() || self.awaiting() == Awaiting::Input;
        let filters_take_input = self
            .filters()
            .is_none_or(|stack| stack.has_room() && !(stack.is_offloaded() && self.is_moving()));
        wants_input && filters_take_input
    }

    fn wait_for(&self, output: OutputWait) -> WaitFor {
        // A drain that came about in a send or a move is reported at the next event.
        let wants_room = self.is_drained() || output == OutputWait::Room;
        match (self.watches_for_input(), wants_room) {
            (true, true) => WaitFor::InputAndRoom,
            (true, false) => WaitFor::Input,
            (false, true) => WaitFor::Room,
            (false, false) if self.writing == Writing::Failed => WaitFor::Nothing,
            (false, false) => WaitFor::Reset,
        }
    }
}
