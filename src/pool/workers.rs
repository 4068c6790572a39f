//! A blocking pool's threads, and the queue of jobs that they serve.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{io, thread};

use crate::sys::{PerProcess, Scheduling};
use crate::unpinned;
use crate::util::lock;

/// How long a thread waits for work before it ends.
const IDLE_TIME: Duration = Duration::from_secs(10);

/// A piece of blocking work, with the way to reply to the loop that asked for it.
pub(super) type Job = Box<dyn FnOnce(Admission<'_>) + Send>;

/// Tells a job whether to do its work. Either way, the job then replies.
pub(super) enum Admission<'a> {
    Run {
        /// The job calls this between its work and its reply, to give up its place in the pool.
        release: &'a dyn Fn(),
    },
    Refuse(io::Error),
}

pub(super) struct Workers {
    pub(super) max_threads: usize,
    pub(super) max_waiting: usize,
    /// Whether the threads lower their priority.
    is_background: bool,
    /// A forked child has none of its parent's threads and must not run its jobs, so it gets a new
    /// queue.
    queue: PerProcess<Queue>,
}

#[derive(Default)]
struct Queue {
    state: Mutex<QueueState>,
    has_job: Condvar,
}

#[derive(Default)]
struct QueueState {
    /// The jobs that no thread has taken yet.
    waiting: VecDeque<Job>,
    /// How many threads there are, busy or idle.
    threads: usize,
    /// How many jobs are doing their work.
    running: usize,
}

impl Workers {
    pub(super) fn new(max_threads: usize, max_waiting: usize, is_background: bool) -> Arc<Workers> {
        debug_assert!(max_threads > 0, "a blocking pool has at least one thread");
        Arc::new(Workers { max_threads, max_waiting, is_background, queue: PerProcess::default() })
    }

    /// Queues a job, or refuses it on the calling thread.
    pub(super) fn submit(self: &Arc<Self>, job: Job) {
        let queue = self.queue.get();
        let mut state = lock(&queue.state);
        match self.make_room(&mut state) {
            Ok(()) => {
                state.waiting.push_back(job);
                queue.has_job.notify_one();
            }
            Err(error) => {
                // Refusing drops the user's closure, which must not happen under the lock.
                drop(state);
                job(Admission::Refuse(error));
            }
        }
    }

    /// Checks that the pool can take another job, and starts a thread for it if none is idle.
    fn make_room(self: &Arc<Self>, state: &mut QueueState) -> io::Result<()> {
        let accepted = state.running + state.waiting.len();
        if accepted >= self.max_threads.saturating_add(self.max_waiting) {
            return Err(pool_is_full());
        }
        if accepted >= state.threads && state.threads < self.max_threads {
            let workers = Arc::clone(self);
            let builder = thread::Builder::new().name("punctual-block".into());
            match unpinned(|| builder.spawn(move || workers.run_thread())) {
                Ok(_) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(error),
                // One of the existing threads will get to the job.
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// Runs jobs until there has been none for `IDLE_TIME`.
    fn run_thread(&self) {
        if self.is_background
            && let Err(error) = Scheduling::current().and_then(Scheduling::apply_background)
            && error.kind() != io::ErrorKind::Unsupported
        {
            tracing::warn!(%error, "cannot lower the priority of a background thread");
        }
        let queue = self.queue.get();
        let release = || lock(&queue.state).running -= 1;
        let mut state = lock(&queue.state);
        loop {
            let waited = queue
                .has_job
                .wait_timeout_while(state, IDLE_TIME, |state| state.waiting.is_empty());
            (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            let Some(job) = state.waiting.pop_front() else { break };
            state.running += 1;
            debug_assert!(state.running <= state.threads, "each running job has a thread");
            drop(state);
            // The job catches its work's panic. But a result that nobody is left to take is dropped
            // in the reply, and that too may panic.
            _ = panic::catch_unwind(AssertUnwindSafe(|| job(Admission::Run { release: &release })));
            state = lock(&queue.state);
        }
        state.threads -= 1;
    }
}

pub(super) fn pool_is_full() -> io::Error {
    io::Error::new(io::ErrorKind::WouldBlock, "the blocking pool is full")
}
