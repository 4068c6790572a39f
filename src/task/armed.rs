//! The timer behind a future that waits for a time. `Sleep` and hyper's timer both use it.

use std::task::Waker;

use crate::Handle;

/// A timer or a timeout that a loop has set to wake a task. Dropping this cancels it, from any thread.
#[derive(Debug)]
pub(crate) struct ArmedTimer<T: Cancel> {
    pub(crate) home: Handle,
    pub(crate) id: T,
    /// A copy of the waker that the timer's callback holds.
    pub(crate) waker: Waker,
}

/// The id of some kind of timer.
pub(crate) trait Cancel {
    /// Cancels the timer, which was set on `home`. The caller may be on any thread.
    fn cancel(&self, home: &Handle);
}

impl<T: Cancel> ArmedTimer<T> {
    /// Whether a future that is now being polled with `waker` can keep this timer. It needs a new one if
    /// it has moved to another task or another loop.
    #[inline]
    pub(crate) fn will_wake(&self, waker: &Waker) -> bool {
        self.waker.will_wake(waker) && self.home.is_current()
    }
}

impl<T: Cancel> Drop for ArmedTimer<T> {
    fn drop(&mut self) {
        self.id.cancel(&self.home);
    }
}
