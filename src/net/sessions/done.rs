//! Learning that a server or a client has finished, on whatever loops it was at work.

use std::mem;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::sys::Process;
use crate::util::lock;
use crate::{CallError, Context, Handle, LoopGroup, Reply};

/// A flag that any thread can wait for. It comes true when the last clone of its [`Busy`] is dropped.
#[derive(Clone)]
pub(in crate::net) struct Done {
    shared: Arc<Shared>,
    /// The process that does the work. A forked child never hears of the end of its parent's.
    process: Process,
}

/// Keeps a [`Done`] from coming true. Each part that is still at work holds a clone.
#[derive(Clone)]
pub(in crate::net) struct Busy {
    _guard: Arc<SetOnDrop>,
}

struct SetOnDrop {
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_done: bool,
    /// Each of these tells a waiter by being dropped.
    waiters: Vec<Box<dyn Send>>,
}

impl Done {
    pub(in crate::net) fn new() -> (Done, Busy) {
        let shared = Arc::<Shared>::default();
        let busy = Busy { _guard: Arc::new(SetOnDrop { shared: Arc::clone(&shared) }) };
        (Done { shared, process: Process::current() }, busy)
    }

    /// Blocks until the flag is true. `loops` are those that have the work to finish.
    pub(in crate::net) fn wait(&self, loops: &LoopGroup) -> Result<(), CallError> {
        if !self.process.is_current() {
            return Err(CallError::Closed);
        }
        // The thread may own a loop that it has dropped by now.
        if Handle::current().is_none() && lock(&self.shared.state).is_done {
            return Ok(());
        }
        if loops.handles().iter().any(Handle::would_deadlock) {
            return Err(CallError::WouldDeadlock);
        }
        let waited =
            self.shared.changed.wait_while(lock(&self.shared.state), |state| !state.is_done);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        Ok(())
    }

    /// Runs `f` on this loop once the flag is true, or when the loop shuts down, and never inline. In a
    /// forked child it runs without waiting.
    pub(in crate::net) fn then(&self, cx: &mut Context, f: impl FnOnce(&mut Context) + 'static) {
        // Dropping the reply has `f` run soon.
        let reply: Reply<()> = cx.on_notice(|cx, _| cx.call(f));
        self.keep_until_done(reply);
    }

    /// Drops `waiter` once the flag is true. In a forked child that is at once.
    pub(in crate::net) fn keep_until_done(&self, waiter: impl Send + 'static) {
        if self.process.is_current() {
            let mut state = lock(&self.shared.state);
            if !state.is_done {
                state.waiters.push(Box::new(waiter));
            }
        }
    }
}

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        let waiters = {
            let mut state = lock(&self.shared.state);
            state.is_done = true;
            mem::take(&mut state.waiters)
        };
        self.shared.changed.notify_all();
        // This posts to other loops, so the lock must be free by now.
        drop(waiters);
    }
}
