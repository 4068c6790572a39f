//! A child's stdin, and the queue of what it has yet to take.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::mem;
use std::ops::ControlFlow;
use std::rc::Rc;

use crate::sys::process::QuietWriter;
use crate::util::explain;
use crate::{Context, Interest, WatchId};

/// The size at which the queue is backed up.
const HIGH_WATER_MARK: usize = 256 * 1024;
/// The size at which the queue refuses writes.
const LIMIT: usize = 16 * 1024 * 1024;
/// What each buffer counts for beyond its bytes, so that tiny ones are bounded too.
const BUFFER_OVERHEAD: usize = 64;
/// The most bytes and buffers in one system call, since no timer can run meanwhile.
const MAX_WRITE: usize = 32 * 1024;
const MAX_BUFFERS: usize = 64;

#[derive(Default)]
pub(super) struct Input {
    /// `None` until the child has started, and once stdin is closed.
    pipe: Option<(Rc<QuietWriter>, WatchId)>,
    queue: Queue,
    /// Whether writes are refused. The pipe closes once the queue is empty.
    is_closing: bool,
    /// Whether the next write must wait for the pipe's watch.
    awaits_room: bool,
}

#[derive(Default)]
struct Queue {
    buffers: VecDeque<Vec<u8>>,
    /// How much of the first buffer has been written.
    offset: usize,
    /// The unwritten bytes, and each buffer's overhead.
    size: usize,
}

/// What came of [`Input::flush`].
pub(super) enum Flushed {
    /// There is nothing to report.
    Quietly,
    Drained,
    Failed(io::Error),
}

impl Input {
    pub(super) fn open(&mut self, pipe: Rc<QuietWriter>, watch: WatchId) {
        self.pipe = Some((pipe, watch));
    }

    pub(super) fn push(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        if self.is_closing {
            return Err(closed());
        }
        if self.queue.size >= LIMIT {
            return Err(io::Error::new(ErrorKind::WouldBlock, "the child's stdin queue is full"));
        }
        if !bytes.is_empty() {
            self.queue.size += bytes.len() + BUFFER_OVERHEAD;
            self.queue.buffers.push_back(bytes);
        }
        Ok(())
    }

    pub(super) fn has_queued(&self) -> bool {
        !self.queue.buffers.is_empty()
    }

    pub(super) fn is_backed_up(&self) -> bool {
        self.queue.size >= HIGH_WATER_MARK
    }

    pub(super) fn close_when_drained(&mut self) {
        self.is_closing = true;
    }

    pub(super) fn note_room(&mut self) {
        self.awaits_room = false;
    }

    /// Makes at most one write, and closes the pipe if that is due. The child must have started.
    pub(super) fn flush(&mut self, cx: &mut Context) -> Flushed {
        let Some((pipe, _)) = &self.pipe else { return self.close(cx) };
        let had_queued = self.has_queued();
        if had_queued && !self.awaits_room {
            if let Err(error) = self.queue.write_some(pipe) {
                self.close(cx);
                return Flushed::Failed(explain(error, "write to the child's stdin"));
            }
            self.awaits_room = self.has_queued();
        }
        if self.has_queued() {
            Flushed::Quietly
        } else if self.is_closing {
            self.close(cx)
        } else if had_queued {
            Flushed::Drained
        } else {
            Flushed::Quietly
        }
    }

    /// Closes the pipe now. That is a failure if anything is still queued.
    pub(super) fn close(&mut self, cx: &mut Context) -> Flushed {
        self.is_closing = true;
        if let Some((_, watch)) = self.pipe.take() {
            cx.unwatch(watch);
        }
        if !self.has_queued() {
            return Flushed::Quietly;
        }
        // Freeing a long queue at once would make a timer late.
        let mut buffers = mem::take(&mut self.queue).buffers;
        cx.run_in_steps(move |_| match buffers.pop_front() {
            Some(_) => ControlFlow::Continue(()),
            None => ControlFlow::Break(()),
        });
        Flushed::Failed(closed())
    }

    pub(super) fn update_watch(&self, cx: &mut Context) -> io::Result<()> {
        let Some((_, watch)) = self.pipe else { return Ok(()) };
        cx.modify(watch, if self.awaits_room { Interest::WRITE } else { Interest::NONE })
    }
}

impl Queue {
    fn write_some(&mut self, mut pipe: &QuietWriter) -> io::Result<()> {
        let mut slices = [IoSlice::new(&[]); MAX_BUFFERS];
        let (mut count, mut room, mut offset) = (0, MAX_WRITE, self.offset);
        for buffer in self.buffers.iter().take(MAX_BUFFERS) {
            let len = room.min(buffer.len() - offset);
            slices[count] = IoSlice::new(&buffer[offset..offset + len]);
            count += 1;
            room -= len;
            offset = 0;
            if room == 0 {
                break;
            }
        }
        match pipe.write_vectored(&slices[..count]) {
            Ok(written) => self.advance(written),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn advance(&mut self, written: usize) {
        self.size -= written;
        self.offset += written;
        while let Some(first) = self.buffers.front()
            && first.len() <= self.offset
        {
            self.offset -= first.len();
            self.size -= BUFFER_OVERHEAD;
            self.buffers.pop_front();
        }
        debug_assert_eq!(self.size == 0, self.buffers.is_empty(), "the size counts the buffers");
    }
}

fn closed() -> io::Error {
    io::Error::new(ErrorKind::BrokenPipe, "the child's stdin is closed, or was not piped")
}
