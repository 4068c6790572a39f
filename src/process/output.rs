//! A child's stdout or stderr. What has not been delivered stays in the pipe.

use std::io::{self, ErrorKind, PipeReader, Read};
use std::rc::Rc;

use crate::sys::process::unread_bytes;
use crate::{Context, Interest, WatchId};

#[derive(Default)]
pub(super) struct Output {
    /// `None` until the child has started, and once the stream has ended.
    pipe: Option<(Rc<PipeReader>, WatchId)>,
    is_paused: bool,
    /// How many bytes are left to read, once the end is known.
    remaining: Option<usize>,
}

impl Output {
    pub(super) fn open(&mut self, pipe: Rc<PipeReader>, watch: WatchId) {
        self.pipe = Some((pipe, watch));
    }

    pub(super) fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    /// Whether the pipe is still open, though all its data has been read.
    pub(super) fn is_spent(&self) -> bool {
        self.is_open() && self.remaining == Some(0)
    }

    pub(super) fn pause(&mut self) {
        self.is_paused = true;
    }

    pub(super) fn resume(&mut self) {
        self.is_paused = false;
    }

    /// Makes at most one read. Returns the bytes, of which there may be none.
    pub(super) fn read<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let Some((pipe, _)) = &self.pipe else { return Ok(&[]) };
        if self.is_paused {
            return Ok(&[]);
        }
        let room = buffer.len().min(self.remaining.unwrap_or(usize::MAX));
        match (&**pipe).read(&mut buffer[..room]) {
            Ok(0) => {
                self.remaining = Some(0);
                Ok(&[])
            }
            Ok(len) => {
                self.remaining = self.remaining.map(|remaining| remaining - len);
                Ok(&buffer[..len])
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Ok(&[])
            }
            Err(error) => Err(error),
        }
    }

    /// Ends the stream after what is in the pipe now, which includes all that an exited child wrote.
    ///
    /// The pipe's own end may never come, since the child's children can keep it open.
    pub(super) fn note_exit(&mut self) -> io::Result<()> {
        if let (Some((pipe, _)), None) = (&self.pipe, self.remaining) {
            self.remaining = Some(unread_bytes(pipe)?);
        }
        Ok(())
    }

    pub(super) fn close(&mut self, cx: &mut Context) {
        if let Some((_, watch)) = self.pipe.take() {
            cx.unwatch(watch);
        }
    }

    pub(super) fn update_watch(&self, cx: &mut Context) -> io::Result<()> {
        let Some((_, watch)) = self.pipe else { return Ok(()) };
        cx.modify(watch, if self.is_paused { Interest::NONE } else { Interest::READ })
    }
}
