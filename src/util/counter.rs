//! A figure that one thread writes, and any thread reads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A number with one writer, which therefore needs no locked instruction.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn set(&self, value: usize) {
        self.0.store(value as u64, Relaxed);
    }

    #[inline]
    pub(crate) fn add_one(&self) {
        self.add(1);
    }

    /// Adds `count`. The sum wraps, so adding a negated count lowers a gauge.
    #[inline]
    pub(crate) fn add(&self, count: u64) {
        self.0.store(self.get().wrapping_add(count), Relaxed);
    }

    /// Sets the counter to `value` if that is higher, which records a peak.
    #[inline]
    pub(crate) fn raise_to(&self, value: u64) {
        self.0.store(self.get().max(value), Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
