//! The socket, loop and mailbox that the driver lends to the machine.
//!
//! The machine is borrowed during each of these calls, so none of them may use it.

use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Driver;
use crate::collections::Deque;
use crate::event_loop::layer::{BacklogId, BatchId};
use crate::net::tcp::freeing;
use crate::net::tcp::machine::{ConnectionEvent, Guards, Io, WaitFor, Work};
use crate::sys::stream::PIECE;

impl Io for Driver<'_> {
    #[inline(always)]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.conn.stream.read(buffer)?;
        if len == buffer.len() {
            self.note_backlog(len);
        }
        self.conn.counts.received.update(|total| total + len as u64);
        self.conn.owner.count(|traffic| &traffic.received, len);
        Ok(len)
    }

    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.conn.stream.write(bytes)?;
        self.count_sent(len);
        Ok(len)
    }

    #[inline]
    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        let len = self.conn.stream.write_vectored(buffers)?;
        self.count_sent(len);
        Ok(len)
    }

    fn end_writing(&mut self) -> io::Result<()> {
        self.conn.stream.end_writing()
    }

    fn peek(&self) -> io::Result<usize> {
        self.conn.stream.peek()
    }

    fn take_reset(&mut self) -> Option<io::Error> {
        if self.conn.watched_for.get() != WaitFor::Reset {
            return None;
        }
        self.conn.stream.take_error()
    }

    fn receive_capacity(&self) -> usize {
        self.conn.stream.receive_capacity()
    }

    fn unacknowledged(&self) -> usize {
        self.conn.stream.unacknowledged()
    }

    fn acknowledge_now(&mut self) {
        self.conn.stream.acknowledge_now();
    }

    fn lift_unsent_limit(&mut self) {
        self.conn.stream.lift_unsent_limit();
    }

    #[inline]
    fn now(&self) -> Instant {
        self.cx.now()
    }

    #[inline]
    fn is_timer_due(&self) -> bool {
        self.cx.is_timer_due()
    }

    #[inline]
    fn time_to_next_timer(&self) -> Duration {
        self.cx.time_to_next_timer()
    }

    #[inline]
    fn batch(&self) -> Option<BatchId> {
        self.cx.batch_id()
    }

    fn report_end_of_batch(&mut self) {
        let id = self.conn.id;
        self.cx.after_batch(move |cx| {
            Driver::with_profiled(cx, id, |mut driver| driver.handle(ConnectionEvent::BatchEnded));
        });
    }

    #[inline]
    fn is_alone_in_run(&self) -> bool {
        self.cx.flushes_of_run() == Some(1)
    }

    fn has_memory_to_spare(&self) -> bool {
        self.conn.owner.budget().is_none_or(|budget| budget.has_memory_to_spare())
    }

    fn note_input_backlog(&mut self) {
        self.note_backlog(0);
    }

    #[inline(always)]
    fn contain<R>(&mut self, f: impl FnOnce() -> R) -> Option<R> {
        self.cx.contain(|_| f())
    }

    #[inline]
    fn release(&mut self, bytes: Bytes) {
        freeing::drop_in_steps(self.cx, bytes);
    }

    #[inline]
    fn release_queued(&mut self, bytes: Bytes) {
        freeing::release_queued(self.cx, bytes);
    }

    fn release_all(&mut self, buffers: Deque<Bytes>) {
        freeing::release_in_steps(self.cx, buffers);
    }

    #[inline]
    fn take_last_mail(&mut self) -> Option<(Deque<Bytes>, usize)> {
        let (buffers, len) = self.conn.existing_mailbox()?.take_last_data();
        (len > 0).then_some((buffers, len))
    }

    fn is_evicted(&self) -> bool {
        self.conn.existing_mailbox().is_some_and(|mailbox| mailbox.is_evicted())
    }

    fn close_mailbox(&mut self) -> bool {
        match self.conn.existing_mailbox() {
            Some(mailbox) => mailbox.close(self.cx),
            None => false,
        }
    }

    fn await_work(&mut self, guards: Guards) -> Work {
        // Whatever holds a connection open gives it a mailbox.
        match self.conn.existing_mailbox() {
            Some(mailbox) => mailbox.await_work(guards),
            None => Work::Done,
        }
    }
}

impl Driver<'_> {
    #[inline(always)]
    fn count_sent(&self, len: usize) {
        self.conn.counts.sent.update(|total| total + len as u64);
        self.conn.owner.count(|traffic| &traffic.sent, len);
    }

    /// Tells the loop that more input is waiting behind the `taken` bytes that have just been read.
    fn note_backlog(&mut self, taken: usize) {
        // The most input that can be older than a timeout: the socket's buffer, the read that is being
        // delivered, and one more read that filters hold.
        let capacity = || self.conn.stream.receive_capacity() + 2 * PIECE;
        self.cx.note_backlog(BacklogId::of(self.conn), taken, capacity);
    }
}
