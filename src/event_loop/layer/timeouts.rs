//! The layers' timeouts. Like the user's, they fire only once the loop has caught up with what had arrived.

use std::time::Instant;

use smallbox::smallbox;

use crate::event_loop::Context;
use crate::event_loop::callback::Once;
use crate::event_loop::timers::{Class, TimerCallback};
use crate::timer::{Key, Precision};

/// Identifies a timeout, but only on the loop that set it. Every connection holds one, and it is smaller
/// than a `TimerId`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimeoutId(#[cfg_attr(not(feature = "net"), expect(dead_code))] Key);

/// Tells one socket from the loop's others, for [`Context::note_backlog`].
#[cfg(feature = "net")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BacklogId(usize);

#[cfg(feature = "net")]
impl BacklogId {
    /// The id of the socket that owns `state`, which must not move.
    pub(crate) fn of<T>(state: &T) -> BacklogId {
        BacklogId(std::ptr::from_ref(state).addr())
    }
}

impl Context {
    /// Runs `f` once the loop [has caught up with](Self::caught_up) `when`.
    pub(crate) fn set_timeout(
        &mut self,
        when: Instant,
        precision: Precision,
        f: impl FnOnce(&mut Context) + 'static,
    ) -> TimeoutId {
        let deadline = self.shared.clock.time_of(when);
        let callback: TimerCallback = smallbox!(Once::new(f));
        TimeoutId(
            self.timers.arm_in(&self.shared, Class::Timeout, deadline, precision, callback).key,
        )
    }

    /// Cancels a timeout that this loop set. It does nothing if that has fired.
    #[cfg(feature = "net")]
    pub(crate) fn cancel_timeout(&mut self, id: TimeoutId) {
        self.cancel(self.timers.id_of(Class::Timeout, id.0));
    }

    /// The time by which all that had arrived has been handled. It moves on only when a timeout needs that.
    pub(crate) fn caught_up(&self) -> Instant {
        self.shared.clock.instant_of(self.catch_up.caught_up())
    }

    /// Says that a socket has input left to read or to deliver, after giving up `taken` bytes. `capacity` is
    /// the most that it can hold. The user's timeouts wait for as long as the socket says so in every turn.
    #[cfg(feature = "net")]
    #[inline]
    pub(crate) fn note_backlog(
        &mut self,
        id: BacklogId,
        taken: usize,
        capacity: impl FnOnce() -> usize,
    ) {
        self.catch_up.note_backlog(id.0, taken, capacity);
    }
}
