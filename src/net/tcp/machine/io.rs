//! What the machine needs from the world while it handles a call.

use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::collections::Deque;
use crate::event_loop::layer::BatchId;

/// A connection's socket, loop and mailbox, lent to the machine for one call.
///
/// The driver implements this, and the machine's tests have a pretend one. No method blocks, calls the
/// session, or calls back into the machine.
pub(in crate::net::tcp) trait Io {
    // The socket.

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize>;

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize>;

    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize>;

    /// Tells the peer that no more bytes will come.
    fn end_writing(&mut self) -> io::Result<()>;

    /// What a read of one byte would return.
    fn peek(&self) -> io::Result<usize>;

    /// Takes the socket's pending error, if the socket is being watched for nothing but a reset.
    fn take_reset(&mut self) -> Option<io::Error>;

    /// The size of the system's receive buffer.
    fn receive_capacity(&self) -> usize;

    /// How many written bytes the peer has yet to acknowledge.
    fn unacknowledged(&self) -> usize;

    /// Has the system acknowledge the peer's bytes without its usual delay.
    fn acknowledge_now(&mut self);

    /// Lets the socket take as many bytes as it can hold, even if sending them makes a timer late.
    fn lift_unsent_limit(&mut self);

    // The loop.

    /// Reads the clock. Most messages never need that, so the machine calls this only when it must.
    fn now(&self) -> Instant;

    fn is_timer_due(&self) -> bool;

    /// `Duration::MAX` if the loop has no timer.
    fn time_to_next_timer(&self) -> Duration;

    /// The batch of callbacks that is running, if output can wait for its end.
    fn batch(&self) -> Option<BatchId>;

    /// Asks for a `BatchEnded` event at the end of that batch.
    fn report_end_of_batch(&mut self);

    /// Whether that batch is a run, and only one connection has asked to hear of its end.
    fn is_alone_in_run(&self) -> bool;

    /// Whether the server's budget is far from closing any connection.
    fn has_memory_to_spare(&self) -> bool;

    /// Tells the loop that input is waiting behind an offer, so that its timeouts wait too.
    fn note_input_backlog(&mut self);

    /// Runs `f`, which calls a user's filter. Returns `None` if that panicked.
    fn contain<R>(&mut self, f: impl FnOnce() -> R) -> Option<R>;

    /// Drops a buffer that was never queued. The buffer may be huge, and its destructor may be the user's.
    fn release(&mut self, bytes: Bytes);

    /// Like `release`, for a buffer that has left the queue.
    fn release_queued(&mut self, bytes: Bytes);

    /// Like `release_queued`, for any number of buffers.
    fn release_all(&mut self, buffers: Deque<Bytes>);

    // The mailbox, in which other threads leave data for the connection.

    /// Refuses further data. Returns the data that is waiting and its size, unless there is none.
    fn take_last_mail(&mut self) -> Option<(Deque<Bytes>, usize)>;

    /// Whether the memory budget has chosen the connection to close, so that its mail will not be sent.
    fn is_evicted(&self) -> bool;

    /// Refuses everything, and gives up what is waiting. Returns whether any of that was data.
    fn close_mailbox(&mut self) -> bool;

    /// Says what the session has under way. Unless the work is done, a `WorkChanged` event follows when
    /// the answer may have changed.
    fn await_work(&mut self, guards: Guards) -> Work;
}

/// Whether the user's guards count as work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::net::tcp) enum Guards {
    Await,
    Ignore,
}

/// What a session has under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::net::tcp) enum Work {
    Done,
    /// Completion callbacks have yet to run.
    Pending,
    /// The user holds a guard, which has no time limit.
    Guarded,
}
