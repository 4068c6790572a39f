//! Posts that have a result.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use super::guard::Kind;
use super::job::{self, LocalJob};
use super::queue::Lane;
use super::{CallError, Context, Handle};
use crate::lock;
use crate::registry::{Key, Registry};

impl Handle {
    /// Runs `f` on the loop, and blocks until it has the result.
    ///
    /// # Errors
    ///
    /// `WouldDeadlock` on a thread that is running any loop, or that owns this one. Otherwise
    /// `Closed` or `Panicked`.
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
        let outcome = Arc::new(Mutex::new(Err(CallError::Closed)));
        let collected = Arc::clone(&outcome);
        let key = waiting(cx).0.borrow_mut().insert(job::local(move |cx| {
            let outcome = std::mem::replace(&mut *lock(&collected), Err(CallError::Closed));
            then(cx, outcome);
        }));
        let answer = Answer { caller: cx.handle(), key };
        // If it is refused, dropping the answer delivers `Closed`.
        _ = self.post(move |cx| {
            let result = cx.contain(f).ok_or(CallError::Panicked);
            *lock(&outcome) = result;
            drop(answer);
        });
    }

    fn call_in<R: Send + 'static>(
        &self,
        lane: Lane,
        f: impl FnOnce(&mut Context) -> R + Send + 'static,
    ) -> Result<R, CallError> {
        if self.is_closed() {
            return Err(CallError::Closed);
        }
        if Handle::current().is_some() || thread::current().id() == self.shared.owner {
            return Err(CallError::WouldDeadlock);
        }
        let (sender, receiver) = mpsc::sync_channel(1);
        self.post_to(lane, move |cx| _ = sender.send(f(cx)))?;
        // An accepted task always runs, so only a panic drops the sender unused.
        receiver.recv().map_err(|_| CallError::Panicked)
    }
}

/// The `then` callbacks of a loop's unanswered calls.
#[derive(Default)]
struct Waiting(RefCell<Registry<LocalJob>>);

/// Has the calling loop run a `then` callback, when it is dropped.
struct Answer {
    caller: Handle,
    key: Key,
}

impl Drop for Answer {
    fn drop(&mut self) {
        let key = self.key;
        // A caller that has closed runs the callback itself, in `answer_waiting_calls`.
        _ = self.caller.post(move |cx| cx.answer(key));
    }
}

fn waiting(cx: &mut Context) -> Rc<Waiting> {
    cx.storage.get_or_insert_with(Waiting::default)
}

impl Context {
    fn answer(&mut self, key: Key) {
        let then = waiting(self).0.borrow_mut().remove(key);
        if let Some(mut then) = then {
            self.run_job(Kind::Task, &mut *then);
        }
    }

    /// Returns whether there were any.
    pub(super) fn answer_waiting_calls(&mut self) -> bool {
        let keys = waiting(self).0.borrow().keys();
        keys.iter().for_each(|&key| self.answer(key));
        !keys.is_empty()
    }
}
