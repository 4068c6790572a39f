//! A pretend socket, loop and mailbox.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::collections::Deque;
use crate::event_loop::layer::BatchId;
use crate::net::tcp::machine::{Guards, Io, WaitFor, Work};

/// More room than any test fills.
pub(super) const PLENTY: usize = usize::MAX / 2;

/// What a test sets up for the machine to find, and a record of what the machine has done.
pub(super) struct World {
    /// The bytes that wait to be read, and the most that one read returns.
    pub(super) incoming: VecDeque<u8>,
    pub(super) most_per_read: usize,
    pub(super) peer_has_finished: bool,
    /// The error of each write, and of a read once `incoming` is empty.
    pub(super) error: Option<ErrorKind>,
    /// How much more the socket will take.
    pub(super) room: usize,
    pub(super) unacknowledged: usize,
    pub(super) watched_for: WaitFor,

    pub(super) now: Instant,
    pub(super) is_timer_due: bool,
    pub(super) time_to_next_timer: Duration,
    pub(super) batch: Option<BatchId>,
    pub(super) has_memory_to_spare: bool,
    pub(super) mail: Vec<Bytes>,
    pub(super) work: Work,

    /// All that the socket has taken, and how many writes were tried.
    pub(super) wire: Vec<u8>,
    pub(super) writes: usize,
    pub(super) has_ended_writing: bool,
    pub(super) has_acknowledged: bool,
    /// How many buffers have been given to `release`.
    pub(super) released: usize,
    /// How many `BatchEnded` events the machine is waiting for.
    pub(super) awaited_batch_ends: usize,
}

impl World {
    pub(super) fn new() -> World {
        World {
            incoming: VecDeque::new(),
            most_per_read: usize::MAX,
            peer_has_finished: false,
            error: None,
            room: PLENTY,
            unacknowledged: 0,
            watched_for: WaitFor::Input,
            now: Instant::now(),
            is_timer_due: false,
            time_to_next_timer: Duration::MAX,
            batch: None,
            has_memory_to_spare: true,
            mail: Vec::new(),
            work: Work::Done,
            wire: Vec::new(),
            writes: 0,
            has_ended_writing: false,
            has_acknowledged: false,
            released: 0,
            awaited_batch_ends: 0,
        }
    }

    fn check_error(&self) -> io::Result<()> {
        match self.error {
            Some(kind) => Err(kind.into()),
            None => Ok(()),
        }
    }
}

impl Io for World {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.peek()?;
        let most = buffer.len().min(self.most_per_read);
        self.incoming.make_contiguous();
        io::Read::read(&mut self.incoming, &mut buffer[..most])
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        assert!(!self.has_ended_writing && !bytes.is_empty());
        self.check_error()?;
        self.writes += 1;
        if self.room == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        let len = bytes.len().min(self.room);
        self.room -= len;
        self.wire.extend_from_slice(&bytes[..len]);
        Ok(len)
    }

    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        let buffers: Vec<&[u8]> = buffers.iter().map(|buffer| &**buffer).collect();
        self.write(&buffers.concat())
    }

    fn end_writing(&mut self) -> io::Result<()> {
        self.check_error()?;
        assert!(!self.has_ended_writing);
        self.has_ended_writing = true;
        Ok(())
    }

    fn peek(&self) -> io::Result<usize> {
        if !self.incoming.is_empty() {
            return Ok(1);
        }
        self.check_error()?;
        if self.peer_has_finished { Ok(0) } else { Err(ErrorKind::WouldBlock.into()) }
    }

    fn take_reset(&mut self) -> Option<io::Error> {
        if self.watched_for == WaitFor::Reset { self.check_error().err() } else { None }
    }

    fn receive_capacity(&self) -> usize {
        32 << 10
    }

    fn unacknowledged(&self) -> usize {
        self.unacknowledged
    }

    fn acknowledge_now(&mut self) {
        self.has_acknowledged = true;
    }

    fn lift_unsent_limit(&mut self) {}

    fn now(&self) -> Instant {
        self.now
    }

    fn is_timer_due(&self) -> bool {
        self.is_timer_due
    }

    fn time_to_next_timer(&self) -> Duration {
        self.time_to_next_timer
    }

    fn batch(&self) -> Option<BatchId> {
        self.batch
    }

    fn report_end_of_batch(&mut self) {
        self.awaited_batch_ends += 1;
    }

    fn is_alone_in_run(&self) -> bool {
        false
    }

    fn has_memory_to_spare(&self) -> bool {
        self.has_memory_to_spare
    }

    fn note_input_backlog(&mut self) {}

    fn contain<R>(&mut self, f: impl FnOnce() -> R) -> Option<R> {
        panic::catch_unwind(AssertUnwindSafe(f)).ok()
    }

    fn release(&mut self, _: Bytes) {
        self.released += 1;
    }

    fn release_queued(&mut self, _: Bytes) {}

    fn release_all(&mut self, _: Deque<Bytes>) {}

    fn take_last_mail(&mut self) -> Option<(Deque<Bytes>, usize)> {
        let mut buffers = Deque::default();
        let mut len = 0;
        for bytes in mem::take(&mut self.mail) {
            len += bytes.len();
            buffers.push_back(bytes);
        }
        (len > 0).then_some((buffers, len))
    }

    fn is_evicted(&self) -> bool {
        false
    }

    fn close_mailbox(&mut self) -> bool {
        self.take_last_mail().is_some()
    }

    fn await_work(&mut self, _: Guards) -> Work {
        self.work
    }
}
