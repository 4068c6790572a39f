//! The events that carry no input and need no answer from the session.

use std::io;

use bytes::Bytes;

use super::filters::OffloadedFilter;
use super::{FollowUp, Io, Machine};
use crate::net::CloseReason;
use crate::net::tcp::limits::Deadline;

/// Something that has happened to a connection, for [`Machine::handle_event`].
pub(in crate::net::tcp) enum ConnectionEvent {
    /// The socket has room.
    Writable,
    /// The time that the machine gave for its output has come.
    OutputDue,
    /// The answer to [`Io::report_end_of_batch`].
    BatchEnded,
    /// The answer to [`Action::ReadFile`](super::Action::ReadFile).
    FileRead(io::Result<Bytes>),
    /// The answer to [`DecodeAction::Offload`](super::DecodeAction::Offload).
    FilterReturned(Box<OffloadedFilter>),
    /// The session's work may have finished.
    WorkChanged,
    /// The connection is to move to another loop. The session hears nothing more on this one.
    MoveRequested,
    /// The connection has been put on a loop.
    Attached,
    /// The connection's server is shutting down, with this deadline.
    ServerShutdown(Deadline),
    /// The loop is being dropped, and has silenced its timers. The machine holds no more output back.
    LoopDraining,
    /// The loop is being dropped. The machine writes all that the socket will take right now.
    LoopEnding,
    /// The loop's end has closed the session. The connection stays only to send what is queued.
    Orphaned,
    /// The loop can wait no longer for this connection.
    CutOff,
    /// The connection must end at once for this reason, unless it has ended.
    End(CloseReason),
}

impl Machine {
    /// Takes an event. Each caller names one kind of event, so inlining leaves only that arm.
    #[inline(always)]
    pub(in crate::net::tcp) fn handle_event(
        &mut self,
        event: ConnectionEvent,
        io: &mut impl Io,
    ) -> FollowUp {
        match event {
            ConnectionEvent::Writable => self.write_queue(io),
            ConnectionEvent::OutputDue => {
                self.write_merged_if_due(io);
                self.write_queue(io)
            }
            ConnectionEvent::BatchEnded => {
                self.note_end_of_batch(io);
                FollowUp::Poll
            }
            ConnectionEvent::FileRead(result) => {
                self.queue_file_data(result);
                self.write_queue(io)
            }
            ConnectionEvent::FilterReturned(filter) => {
                self.take_back_filter(*filter);
                FollowUp::Nothing
            }
            ConnectionEvent::WorkChanged => self.review_work(io),
            ConnectionEvent::MoveRequested => {
                self.is_moving = true;
                FollowUp::Poll
            }
            ConnectionEvent::Attached => {
                self.is_moving = false;
                // The steps of a relocation stay behind on the old loop.
                if let Some(buffers) = &mut self.buffers {
                    buffers.must_relocate = buffers.input.is_some();
                }
                FollowUp::Nothing
            }
            ConnectionEvent::ServerShutdown(deadline) => {
                self.begin_shutdown(deadline);
                FollowUp::Nothing
            }
            ConnectionEvent::LoopDraining => {
                self.stop_shaping();
                self.write_now(io);
                FollowUp::Poll
            }
            ConnectionEvent::LoopEnding => self.write_all_that_fits(io),
            ConnectionEvent::Orphaned => {
                self.close_as_orphan(io);
                FollowUp::Poll
            }
            ConnectionEvent::CutOff => {
                self.cut_off();
                FollowUp::Poll
            }
            ConnectionEvent::End(reason) => {
                self.end(reason);
                FollowUp::Poll
            }
        }
    }
}
