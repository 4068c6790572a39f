//! What a simulation must supply in place of the pools' threads. `sim` implements it.
//!
//! It is here, and not in `platform` with the other stand-ins, because it deals in loops.

use std::any::Any;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::{Builder, Handle};

/// Runs one simulated host's loops and blocking jobs.
pub(crate) trait SimulatedThreads {
    /// Makes a loop, to which the simulation gives turns.
    fn start_loop(&self, options: Builder) -> io::Result<Handle>;

    /// Shuts a loop down now, unless it is the one that is running. Its output drains afterwards.
    fn end_loop(&self, handle: &Handle);

    /// Whether the blocking pool can take another job on this host.
    fn has_room(&self, pool: BlockingLimits) -> bool;

    /// Runs `job` after it has occupied a thread for `wait`, and for some more simulated time.
    fn submit(&self, pool: BlockingLimits, wait: Duration, job: SimulatedJob);

    /// This host's value of the `HostLocal` at `address`. If it has none yet, `make` gives it one.
    fn host_local(&self, address: usize, make: &dyn Fn() -> LocalValue) -> LocalValue;
}

/// One host's value of a `HostLocal`.
pub(crate) type LocalValue = Arc<dyn Any + Send + Sync>;

/// A blocking pool's job, ready to run on the simulation's thread.
pub(crate) type SimulatedJob = Box<dyn FnOnce()>;

/// A blocking pool, as a simulation sees it. Each host has threads of its own for it.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "sim"), expect(dead_code))]
pub(crate) struct BlockingLimits {
    /// The pool's address, which tells it from any other pool for as long as it has jobs. Addresses
    /// differ from run to run, so nothing may depend on their order.
    pub(crate) identity: usize,
    pub(crate) max_threads: usize,
    pub(crate) max_waiting: usize,
}

#[cfg(feature = "sim")]
thread_local! {
    static CURRENT: std::cell::RefCell<Option<Rc<dyn SimulatedThreads>>> =
        const { std::cell::RefCell::new(None) };
}

/// The threads of the simulated host whose code this thread is running, if any.
#[inline]
pub(super) fn current() -> Option<Rc<dyn SimulatedThreads>> {
    #[cfg(feature = "sim")]
    return CURRENT.try_with(|current| current.borrow().clone()).ok().flatten();
    #[cfg(not(feature = "sim"))]
    return None;
}

/// Runs `f`, in which pools use `threads`.
#[cfg(feature = "sim")]
pub(crate) fn with_threads<R>(threads: Rc<dyn SimulatedThreads>, f: impl FnOnce() -> R) -> R {
    /// Puts the previous threads back, even after a panic.
    struct Restore {
        previous: Option<Rc<dyn SimulatedThreads>>,
    }

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.previous.take());
        }
    }

    let _restore = Restore { previous: CURRENT.replace(Some(threads)) };
    f()
}
