//! The shared handle to the kernel and the clock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::sim::network::kernel::Kernel;
use crate::util::lock;

/// A simulation's kernel and clock, which its scheduler, sockets and loops all share.
///
/// Only one thread should use it. It is `Send` because sockets and loops' handles must be.
#[derive(Clone)]
pub(in crate::sim) struct Network(Arc<Shared>);

struct Shared {
    /// The `Instant` that stands for simulated time zero.
    origin: Instant,
    /// The thread that runs the simulation.
    thread: ThreadId,
    /// A copy of the kernel's time, so that reading a clock takes no lock.
    elapsed_nanos: AtomicU64,
    next_id: AtomicU64,
    kernel: Mutex<Kernel>,
}

impl Network {
    pub(in crate::sim) fn new(seed: u64) -> Network {
        Network(Arc::new(Shared {
            origin: Instant::now(),
            thread: thread::current().id(),
            elapsed_nanos: AtomicU64::new(0),
            next_id: AtomicU64::new(0),
            kernel: Mutex::new(Kernel::new(seed)),
        }))
    }

    /// Locks the kernel. Drop the guard before any of the user's code runs, since that may use a
    /// socket.
    pub(in crate::sim) fn kernel(&self) -> MutexGuard<'_, Kernel> {
        lock(&self.0.kernel)
    }

    pub(in crate::sim) fn origin(&self) -> Instant {
        self.0.origin
    }

    #[inline]
    pub(in crate::sim) fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.0.elapsed_nanos.load(Relaxed))
    }

    pub(in crate::sim) fn advance_to(&self, time: Duration) {
        debug_assert!(time >= self.elapsed(), "simulated time never goes back");
        self.kernel().now = time;
        self.0.elapsed_nanos.store(time.as_nanos() as u64, Relaxed);
    }

    /// The next number for the library's ids. It counts from zero, across all hosts.
    pub(super) fn next_id(&self) -> u64 {
        self.0.next_id.fetch_add(1, Relaxed)
    }

    /// Returns whether this is the simulation's thread. If not, the run will fail with `action` as
    /// what this thread did, because the seed does not decide when a real thread acts.
    pub(super) fn check_thread(&self, action: impl FnOnce() -> String) -> bool {
        let is_own_thread = thread::current().id() == self.0.thread;
        if !is_own_thread {
            let mut kernel = self.kernel();
            if kernel.real_thread_use.is_none() {
                kernel.real_thread_use = Some(action());
            }
        }
        is_own_thread
    }
}
