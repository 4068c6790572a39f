//! The ways in which a connection ends, and what is left of it afterwards.

use std::io::{self, ErrorKind};
use std::mem;

use super::filters::{FilterStack, SessionState};
use super::input::socket_has_input;
use super::input_buffer::SpentBuffers;
use super::outbox::Outbox;
use super::{Io, Machine, Phase, Reading, Writing};
use crate::net::CloseReason;
use crate::net::tcp::filter::Filter;
use crate::net::tcp::limits::TimeoutKind;

/// What is left of a connection that has ended, for the driver to dispose of.
pub(in crate::net::tcp) struct Ended {
    /// The argument for `on_close`.
    pub(in crate::net::tcp) reason: CloseReason,
    pub(in crate::net::tcp) teardown: Teardown,
    pub(in crate::net::tcp) unsent: Option<Outbox>,
    /// Each must be dropped apart from the others, since its destructor is the user's code.
    pub(in crate::net::tcp) filters: Vec<Box<dyn Filter>>,
    pub(in crate::net::tcp) spent: SpentBuffers,
}

/// How the socket must be closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::net::tcp) enum Teardown {
    Close,
    /// After reading what is waiting, which would otherwise turn the close into a reset.
    DiscardInput,
    /// Once the peer has acknowledged the output. It may go on sending, and is not waited for.
    AwaitAcknowledgement,
    /// With a reset, so that the peer cannot take a cut stream for a whole one.
    Reset,
    /// Only after a wait. The peer may still be sending, and closing now would reset it.
    Linger,
    /// With no call but `close`. Another process has the socket, and any other call would act on that too.
    Release,
}

/// Which end of the connection this is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::net::tcp) enum Role {
    Client,
    Server,
}

impl Machine {
    /// Takes apart a connection that has ended.
    pub(in crate::net::tcp) fn finish(mut self, role: Role) -> Ended {
        debug_assert!(self.phase == Phase::Reported, "the connection has not reported its end");
        let reason = self.rare_mut().reason.take();
        debug_assert!(reason.is_some(), "the connection has ended without a reason");
        let reason = reason.unwrap_or(CloseReason::Shutdown);
        let teardown = self.teardown(&reason);
        let is_connecting = role == Role::Client && self.session_state() == SessionState::Unopened;
        let reason = match reason {
            CloseReason::Error(error) if is_connecting => CloseReason::ConnectFailed(error),
            CloseReason::Error(error) if self.is_handshaking() => {
                CloseReason::HandshakeFailed(error)
            }
            reason => reason,
        };
        let spent = self.retire_input();
        let filters = self.rare_mut().filters.take().map_or(Vec::new(), FilterStack::into_filters);
        let unsent = self.buffers.map(|buffers| buffers.outbox).filter(|outbox| !outbox.is_empty());
        Ended { reason, teardown, unsent, filters, spent }
    }

    /// Stops the delivery of input, and fixes the reason for an orderly close.
    pub(super) fn begin_closing(&mut self) {
        if self.is_open() {
            if !self.has_refused_input() {
                self.rare_mut().reason = Some(self.reason_for_closing());
            }
            self.phase = Phase::Closing;
            self.deadlines.stop_work_timeout();
        }
    }

    /// The peer has passed a limit on its input. The replies to what it sent before that still go out.
    #[cold]
    pub(super) fn refuse_input(&mut self, reason: CloseReason) {
        if !self.is_open() || self.is_handshaking() {
            self.end(reason);
            return;
        }
        if self.is_filtered {
            self.filters_mut().note_skipped_input();
        }
        self.buffers_mut().spent = self.retire_input();
        // `poll_action` begins the close, since only it can reach the mailbox.
        self.reading = Reading::Refused;
        self.rare_mut().reason = Some(reason);
    }

    pub(super) fn has_refused_input(&self) -> bool {
        let reason = self.rare.as_ref().and_then(|rare| rare.reason.as_ref());
        matches!(reason, Some(CloseReason::InputLimit | CloseReason::MessageLimit))
    }

    /// Ends the connection at once, unless it has ended. A panic becomes the reason even then. A limit stays
    /// the reason if the peer does not take the replies that went before it.
    pub(super) fn end(&mut self, reason: CloseReason) {
        let replaces_reason = match reason {
            CloseReason::Panicked => true,
            _ if self.is_over() => false,
            CloseReason::Aborted | CloseReason::MemoryBudget => true,
            _ => self.is_open() || !self.has_refused_input(),
        };
        if replaces_reason {
            self.rare_mut().reason = Some(reason);
        }
        self.phase = self.phase.max(Phase::Over);
    }

    /// Takes the queue of a connection that has ended, and drops its encoded bytes, so that the memory can
    /// be freed without delay.
    pub(in crate::net::tcp) fn take_unsent(&mut self) -> Option<Outbox> {
        debug_assert!(self.is_over(), "the queue may yet be sent");
        if self.queued_bytes() > 0 {
            self.note_cut_short();
        }
        if self.is_filtered {
            let stack = self.filters_mut();
            stack.consume_wire(stack.wire().len());
        }
        Some(mem::take(&mut self.buffers.as_mut()?.outbox))
    }

    /// Frees the input of a connection that has ended, however long that takes. An offer that is under way
    /// keeps its input.
    pub(in crate::net::tcp) fn free_input(&mut self) {
        debug_assert!(self.is_over(), "the input may yet be delivered");
        if !self.is_offering {
            drop(self.retire_input());
        }
    }

    /// Ends a connection that has nothing more to do in either direction.
    pub(super) fn end_in_order(&mut self) {
        debug_assert!(!self.is_over(), "the connection has ended already");
        self.begin_closing();
        self.phase = Phase::Over;
    }

    /// Ends the connection with the error that made its sending fail.
    pub(super) fn end_in_failure(&mut self) {
        let error = self.rare_mut().failure.take().unwrap_or_else(|| ErrorKind::BrokenPipe.into());
        self.end(CloseReason::Error(error));
    }

    /// A system call other than a read has failed, so nothing more can be sent. If the peer has gone, the
    /// connection stays until the session has had the peer's last bytes.
    #[cold]
    pub(super) fn fail(&mut self, error: io::Error, io: &mut impl Io) {
        if self.gathered().is_some() {
            self.finish_gathered(usize::MAX, io);
            self.note_cut_short();
        }
        let may_have_input = self.reading != Reading::Paused
            || self.is_offering
            || self.holds_input()
            || self.has_end_marker()
            || socket_has_input(io);
        self.writing = Writing::Failed;
        self.is_backed_up = false;
        if has_peer_gone(&error) && may_have_input {
            self.rare_mut().failure.get_or_insert(error);
            self.deadlines.restart(TimeoutKind::PausedAfterReset, io.now());
        } else {
            self.end(CloseReason::Error(error));
        }
        if let Some((buffers, _)) = io.take_last_mail() {
            self.note_cut_short();
            io.release_all(buffers);
        }
    }

    /// Bytes that were meant for the peer have been dropped, so the connection must end in a reset.
    pub(super) fn note_cut_short(&mut self) {
        self.rare_mut().is_cut_short = true;
    }

    fn reason_for_closing(&self) -> CloseReason {
        if self.is_truncated() {
            CloseReason::Truncated
        } else if self.deadlines.shutdown().is_some() {
            CloseReason::Shutdown
        } else if self.reading == Reading::Ended {
            CloseReason::PeerClosed
        } else {
            CloseReason::Closed
        }
    }

    fn teardown(&self, reason: &CloseReason) -> Teardown {
        use CloseReason::{
            Aborted, Closed, Error, InputLimit, MemoryBudget, MessageLimit, Panicked, PeerClosed,
            SendLimit, Shutdown, Truncated, WorkTimeout,
        };
        let has_lost_output = self.rare.as_ref().is_some_and(|rare| rare.is_cut_short)
            || self.awaits_partner()
            || self.gathered().is_some()
            || self.outbox().is_some_and(|outbox| !outbox.is_empty())
            || self.filters().is_some_and(|stack| !stack.wire().is_empty());
        let may_peer_send = self.writing == Writing::Ended && self.may_peer_send();
        let may_have_unread_input = self.reading != Reading::Open
            && self.writing != Writing::Failed
            && self.may_peer_send();
        match reason {
            CloseReason::HandedOver => Teardown::Release,
            _ if has_lost_output => Teardown::Reset,
            Aborted | MemoryBudget | Panicked | SendLimit | WorkTimeout => Teardown::Reset,
            Closed | PeerClosed | Shutdown | Truncated if may_peer_send => Teardown::Linger,
            InputLimit | MessageLimit if may_peer_send => Teardown::AwaitAcknowledgement,
            // A filter has told the peer about the error.
            Error(_) if may_peer_send && self.is_filtered => Teardown::Linger,
            _ if may_have_unread_input => Teardown::DiscardInput,
            _ => Teardown::Close,
        }
    }

    /// Drops all input, and returns the buffers that are too large to drop at once.
    fn retire_input(&mut self) -> SpentBuffers {
        let mut spent = SpentBuffers::new();
        if let Some(buffers) = &mut self.buffers {
            spent.append(&mut buffers.spent);
            if let Some(input) = buffers.input.take() {
                input.retire(&mut spent);
            }
        }
        if self.is_filtered {
            self.filters_mut().retire_input(&mut spent);
        }
        spent
    }
}

pub(super) fn has_peer_gone(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::BrokenPipe
            | ErrorKind::ConnectionAborted
            | ErrorKind::ConnectionReset
            | ErrorKind::HostUnreachable
            | ErrorKind::NetworkUnreachable
            | ErrorKind::NotConnected
            | ErrorKind::TimedOut
    )
}
