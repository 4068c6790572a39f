//! A stream's two directions, each with its own owner.

use std::sync::Arc;

use crate::sys::Process;

/// The reading half of a stream, from its `into_split`. It can go to another task or loop.
#[derive(Debug)]
pub struct ReadHalf<S>(Arc<S>);

/// The writing half of a stream, from its `into_split`. Dropping it half-closes the stream.
#[derive(Debug)]
pub struct WriteHalf<S> {
    stream: Arc<S>,
    /// Half-closes the stream. It is stored because `S` has no bound through which `drop` could do that.
    end_writing: fn(&S),
    /// The process that split the stream.
    process: Process,
}

pub(super) fn split<S>(stream: S, end_writing: fn(&S)) -> (ReadHalf<S>, WriteHalf<S>) {
    let stream = Arc::new(stream);
    let reader = ReadHalf(Arc::clone(&stream));
    let writer = WriteHalf { stream, end_writing, process: Process::current() };
    (reader, writer)
}

impl<S> ReadHalf<S> {
    /// The whole stream, for its addresses and options, or to peek.
    pub fn stream(&self) -> &S {
        &self.0
    }
}

impl<S> WriteHalf<S> {
    /// The whole stream, for its addresses and options.
    pub fn stream(&self) -> &S {
        &self.stream
    }
}

impl<S> Drop for WriteHalf<S> {
    fn drop(&mut self) {
        // A forked child shares the connection with its parent.
        if self.process.is_current() {
            (self.end_writing)(&self.stream);
        }
    }
}
