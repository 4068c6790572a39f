//! The queue of posts from other threads, and the protocol that wakes the loop.
//!
//! The loop decides to sleep under the lock that posters push under. So a poster either pushes in
//! time to be seen, or sees that the loop is asleep. Only the first poster to see that wakes it.
//!
//! The queue is a list behind a mutex. The loop takes a batch of posts at once, and runs and drops them
//! outside the lock.
//!
//! `tests/loom.rs` compiles this file against loom, so it takes nothing from the crate but `sync`.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::sync::{AtomicBool, Mutex, lock};

/// The most posts in a batch, which the loop takes from the queue at once.
pub(super) const BATCH: usize = 512;
/// The most emptied batches kept for reuse.
const SPARE_BATCHES: usize = 8;
/// The least size of the batches that a flood allocates. Freeing a block this large makes glibc merge the
/// small blocks that the poster allocated and the loop has freed since. Otherwise it would merge a whole
/// flood's at once.
const BATCH_BYTES: usize = 64 << 10;

/// Ends the loop's sleep, or its next one.
pub(super) trait Wake {
    fn wake(&self);
}

/// Posts keep their order within a lane. The first two lanes are urgent, and overtake the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// Timers that other threads arm or change.
    TimerChanges,
    /// Closures from `post_first`.
    First,
    Normal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Full,
    Closed,
}

pub(super) struct PostQueue<T, W> {
    state: CachePadded<Mutex<State<T>>>,
    /// The loop is asleep, or is about to be. It sets this under the lock. A poster that clears it must wake
    /// the loop.
    asleep: AtomicBool,
    /// The loop is busy polling, and nothing has been posted since it began. This changes under the lock.
    polling: AtomicBool,
    /// Whether each urgent lane has posts. The loop reads these between two callbacks, without the lock.
    has_urgent: [AtomicBool; 2],
    /// A request to stop is waiting for the loop to take it.
    stop: AtomicBool,
    /// Set from a request to stop until the loop is run again.
    stopped: AtomicBool,
    closed: AtomicBool,
    waker: W,
}

struct State<T> {
    /// How many posts are in all the lanes.
    len: usize,
    lanes: [Batches<T>; 3],
    /// Emptied batches, for reuse.
    spare: Vec<VecDeque<T>>,
}

/// One lane's posts.
struct Batches<T> {
    /// The newest posts. This is empty only if `full` is too.
    filling: VecDeque<T>,
    /// Batches of [`BATCH`] posts each, oldest first.
    full: VecDeque<VecDeque<T>>,
}

impl Lane {
    pub(super) const ALL: [Lane; 3] = [Lane::TimerChanges, Lane::First, Lane::Normal];
}

impl<T, W: Wake> PostQueue<T, W> {
    pub(super) fn new(waker: W) -> PostQueue<T, W> {
        let lane = || Batches { filling: VecDeque::new(), full: VecDeque::new() };
        let state = State { len: 0, lanes: [lane(), lane(), lane()], spare: Vec::new() };
        PostQueue {
            state: CachePadded::new(Mutex::new(state)),
            asleep: AtomicBool::new(false),
            polling: AtomicBool::new(false),
            has_urgent: [AtomicBool::new(false), AtomicBool::new(false)],
            stop: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            waker,
        }
    }

    /// Adds `wrap(item)`, unless the queue is closed or holds `limit` posts. A refusal hands `item` back.
    #[inline]
    pub(super) fn push<I>(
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
        if let Some(has_posts) = self.has_urgent.get(lane as usize) {
            has_posts.store(true, Relaxed);
        }
        self.unlock_and_wake(state);
        Ok(())
    }

    /// Adds a post to the normal lane, even if the queue is closed. It may then never be taken.
    pub(super) fn push_even_if_closed(&self, post: T) {
        let mut state = lock(&self.state);
        state.push(Lane::Normal, post);
        self.unlock_and_wake(state);
    }

    pub(super) fn request_stop(&self) {
        let state = lock(&self.state);
        self.stop.store(true, Release);
        self.stopped.store(true, Relaxed);
        self.unlock_and_wake(state);
    }

    pub(super) fn len(&self) -> usize {
        lock(&self.state).len
    }

    pub(super) fn len_of(&self, lane: Lane) -> usize {
        let lane = &lock(&self.state).lanes[lane as usize];
        lane.full.len() * BATCH + lane.filling.len()
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed) || self.is_closed()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    #[inline]
    fn unlock_and_wake<Guard>(&self, state: Guard) {
        let was_asleep = self.asleep.load(Relaxed) && self.asleep.swap(false, Relaxed);
        if self.polling.load(Relaxed) {
            self.polling.store(false, Relaxed);
        }
        drop(state);
        if was_asleep {
            self.waker.wake();
        }
    }

    // The rest is for the loop's thread.

    /// Returns `true` if there is nothing to do. The loop may then sleep, and must call `end_sleep`.
    #[inline]
    pub(super) fn try_sleep(&self) -> bool {
        self.set_if_idle(&self.asleep)
    }

    /// Returns `true` if there is nothing to do. The loop may then busy poll `is_still_idle`, which costs a
    /// poster no system call.
    pub(super) fn try_poll(&self) -> bool {
        self.set_if_idle(&self.polling)
    }

    #[inline]
    pub(super) fn is_still_idle(&self) -> bool {
        self.polling.load(Relaxed)
    }

    #[inline]
    fn set_if_idle(&self, flag: &AtomicBool) -> bool {
        let state = lock(&self.state);
        let idle = state.len == 0 && !self.stop.load(Relaxed);
        if idle {
            flag.store(true, Relaxed);
        }
        idle
    }

    pub(super) fn has_work(&self) -> bool {
        self.stop.load(Relaxed) || self.len() > 0
    }

    /// Ends a sleep. Returns `true` if another thread asked for that.
    #[inline]
    pub(super) fn end_sleep(&self) -> bool {
        !self.asleep.swap(false, Relaxed)
    }

    #[inline]
    pub(super) fn has_first(&self) -> bool {
        self.has_urgent[Lane::First as usize].load(Relaxed)
    }

    #[inline]
    pub(super) fn has_timer_changes(&self) -> bool {
        self.has_urgent[Lane::TimerChanges as usize].load(Relaxed)
    }

    /// Swaps `batch`, which is empty, for the lane's oldest batch.
    #[inline]
    pub(super) fn take(&self, lane: Lane, batch: &mut VecDeque<T>) {
        debug_assert!(batch.is_empty(), "the last batch must be used up first");
        let mut state = lock(&self.state);
        let surplus = state.take(lane, batch);
        if let Some(has_posts) = self.has_urgent.get(lane as usize) {
            has_posts.store(!state.lanes[lane as usize].filling.is_empty(), Relaxed);
        }
        // The lock goes first, so that no poster waits for the allocator.
        drop(state);
        drop(surplus);
    }

    /// Takes the request to stop, and returns whether there was one.
    #[inline]
    pub(super) fn take_stop(&self) -> bool {
        self.stop.load(Relaxed) && self.stop.swap(false, Acquire)
    }

    /// Notes that the loop is being run. It still counts as stopped if a request is waiting.
    pub(super) fn restart(&self) {
        if self.stopped.load(Relaxed) {
            let _state = lock(&self.state);
            self.stopped.store(self.stop.load(Relaxed), Relaxed);
        }
    }

    /// Refuses all later posts. Those that were accepted can still be taken.
    pub(super) fn close(&self) {
        let _state = lock(&self.state);
        self.closed.store(true, Relaxed);
    }
}

impl<T> State<T> {
    #[inline]
    fn push(&mut self, lane: Lane, post: T) {
        let lane = &mut self.lanes[lane as usize];
        if lane.filling.len() == BATCH {
            let room = BATCH.max(BATCH_BYTES.div_ceil(size_of::<T>()));
            let next = self.spare.pop().unwrap_or_else(|| VecDeque::with_capacity(room));
            lane.full.push_back(mem::replace(&mut lane.filling, next));
        }
        lane.filling.push_back(post);
        self.len += 1;
    }

    /// Swaps `batch` for the lane's oldest. If that leaves too many spare batches, this returns one to be freed.
    /// It picks the lowest in memory, because freeing the highest could make the allocator
    /// return a whole flood's memory in one call.
    #[inline]
    fn take(&mut self, lane: Lane, batch: &mut VecDeque<T>) -> Option<VecDeque<T>> {
        let lane = &mut self.lanes[lane as usize];
        if let Some(full) = lane.full.pop_front() {
            self.spare.push(mem::replace(batch, full));
        } else if !lane.filling.is_empty() {
            mem::swap(batch, &mut lane.filling);
        }
        self.len -= batch.len();
        if self.spare.len() <= SPARE_BATCHES {
            return None;
        }
        let lowest = (0..self.spare.len()).min_by_key(|&at| self.spare[at].as_slices().0.as_ptr());
        lowest.map(|at| self.spare.swap_remove(at))
    }
}
