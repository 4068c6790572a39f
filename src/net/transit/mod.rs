//! What the TCP and UDP servers need to hand sessions to another process. The exchange is in `handover`.

pub(super) mod format;
mod samples;

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use bytes::Bytes;

use self::format::{MAX_STATE, Number};
pub(super) use self::samples::{take_samples, try_samples};
use crate::{Context, Handle};

/// Whether a session can be handed over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transferable {
    Now,
    /// It is in the middle of something that will soon be over.
    Later,
    Never,
}

/// Connections go in two waves, so that those that publish to a channel go before those that it feeds. Then
/// whatever a viewer has not had from the old process, it has from the new one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wave {
    Unfed,
    Rest,
}

/// What came of making sessions for a batch that has arrived.
#[derive(Default)]
pub(super) struct Restored {
    /// Those that must stay with the old process.
    pub(super) refused: Vec<Number>,
    /// The first error from a session's `restore`.
    pub(super) error: Option<io::Error>,
}

impl Restored {
    pub(super) fn note(&mut self, number: Number, result: io::Result<()>) {
        if let Err(error) = result {
            self.refused.push(number);
            self.error.get_or_insert(error);
        }
    }

    pub(super) fn add(&mut self, other: Restored) {
        self.refused.extend(other.refused);
        self.error = self.error.take().or(other.error);
    }
}

/// Runs `f` on a loop, and returns the way to wait for its answer. None comes if the loop ends first.
pub(super) fn ask<R: Send + 'static>(
    handle: &Handle,
    f: impl FnOnce(&mut Context, Sender<R>) + Send + 'static,
) -> Receiver<R> {
    let (answer, answered) = mpsc::channel();
    // A loop that refuses this drops the sender.
    _ = handle.post(move |cx| f(cx, answer));
    answered
}

/// Takes what a session's `save` has returned, unless it is too large.
pub(super) fn check_state(state: Vec<u8>) -> Option<Bytes> {
    if state.len() > MAX_STATE {
        tracing::warn!(
            len = state.len(),
            "a session stays, since its state is over {MAX_STATE} bytes"
        );
        return None;
    }
    Some(state.into())
}

/// The result of making or restoring a session, whose panic has been contained.
pub(super) fn unless_panicked<T>(result: Option<io::Result<T>>) -> io::Result<T> {
    result.unwrap_or_else(|| Err(io::Error::other("the session panicked")))
}

/// The time that was `age` before `now`. An age from before this clock began counts as none.
pub(super) fn time_before(now: Instant, age: Duration) -> Instant {
    now.checked_sub(age).unwrap_or(now)
}

pub(super) fn has_stopped() -> io::Error {
    io::Error::other("the server has stopped")
}
