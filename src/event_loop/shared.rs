//! The part of a loop that other threads can reach, and how they post to it.

use std::io;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use crossbeam_utils::CachePadded;

use super::callback::{self, Post};
use super::clock::Clock;
use super::ids::LoopId;
use super::post_queue::{Lane, PostQueue, Refusal, Wake};
use super::recorder::Ring;
use super::stats::{Counters, Load};
use super::{Closed, Context, TryPostError};
use crate::platform::Waker;
use crate::sys::Process;

/// What a loop's `Context` and all its `Handle`s point to. Each field is constant, or is safe for any
/// thread to use.
pub(super) struct Shared {
    pub(super) id: LoopId,
    pub(super) name: String,
    /// The thread that made the loop, which alone can run it.
    pub(super) owner: ThreadId,
    pub(super) process: Process,
    pub(super) clock: Clock,
    /// How many posts may wait before `try_post` refuses.
    post_limit: usize,
    pub(super) queue: PostQueue<Post, Waker>,
    pub(super) load: CachePadded<Load>,
    pub(super) counters: CachePadded<Counters>,
    /// The recorder's latest spans. `None` without diagnostics or reports of slow callbacks.
    pub(super) ring: Option<Arc<Ring>>,
}

impl Shared {
    pub(super) fn new(
        id: LoopId,
        name: String,
        clock: Clock,
        waker: Waker,
        post_limit: usize,
        ring: Option<Arc<Ring>>,
    ) -> Shared {
        Shared {
            id,
            name,
            owner: thread::current().id(),
            process: Process::current(),
            clock,
            post_limit,
            queue: PostQueue::new(waker),
            load: CachePadded::default(),
            counters: CachePadded::default(),
            ring,
        }
    }

    /// Whether this is a forked child, and the loop is its parent's.
    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }

    /// Fails with `Unsupported` in a forked child of the loop's process.
    #[inline]
    pub(super) fn refuse_if_inherited(&self) -> io::Result<()> {
        #[cold]
        fn refusal(name: &str) -> io::Error {
            let message = format!(
                "the loop {name:?} belongs to the parent of this forked process: make a new one"
            );
            io::Error::new(io::ErrorKind::Unsupported, message)
        }
        if self.is_inherited() { Err(refusal(&self.name)) } else { Ok(()) }
    }

    /// Queues `f`, however many posts are waiting.
    #[inline]
    pub(super) fn post<F>(&self, lane: Lane, f: F) -> Result<(), Closed>
    where
        F: FnOnce(&mut Context) + Send + 'static,
    {
        if !self.admits_this_thread() {
            return Err(Closed);
        }
        // A large closure is boxed here, before the lock is taken.
        self.queue.push(lane, usize::MAX, callback::post(f), |post| post).map_err(|_| Closed)
    }

    /// Queues `f`, unless the loop has reached its limit. Posts that the loop has taken from the queue
    /// count towards that until they start.
    pub(super) fn try_post<F>(&self, f: F) -> Result<(), TryPostError<F>>
    where
        F: FnOnce(&mut Context) + Send + 'static,
    {
        if !self.admits_this_thread() {
            return Err(TryPostError::Closed(f));
        }
        let taken = self.counters.taken_posts.get() as usize;
        let limit = self.post_limit.saturating_sub(taken);
        let pushed = self.queue.push(Lane::Normal, limit, f, callback::post);
        pushed.map_err(|(refusal, f)| match refusal {
            Refusal::Full => TryPostError::Full(f),
            Refusal::Closed => TryPostError::Closed(f),
        })
    }

    /// Queues `f` even if the loop is shutting down. A loop that has finished never runs or drops `f`, so
    /// `f` must own nothing, which `Copy` ensures.
    pub(super) fn post_even_if_closed(&self, f: impl FnOnce(&mut Context) + Copy + Send + 'static) {
        if self.admits_this_thread() {
            self.queue.push_even_if_closed(callback::post(f));
        }
    }

    /// Whether this thread may give the loop work. No thread of a forked child may, and a simulated loop
    /// takes work only from its simulation's thread.
    #[inline]
    pub(super) fn admits_this_thread(&self) -> bool {
        match &self.clock.host {
            Some(host) => {
                host.admits_this_thread(&|| format!("posted to the simulated loop {:?}", self.name))
            }
            None => !self.is_inherited(),
        }
    }
}

impl Wake for Waker {
    fn wake(&self) {
        Waker::wake(self);
    }
}
