//! Watching a [`Target`]: a socket that may be the system's, or a simulation's.

use std::io;

use crate::event_loop::{Context, Event, Handle, WatchError, WatchId};
use crate::platform::Target;
use crate::sys::Interest;

impl Context {
    /// Like [`try_watch`](Self::try_watch), for an `io` that keeps `target` open.
    pub(crate) fn watch_target<T: 'static>(
        &mut self,
        target: Target,
        io: T,
        interest: Interest,
        f: impl FnMut(&mut Context, &T, Event) + 'static,
    ) -> Result<WatchId, WatchError<T>> {
        self.watches.add(&self.shared, target, io, interest, f)
    }
}

impl Handle {
    /// Fails with `Unsupported` if one of the loop and `target` is simulated and the other is not.
    pub(crate) fn check_suits(&self, target: Target) -> io::Result<()> {
        target.check_suits(self.shared.clock.host.as_ref())
    }
}
