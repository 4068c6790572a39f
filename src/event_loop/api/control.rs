//! The loop as a whole: its clock, its handles, its storage, and its end.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use crate::event_loop::{Context, Handle, LocalHandle, PanicPolicy, Storage, callback};

impl Context {
    /// Reads the loop's clock. Unless time is virtual, this is `Instant::now()`.
    #[inline]
    pub fn now(&self) -> Instant {
        self.shared.clock.instant_now()
    }

    /// Reads the loop's wall clock. Unless time is virtual, this is `SystemTime::now()`.
    ///
    /// On virtual time it starts at the real date and moves with [`now`](Self::now). In a simulation it is
    /// the host's.
    pub fn system_time(&self) -> SystemTime {
        self.shared.clock.date()
    }

    /// Makes [`run`](crate::EventLoop::run) return at the end of this turn, or of its first turn
    /// if the loop is not running.
    pub fn stop(&mut self) {
        self.shared.queue.request_stop();
    }

    /// Returns a handle through which other threads reach this loop.
    pub fn handle(&self) -> Handle {
        Handle { shared: Arc::clone(&self.shared) }
    }

    /// Returns a handle through which code on this thread that has no `Context`, such as a
    /// destructor, can defer work.
    pub fn local_handle(&self) -> LocalHandle {
        LocalHandle { deferred: self.deferred.clone() }
    }

    /// This loop's values, one of each type.
    pub fn storage(&mut self) -> &mut Storage {
        &mut self.storage
    }

    /// Runs `f` when the loop is dropped: after the last task, and while its watches and timers
    /// still exist. Hooks run in the order they were added.
    pub fn on_shutdown(&mut self, f: impl FnOnce(&mut Context) + 'static) {
        self.shutdown.add_hook(callback::local(f));
    }

    /// What a panic in a callback does to this loop.
    pub fn panic_policy(&self) -> PanicPolicy {
        self.panics.policy()
    }
}
