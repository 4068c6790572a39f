//! A loop as other threads see it.

mod call;
mod current;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

pub(super) use self::current::Running;
#[cfg(feature = "task")]
pub(super) use self::current::is_innermost;
use super::post_queue::Lane;
use super::shared::Shared;
use super::{Closed, Context, Histogram, Stats, TimeSpent, TryPostError};

/// Reaches a loop from any thread: to post closures, arm timers, read its load, or stop it.
///
/// It is cheap to clone, and two handles are equal if they reach the same loop. It does not keep
/// its loop running: once the loop is dropped, posts get [`Closed`].
///
/// A closure that [`post`](Self::post) accepts runs exactly once, on the loop's thread, even if the
/// loop is dropped first. Those that one thread posts run in order. Posting never waits for the loop,
/// and the queue has no limit, so use [`try_post`](Self::try_post) wherever a peer decides how much
/// is posted. [`call`](Self::call) waits for a result, and is for threads that run no loop.
///
/// # Examples
///
/// ```
/// use punctual::EventLoop;
///
/// let mut event_loop = EventLoop::new()?;
/// let handle = event_loop.handle();
/// let other = std::thread::spawn(move || {
///     handle.post(|cx| _ = cx.storage().insert(21_u32)).unwrap();
///     let doubled = handle.call(|cx| 2 * *cx.storage().get::<u32>().unwrap());
///     handle.stop();
///     doubled
/// });
/// event_loop.run()?;
/// assert_eq!(other.join().unwrap(), Ok(42));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Handle {
    pub(super) shared: Arc<Shared>,
}

impl Handle {
    /// Runs `f` on the loop: exactly once, after this thread's earlier posts, and never inline.
    ///
    /// A closure of up to 24 bytes is not allocated. There is no limit on waiting tasks here; see
    /// [`try_post`](Self::try_post).
    ///
    /// # Errors
    ///
    /// The loop has shut down.
    #[inline]
    pub fn post(&self, f: impl FnOnce(&mut Context) + Send + 'static) -> Result<(), Closed> {
        self.shared.post(Lane::Normal, f)
    }

    /// Like [`post`](Self::post), but ahead of the tasks waiting there, and of waiting I/O.
    ///
    /// After a millisecond of these, other work that is waiting gets a share of the loop.
    ///
    /// # Errors
    ///
    /// The loop has shut down.
    pub fn post_first(&self, f: impl FnOnce(&mut Context) + Send + 'static) -> Result<(), Closed> {
        self.shared.post(Lane::First, f)
    }

    /// Like [`post`](Self::post), but refuses past the loop's [limit](crate::Builder::task_limit).
    ///
    /// # Errors
    ///
    /// The queue is full, or the loop has shut down. Both hand `f` back.
    pub fn try_post<F>(&self, f: F) -> Result<(), TryPostError<F>>
    where
        F: FnOnce(&mut Context) + Send + 'static,
    {
        self.shared.try_post(f)
    }

    /// Does what [`Context::stop`] does. A pool's loop then closes.
    pub fn stop(&self) {
        if self.shared.admits_this_thread() {
            self.shared.queue.request_stop();
        }
    }

    /// Whether the loop has been told to stop and has not been run since, or has closed.
    pub fn is_stopped(&self) -> bool {
        self.shared.queue.is_stopped() || self.shared.is_inherited()
    }

    /// Whether posts are refused: the loop has begun to shut down, or this is a forked child of its process.
    pub fn is_closed(&self) -> bool {
        self.shared.queue.is_closed() || self.shared.is_inherited()
    }

    /// The name that the loop was given.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Reads the loop's clock, as [`Context::now`] does.
    pub fn now(&self) -> Instant {
        self.shared.clock.instant_now()
    }

    /// Reads the loop's wall clock, as [`Context::system_time`] does.
    pub fn system_time(&self) -> SystemTime {
        self.shared.clock.date()
    }

    /// The share of about the last second that the loop spent working, from 0 to 1.
    ///
    /// It counts a callback that is still running, and does not count spinning.
    pub fn load(&self) -> f64 {
        self.shared.load.share(self.shared.clock.real_now())
    }

    /// How long it is since the loop last had nothing to do. Zero while it waits.
    ///
    /// This shows a stuck loop sooner than [`load`](Self::load) does.
    pub fn busy_for(&self) -> Duration {
        self.shared.load.busy_for(self.shared.clock.real_now())
    }

    /// Takes a snapshot, without waiting for the loop.
    pub fn stats(&self) -> Stats {
        let counters = &self.shared.counters;
        Stats {
            load: self.load(),
            watches: counters.watches.get() as usize,
            timers: counters.timers.get() as usize,
            queued_tasks: self.shared.queue.len() + counters.taken_posts.get() as usize,
            turns: counters.turns.get(),
            panics: counters.panics.get(),
            lateness: self.lateness().summary(),
            time: self.shared.ring.as_deref().map(TimeSpent::recorded_in),
        }
    }

    /// Takes a histogram of how late the loop's timers have fired since it was made, without
    /// waiting for the loop.
    pub fn lateness(&self) -> Histogram {
        self.shared.counters.lateness.snapshot()
    }
}

impl PartialEq for Handle {
    fn eq(&self, other: &Handle) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Eq for Handle {}

impl Hash for Handle {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.shared.id.hash(state);
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("name", &self.name()).finish_non_exhaustive()
    }
}
