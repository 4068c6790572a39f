//! The public pool for work that would block a loop. Its threads are in `workers`.

use std::any::type_name_of_val;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fmt, io};

use super::simulated::{self, BlockingLimits, SimulatedThreads};
use super::workers::{Admission, Job, Workers, pool_is_full};
use crate::{CallError, Context, platform};

/// Runs blocking work off the loop, and brings the result back to it.
///
/// Use it for whatever would hold a loop up: file I/O, a library that blocks, or a long computation.
/// A job waits while all the threads are busy, and is refused once too many wait. Its callback runs
/// once, on the loop that started the job, with the result or the reason that there is none.
///
/// Threads start on demand and end when idle. Clones share them. Dropping the pool cancels nothing.
///
/// # Examples
///
/// ```
/// let mut event_loop = punctual::EventLoop::new()?;
/// let work = || std::fs::read_dir(".").map(Iterator::count);
/// punctual::BlockingPool::shared().run(&mut event_loop, work, |cx, files| {
///     println!("{files:?}");
///     cx.stop();
/// });
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct BlockingPool {
    workers: Arc<Workers>,
}

impl BlockingPool {
    /// Makes a pool of up to `max_threads`, on which up to `max_waiting` more jobs can wait.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for no threads.
    pub fn new(max_threads: usize, max_waiting: usize) -> io::Result<BlockingPool> {
        check_has_threads(max_threads)?;
        Ok(BlockingPool::with_limits(max_threads, max_waiting))
    }

    /// Like [`new`](Self::new), for work that keeps a processor busy, such as signing or encoding.
    ///
    /// An ordinary thread that shares a loop's core can keep that loop waiting for milliseconds.
    /// On Linux, this pool's threads give way to one that wakes. Elsewhere they are ordinary.
    ///
    /// They are also ordinary under a seccomp filter, as in Docker or a hardened systemd service,
    /// since a filter may kill a process that changes a thread's priority. If yours allows
    /// `sched_setattr`, give the loops a [`Priority`](crate::Priority) instead.
    ///
    /// # Errors
    ///
    /// As for `new`.
    pub fn background(max_threads: usize, max_waiting: usize) -> io::Result<BlockingPool> {
        check_has_threads(max_threads)?;
        Ok(BlockingPool { workers: Workers::new(max_threads, max_waiting, true) })
    }

    /// The process's own pool: 64 threads and 65,536 waiting jobs.
    pub fn shared() -> &'static BlockingPool {
        static SHARED: LazyLock<BlockingPool> =
            LazyLock::new(|| BlockingPool::with_limits(64, 65_536));
        &SHARED
    }

    /// Runs `work` on one of the pool's threads, then `then` with its result on the loop of `cx`.
    ///
    /// `then` runs exactly once, and never inline. Its error is `WouldBlock` if the pool is full,
    /// the system's if no thread can be started, or else a [`CallError`]: `work`
    /// panicked, or the loop is shutting down.
    pub fn run<R: Send + 'static>(
        &self,
        cx: &mut Context,
        work: impl FnOnce() -> R + Send + 'static,
        then: impl FnOnce(&mut Context, io::Result<R>) + 'static,
    ) {
        self.run_waiting(cx, Duration::ZERO, work, then);
    }

    /// Like [`run`](Self::run), for work that in a simulation stands for a wait of `simulated_wait`.
    pub(crate) fn run_waiting<R: Send + 'static>(
        &self,
        cx: &mut Context,
        simulated_wait: Duration,
        work: impl FnOnce() -> R + Send + 'static,
        then: impl FnOnce(&mut Context, io::Result<R>) + 'static,
    ) {
        let reply = cx.on_reply(|cx, reply: Result<io::Result<R>, _>| {
            let result = reply.unwrap_or_else(|no_reply| Err(no_reply.into()));
            cx.run_as(type_name_of_val(&then), |cx| then(cx, result))
        });
        let job: Job = Box::new(move |admission| {
            let outcome = match admission {
                Admission::Run { release } => {
                    let outcome = panic::catch_unwind(AssertUnwindSafe(|| Ok(work())));
                    // Before the reply, so that `then` finds room for another job.
                    release();
                    outcome
                }
                // Dropping the user's closure may panic too.
                Admission::Refuse(error) => panic::catch_unwind(AssertUnwindSafe(|| {
                    drop(work);
                    Err(error)
                })),
            };
            reply.send(outcome.unwrap_or_else(|payload| {
                platform::note_panic(&*payload);
                Err(CallError::Panicked.into())
            }));
        });
        match simulated::current() {
            Some(simulated) => self.submit_simulated(&*simulated, simulated_wait, job),
            None => self.workers.submit(job),
        }
    }

    /// Like [`new`](Self::new), for limits that are known to be valid.
    pub(crate) fn with_limits(max_threads: usize, max_waiting: usize) -> BlockingPool {
        BlockingPool { workers: Workers::new(max_threads, max_waiting, false) }
    }

    fn submit_simulated(&self, simulated: &dyn SimulatedThreads, wait: Duration, job: Job) {
        let limits = BlockingLimits {
            identity: Arc::as_ptr(&self.workers).addr(),
            max_threads: self.workers.max_threads,
            max_waiting: self.workers.max_waiting,
        };
        if !simulated.has_room(limits) {
            job(Admission::Refuse(pool_is_full()));
            return;
        }
        // The job keeps the pool alive while it waits, so that no other pool can get the same
        // address.
        let pool = self.clone();
        let run = move || {
            drop(pool);
            job(Admission::Run { release: &|| () });
        };
        simulated.submit(limits, wait, Box::new(run));
    }
}

fn check_has_threads(max_threads: usize) -> io::Result<()> {
    if max_threads == 0 {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "at least one thread is needed"));
    }
    Ok(())
}

impl fmt::Debug for BlockingPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockingPool")
            .field("max_threads", &self.workers.max_threads)
            .field("max_waiting", &self.workers.max_waiting)
            .finish_non_exhaustive()
    }
}
