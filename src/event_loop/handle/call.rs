//! Posts that have a result.

use std::any::type_name_of_val;
use std::sync::mpsc;
use std::thread;

use super::Handle;
use crate::event_loop::post_queue::Lane;
use crate::event_loop::{CallError, Context};

impl Handle {
    /// Runs `f` on the loop, and blocks until it has the result.
    ///
    /// # Errors
    ///
    /// `WouldDeadlock` on a thread that is running any loop, or that owns this one. Otherwise
    /// `Closed` or `Panicked`.
    ///
    /// The thread of a simulation owns all its loops, so there use [`call_then`](Self::call_then).
    pub fn call<R: Send + 'static>(
        &self,
        f: impl FnOnce(&mut Context) -> R + Send + 'static,
    ) -> Result<R, CallError> {
        self.call_in(Lane::Normal, f)
    }

    /// Like [`call`](Self::call), but ahead of waiting tasks.
    ///
    /// # Errors
    ///
    /// As for `call`.
    pub fn call_first<R: Send + 'static>(
        &self,
        f: impl FnOnce(&mut Context) -> R + Send + 'static,
    ) -> Result<R, CallError> {
        self.call_in(Lane::First, f)
    }

    /// Runs `f` on this handle's loop, then `then` with the result on the loop of `cx`. Nothing
    /// blocks, and the two loops may be the same.
    ///
    /// `then` runs exactly once, and never inline. It gets `Closed` if this handle's loop had shut
    /// down, or if its own loop shuts down before the result is there.
    pub fn call_then<R: Send + 'static>(
        &self,
        cx: &mut Context,
        f: impl FnOnce(&mut Context) -> R + Send + 'static,
        then: impl FnOnce(&mut Context, Result<R, CallError>) + 'static,
    ) {
        let reply = cx.on_reply(then);
        // If the post is refused, dropping the reply delivers `Closed`.
        _ = self.post(move |cx| reply.send(cx.run_as(type_name_of_val(&f), f)));
    }

    /// Whether this thread must not block until the loop has done something: it is running a loop,
    /// or it is the one that would have to run this loop.
    pub fn would_deadlock(&self) -> bool {
        Handle::current().is_some() || thread::current().id() == self.shared.owner
    }

    fn call_in<R: Send + 'static>(
        &self,
        lane: Lane,
        f: impl FnOnce(&mut Context) -> R + Send + 'static,
    ) -> Result<R, CallError> {
        if self.is_closed() {
            return Err(CallError::Closed);
        }
        if self.would_deadlock() {
            return Err(CallError::WouldDeadlock);
        }
        let (sender, receiver) = mpsc::sync_channel(1);
        self.shared.post(lane, move |cx| _ = sender.send(cx.run_as(type_name_of_val(&f), f)))?;
        // An accepted post always runs, so only a panic drops the sender unused.
        receiver.recv().map_err(|_| CallError::Panicked)
    }
}
