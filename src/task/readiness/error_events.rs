//! Notices when a socket's error queue has entries that no future wants.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// The first event gives every waiting future its chance to read the entry.
const UNWANTED_AFTER: u8 = 2;

/// Counts the events in a row that have reported an error, with no read completing between them.
///
/// On Linux, an entry on the error queue causes such events until it is taken, and an ordinary read or
/// write does not take it. A read that completes may have been the user's own read of that queue.
///
/// No wake-up depends on the count, so a change that is lost to another thread's does no harm.
#[derive(Default)]
pub(in crate::task) struct ErrorEvents {
    in_a_row: AtomicU8,
}

impl ErrorEvents {
    #[inline]
    pub(super) fn note_event(&self, is_error: bool) {
        let in_a_row = if is_error { self.in_a_row.load(Relaxed).saturating_add(1) } else { 0 };
        self.in_a_row.store(in_a_row, Relaxed);
    }

    /// Starts the count again, because the queue may have been read.
    #[inline]
    pub(in crate::task) fn reset(&self) {
        self.in_a_row.store(0, Relaxed);
    }

    #[inline]
    pub(in crate::task) fn are_unwanted(&self) -> bool {
        self.in_a_row.load(Relaxed) >= UNWANTED_AFTER
    }
}
