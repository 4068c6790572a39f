//! The queue of tasks from other threads, and the protocol that wakes the loop.
//!
//! The loop decides to sleep under the lock that posters push under. So a poster either pushes in
//! time to be seen, or sees that the loop is asleep. Only the first to see that wakes it.
//!
//! `tests/loom.rs` compiles this file against loom, so it takes nothing from the crate but `sync`.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::sync::{AtomicBool, Mutex, lock};

/// The most tasks in a batch. A flood is cut into batches, and I/O gets its turn between them.
pub(crate) const BATCH: usize = 1024;
/// The most emptied batches kept for reuse.
const SPARE_BATCHES: usize = 256;

pub(crate) trait Wake {
    fn wake(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    First,
    Normal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Full,
    Closed,
}

pub(crate) struct Queue<T, W> {
    state: CachePadded<Mutex<State<T>>>,
    /// Set under the lock. Whoever clears it knows that the loop is, or will be, awake.
    asleep: AtomicBool,
    /// Lets the loop look for `First` tasks between two others, without the lock.
    has_first: AtomicBool,
    stop: AtomicBool,
    /// From a stop request until the loop is run again.
    stopped: AtomicBool,
    closed: AtomicBool,
    waker: W,
}

struct State<T> {
    len: usize,
    lanes: [Batches<T>; 2],
    spare: Vec<VecDeque<T>>,
}

struct Batches<T> {
    filling: VecDeque<T>,
    full: VecDeque<VecDeque<T>>,
}

impl<T, W: Wake> Queue<T, W> {
    pub(crate) fn new(waker: W) -> Queue<T, W> {
        let lane = || Batches { filling: VecDeque::new(), full: VecDeque::new() };
        let state = State { len: 0, lanes: [lane(), lane()], spare: Vec::new() };
        Queue {
            state: CachePadded::new(Mutex::new(state)),
            asleep: AtomicBool::new(false),
            has_first: AtomicBool::new(false),
            stop: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            waker,
        }
    }

    /// Adds `wrap(item)`, unless the queue is closed or holds `limit` tasks.
    #[inline]
    pub(crate) fn push<I>(
        &self,
        lane: Lane,
        limit: usize,
        item: I,
        wrap: impl FnOnce(I) -> T,
    ) -> Result<(), (Refusal, I)> {
        let mut state = lock(&self.state);
        if self.closed.load(Relaxed) {
            return Err((Refusal::Closed, item));
        }
        if state.len >= limit {
            return Err((Refusal::Full, item));
        }
        state.push(lane, wrap(item));
        if lane == Lane::First {
            self.has_first.store(true, Relaxed);
        }
        self.unlock_and_wake(state);
        Ok(())
    }

    pub(crate) fn request_stop(&self) {
        let state = lock(&self.state);
        self.stop.store(true, Release);
        self.stopped.store(true, Relaxed);
        self.unlock_and_wake(state);
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.state).len
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed) || self.is_closed()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    #[inline]
    fn unlock_and_wake<Guard>(&self, state: Guard) {
        let was_asleep = self.asleep.load(Relaxed) && self.asleep.swap(false, Relaxed);
        drop(state);
        if was_asleep {
            self.waker.wake();
        }
    }

    // The rest is for the loop's thread.

    /// Returns `true` if there is nothing to do. The loop may then sleep, and must call `woke`.
    #[inline]
    pub(crate) fn try_sleep(&self) -> bool {
        let state = lock(&self.state);
        let idle = state.len == 0 && !self.stop.load(Relaxed);
        if idle {
            self.asleep.store(true, Relaxed);
        }
        idle
    }

    pub(crate) fn has_work(&self) -> bool {
        self.stop.load(Relaxed) || self.len() > 0
    }

    /// Ends a sleep. Returns `true` if another thread asked for that.
    #[inline]
    pub(crate) fn woke(&self) -> bool {
        !self.asleep.swap(false, Relaxed)
    }

    #[inline]
    pub(crate) fn has_first(&self) -> bool {
        self.has_first.load(Relaxed)
    }

    /// Swaps `batch`, which is empty, for the lane's oldest batch.
    #[inline]
    pub(crate) fn take(&self, lane: Lane, batch: &mut VecDeque<T>) {
        let mut state = lock(&self.state);
        state.take(lane, batch);
        if lane == Lane::First {
            self.has_first.store(!state.lanes[lane as usize].filling.is_empty(), Relaxed);
        }
    }

    #[inline]
    pub(crate) fn take_stop(&self) -> bool {
        self.stop.load(Relaxed) && self.stop.swap(false, Acquire)
    }

    pub(crate) fn restart(&self) {
        if self.stopped.load(Relaxed) {
            let _state = lock(&self.state);
            self.stopped.store(self.stop.load(Relaxed), Relaxed);
        }
    }

    /// Refuses all later tasks. Those accepted can still be taken.
    pub(crate) fn close(&self) {
        let _state = lock(&self.state);
        self.closed.store(true, Relaxed);
    }
}

impl<T> State<T> {
    #[inline]
    fn push(&mut self, lane: Lane, task: T) {
        let lane = &mut self.lanes[lane as usize];
        if lane.filling.len() == BATCH {
            let next = self.spare.pop().unwrap_or_else(|| VecDeque::with_capacity(BATCH));
            lane.full.push_back(mem::replace(&mut lane.filling, next));
        }
        lane.filling.push_back(task);
        self.len += 1;
    }

    #[inline]
    fn take(&mut self, lane: Lane, batch: &mut VecDeque<T>) {
        let lane = &mut self.lanes[lane as usize];
        if let Some(full) = lane.full.pop_front() {
            let emptied = mem::replace(batch, full);
            if self.spare.len() < SPARE_BATCHES {
                self.spare.push(emptied);
            }
        } else if !lane.filling.is_empty() {
            mem::swap(batch, &mut lane.filling);
        }
        self.len -= batch.len();
    }
}
