//! Lets a read or a write start without taking the lock.

use std::sync::atomic::Ordering::Relaxed;

use crate::task::sync::{AtomicBool, AtomicU64};

/// A lock-free copy of whether one direction is worth an attempt, and of its count of events.
///
/// It is enabled and disabled only under the lock. A stale view of it is harmless, so it needs no
/// ordering: the caller either takes the lock needlessly, or makes an attempt that would block.
#[derive(Default)]
pub(super) struct FastPath {
    /// One more than the count of events, or zero while the fast path is disabled.
    events_plus_one: AtomicU64,
    /// An attempt has taken the fast path since the last event.
    was_used: AtomicBool,
}

impl FastPath {
    /// Returns the count of events if the fast path is enabled, and notes that it was used.
    #[inline]
    pub(super) fn try_use(&self) -> Option<u64> {
        let events = self.events_plus_one.load(Relaxed).checked_sub(1)?;
        self.was_used.store(true, Relaxed);
        Some(events)
    }

    #[inline]
    pub(super) fn enable(&self, events: u64) {
        self.events_plus_one.store(events + 1, Relaxed);
    }

    #[inline]
    pub(super) fn disable(&self) {
        self.events_plus_one.store(0, Relaxed);
    }

    #[inline]
    pub(super) fn was_used(&self) -> bool {
        self.was_used.load(Relaxed)
    }

    /// Enables the fast path after an event, and forgets its use before that event.
    #[inline]
    pub(super) fn restart(&self, events: u64) {
        self.enable(events);
        self.was_used.store(false, Relaxed);
    }
}
