//! The thread and the process that a loop is on.

use std::io;

use crate::event_loop::Context;
use crate::event_loop::thread::pinning;
use crate::sys::affinity::Cpu;

/// Confines this thread to `cpu` for good, except inside [`unpinned`](crate::unpinned).
pub(crate) fn pin_to(cpu: Cpu) -> io::Result<()> {
    pinning::pin_to(cpu)
}

impl Context {
    /// Whether this loop is the innermost that this thread is running.
    #[cfg(feature = "task")]
    #[inline]
    pub(crate) fn is_current(&self) -> bool {
        crate::event_loop::handle::is_innermost(&self.shared)
    }

    /// Whether this is a forked child, and the loop is its parent's.
    #[cfg(feature = "net")]
    pub(crate) fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }
}
