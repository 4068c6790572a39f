//! A pool's threads, and stopping and joining them.

use std::thread::{self, JoinHandle};
use std::{io, mem, panic};

use super::simulated;
use crate::Handle;
use crate::sys::Process;

/// The loops that a pool has started.
///
/// Dropping this stops the loops and joins their threads. So none is left running if a later one
/// fails to start.
#[derive(Debug)]
pub(super) struct Threads {
    loops: Vec<LoopThread>,
    /// The process that has the threads.
    process: Process,
}

#[derive(Debug)]
pub(super) struct LoopThread {
    pub(super) handle: Handle,
    /// `None` for a simulated loop, which has no thread.
    pub(super) thread: Option<JoinHandle<io::Result<()>>>,
}

impl Threads {
    pub(super) fn new() -> Threads {
        Threads { loops: Vec::new(), process: Process::current() }
    }

    pub(super) fn push(&mut self, started: LoopThread) {
        self.loops.push(started);
    }

    pub(super) fn handles(&self) -> impl Iterator<Item = &Handle> {
        self.loops.iter().map(|started| &started.handle)
    }

    /// Stops every loop, and waits for every thread but the calling one. Then resumes the first
    /// panic that ended a thread, or else returns the first error.
    pub(super) fn stop_and_join(&mut self) -> io::Result<()> {
        if !self.process.is_current() {
            // A forked child has none of the threads, and would wait for them for ever.
            mem::forget(mem::take(&mut self.loops));
        }
        // All are told before any is joined, so that they drain side by side.
        for handle in self.handles() {
            handle.stop();
        }
        if let Some(simulated) = simulated::current() {
            for handle in self.handles() {
                simulated.end_loop(handle);
            }
        }

        let this_thread = thread::current().id();
        let mut outcomes = Vec::new();
        for started in self.loops.drain(..) {
            if let Some(thread) = started.thread
                && thread.thread().id() != this_thread
            {
                outcomes.push(thread.join());
            }
        }
        let results: thread::Result<Vec<io::Result<()>>> = outcomes.into_iter().collect();
        match results {
            Ok(results) => results.into_iter().collect(),
            // A second panic would abort the process.
            Err(_) if thread::panicking() => Ok(()),
            Err(payload) => panic::resume_unwind(payload),
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // Each thread has logged its own error.
        _ = self.stop_and_join();
    }
}
