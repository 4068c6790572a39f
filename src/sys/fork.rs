//! Telling a process from the child that `fork` makes of it.
//!
//! The child has copies of the parent's memory and shares its descriptors, but has none of its other
//! threads. A lock that one of those held stays locked, over data that may be half changed.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How many forks lie between this process and its ancestor that began counting them.
static FORK_DEPTH: AtomicU32 = AtomicU32::new(0);

/// How many times this process has begun to fork, added to its parent's count.
#[cfg(any(unix, feature = "net"))]
static FORKS_MADE: AtomicU32 = AtomicU32::new(0);

/// A moment in the life of a process, from which to ask whether it has forked.
#[cfg(feature = "net")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct ForkMark(u32);

/// The process in which something was made. Unlike a process id, it takes no system call to check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Process(u32);

/// A value that a forked child makes afresh. The child never touches its parent's, nor drops it.
pub(crate) struct PerProcess<T> {
    process: Process,
    /// `None` only while this is being dropped.
    value: Option<T>,
    /// The value that takes this one's place in a forked child.
    in_child: OnceLock<Box<PerProcess<T>>>,
}

impl Process {
    pub(crate) fn current() -> Process {
        #[cfg(unix)]
        count_forks();
        Process(FORK_DEPTH.load(Relaxed))
    }

    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == FORK_DEPTH.load(Relaxed)
    }

    /// Whether this process was forked from one that had used the library.
    pub(crate) fn is_a_child() -> bool {
        FORK_DEPTH.load(Relaxed) > 0
    }
}

#[cfg(feature = "net")]
impl ForkMark {
    /// The moment at which counting began.
    pub(crate) const START: ForkMark = ForkMark(0);

    pub(crate) fn now() -> ForkMark {
        #[cfg(unix)]
        count_forks();
        ForkMark(FORKS_MADE.load(Relaxed))
    }

    /// Counts as a fork. Another process may be keeping copies of sockets that this one still serves.
    #[cfg(all(feature = "handover", unix))]
    pub(crate) fn note_stray_copies() {
        FORKS_MADE.fetch_add(1, Relaxed);
    }

    /// Whether the process has forked since this mark. If so, another process may have a copy of
    /// any descriptor that was open at the mark.
    pub(crate) fn has_forked_since(self) -> bool {
        FORKS_MADE.load(Relaxed) != self.0
    }
}

/// Registers the handlers that count forks, unless that has been done.
///
/// This takes no lock, which a fork could leave held. Two threads may both register, to no harm.
#[cfg(unix)]
fn count_forks() {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::{Acquire, Release};

    static IS_COUNTING: AtomicBool = AtomicBool::new(false);
    extern "C" fn before_fork() {
        FORKS_MADE.fetch_add(1, Relaxed);
    }
    extern "C" fn in_child() {
        FORK_DEPTH.fetch_add(1, Relaxed);
    }
    if IS_COUNTING.load(Acquire) {
        return;
    }
    // SAFETY: the handlers only change atomics, which is allowed around a fork.
    let code = unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
    IS_COUNTING.store(code == 0, Release);
}

impl<T: Default> PerProcess<T> {
    pub(crate) fn get(&self) -> &T {
        match &self.value {
            Some(value) if self.process.is_current() => value,
            _ => self.in_child.get_or_init(Box::default).get(),
        }
    }
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> PerProcess<T> {
        PerProcess {
            process: Process::current(),
            value: Some(T::default()),
            in_child: OnceLock::new(),
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if !self.process.is_current() {
            std::mem::forget(self.value.take());
        }
    }
}
