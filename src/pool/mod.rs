//! Loops on threads of their own, choosing among loops, and threads for blocking work.
//!
//! A pool runs its loops through the core's public API alone. In a simulation it starts no threads,
//! and hands its loops and jobs to what `simulated` describes.

mod blocking;
mod builder;
mod group;
mod host;
mod placement;
pub(crate) mod simulated;
mod threads;
mod workers;

use std::io;

pub use blocking::BlockingPool;
pub use builder::PoolBuilder;
pub use group::LoopGroup;
pub use host::{HostLocal, available_parallelism};
use threads::Threads;

use crate::Handle;

/// Event loops, each on its own thread.
///
/// The loops run from the moment that the pool is made. Reach them through their [`Handle`]s:
/// [`pick`](Self::pick) gives the one with the most spare capacity, and [`handles`](Self::handles)
/// gives all. Work stays on the loop that it was given to; nothing is stolen.
///
/// Dropping the pool stops the loops and joins their threads. Each first runs the tasks that it had
/// accepted and its shutdown hooks, and [drains](crate::Builder::drain_timeout) its output, side by
/// side with the others. So keep the pool for as long as its servers should run.
///
/// # Examples
///
/// ```
/// let pool = punctual::Pool::new(2)?;
/// let name = pool.pick().call(|cx| cx.handle().name().to_owned())?;
/// assert!(name.starts_with("punctual-"));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Pool {
    group: LoopGroup,
    threads: Threads,
}

impl Pool {
    /// Starts `threads` loops with the default options.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for no threads, or the system's error.
    pub fn new(threads: usize) -> io::Result<Pool> {
        Pool::builder().size(threads).build()
    }

    /// Starts on a pool with other options.
    pub fn builder() -> PoolBuilder {
        PoolBuilder::default()
    }

    /// Every loop, in the order of their threads' names.
    pub fn handles(&self) -> &[Handle] {
        self.group.handles()
    }

    /// Chooses a loop for new work, as [`LoopGroup::pick`] does.
    pub fn pick(&self) -> &Handle {
        self.group.pick()
    }

    /// Does what dropping the pool does, and says how the loops ended.
    ///
    /// Called on one of the pool's own threads, it does not wait for that one.
    ///
    /// # Errors
    ///
    /// The first error that ended a loop.
    ///
    /// # Panics
    ///
    /// If a loop ended by [propagating](crate::PanicPolicy::Propagate) a panic, it continues here.
    pub fn shutdown(mut self) -> io::Result<()> {
        self.threads.stop_and_join()
    }

    fn from_threads(threads: Threads) -> io::Result<Pool> {
        let group = LoopGroup::new(threads.handles().cloned())?;
        Ok(Pool { group, threads })
    }
}

impl From<&Pool> for LoopGroup {
    fn from(pool: &Pool) -> LoopGroup {
        pool.group.clone()
    }
}
