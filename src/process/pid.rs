//! A child's process id, for as long as it is safe to signal.

use std::sync::Mutex;
use std::{io, mem};

use super::signal::Signal;
use crate::sys::Process;
use crate::sys::process::send_signal;
use crate::util::{explain, lock};

/// Lets any thread signal a child, and never a later process that has the same id.
///
/// An id is not reused until its process is reaped. A signal is sent under the lock, and the keeper calls
/// [`retire`](Self::retire) before it reaps.
#[derive(Debug)]
pub(crate) struct Pid {
    parent: Process,
    state: Mutex<State>,
}

#[derive(Debug)]
enum State {
    /// The signals to send once there is a process, each at most once.
    Starting(Vec<Signal>),
    Running(u32),
    Retired,
}

impl Pid {
    pub(crate) fn new() -> Pid {
        Pid { parent: Process::current(), state: Mutex::new(State::Starting(Vec::new())) }
    }

    /// Sends `signal` now, or when the child has started. Does nothing if the child has exited.
    pub(crate) fn signal(&self, signal: Signal) -> io::Result<()> {
        // A forked copy has no keeper to retire the id.
        if !self.parent.is_current() {
            let message = "cannot signal a child that was started before this process's fork";
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        match &mut *lock(&self.state) {
            State::Starting(waiting) => {
                waiting.retain(|&earlier| earlier != signal);
                waiting.push(signal);
                Ok(())
            }
            State::Running(id) => send(*id, signal),
            State::Retired => Ok(()),
        }
    }

    /// Records the id of the child, and sends it the signals that were waiting.
    pub(super) fn publish(&self, id: u32) {
        loop {
            let mut state = lock(&self.state);
            let waiting = match &mut *state {
                State::Starting(waiting) if !waiting.is_empty() => mem::take(waiting),
                _ => {
                    *state = State::Running(id);
                    return;
                }
            };
            // A loop may want the lock, so the keeper makes no system call under it.
            drop(state);
            for signal in waiting {
                if let Err(error) = send(id, signal) {
                    tracing::warn!(%error, "a signal did not reach a child that had just started");
                }
            }
        }
    }

    /// Forgets the id. Once this returns, no signal is on its way to it.
    pub(super) fn retire(&self) {
        *lock(&self.state) = State::Retired;
    }
}

fn send(id: u32, signal: Signal) -> io::Result<()> {
    send_signal(id, signal.number())
        .map_err(|error| explain(error, format_args!("signal child process {id}")))
}
