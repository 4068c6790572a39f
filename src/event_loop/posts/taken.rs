//! The posts that the loop has taken from its queue, and has yet to run.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use crate::event_loop::callback::Post;
use crate::event_loop::post_queue::{BATCH, Lane};
use crate::event_loop::shared::Shared;

/// Takes posts from the queue a batch at a time, so that one lock serves many, and hands them out singly.
///
/// It also keeps one order between lanes: a timer that was armed before a closure was posted exists when
/// that closure runs.
pub(in crate::event_loop) struct Posts {
    shared: Arc<Shared>,
    /// What is left of the latest batch from each [`Lane`].
    batches: [TakenBatch; 3],
}

#[derive(Default)]
struct TakenBatch {
    posts: VecDeque<Post>,
    /// How many posts have ever been taken from the lane.
    taken: u64,
    /// How many timer changes had ever been posted when the batch was taken. They must start before it.
    timer_changes: u64,
}

/// How many closures had ever been posted to each [`Lane`], at one moment.
#[derive(Clone, Copy)]
pub(in crate::event_loop) struct PostCounts([u64; 3]);

impl Posts {
    pub(in crate::event_loop) fn new(shared: Arc<Shared>) -> Posts {
        Posts { shared, batches: Default::default() }
    }

    /// How many posts have been taken, from all lanes, and have not started.
    #[inline]
    pub(in crate::event_loop) fn len(&self) -> usize {
        self.batches.iter().map(|batch| batch.posts.len()).sum()
    }

    /// Whether a post has been taken from `lane`, and has not started.
    #[inline]
    pub(in crate::event_loop) fn has_taken(&self, lane: Lane) -> bool {
        self.len_of(lane) > 0
    }

    /// Whether the batch from `lane` is as large as one can be, so that more may be in the queue.
    #[inline]
    pub(in crate::event_loop) fn has_full_batch(&self, lane: Lane) -> bool {
        self.len_of(lane) == BATCH
    }

    /// Whether a closure from `post_first` is waiting, here or in the queue.
    #[inline]
    pub(in crate::event_loop) fn has_first(&self) -> bool {
        self.shared.queue.has_first() || self.has_taken(Lane::First)
    }

    /// Whether another thread's change to a timer is waiting, here or in the queue.
    #[inline]
    pub(in crate::event_loop) fn has_timer_changes(&self) -> bool {
        self.has_queued_timer_changes() || self.has_taken(Lane::TimerChanges)
    }

    /// Whether such a change is in the queue. This is one load, so it can be asked after every callback.
    #[inline]
    pub(in crate::event_loop) fn has_queued_timer_changes(&self) -> bool {
        self.shared.queue.has_timer_changes()
    }

    /// Whether the batch from `lane` must wait for a timer change that was posted before it was taken.
    #[inline(always)]
    pub(in crate::event_loop) fn awaits_timer_changes(&self, lane: Lane) -> bool {
        self.started(Lane::TimerChanges) < self.batches[lane as usize].timer_changes
    }

    /// Takes the lane's oldest batch from the queue, unless some of the last is left.
    #[inline(always)]
    pub(in crate::event_loop) fn refill(&mut self, lane: Lane) {
        if !self.has_taken(lane) {
            self.take_batch(lane);
        }
    }

    /// Hands out the next post of the lane's batch, to be run.
    #[inline(always)]
    pub(in crate::event_loop) fn pop(&mut self, lane: Lane) -> Option<Post> {
        let post = self.batches[lane as usize].posts.pop_front()?;
        self.publish_len();
        Some(post)
    }

    /// Hands out all of the lane's batch, to be dropped.
    pub(in crate::event_loop) fn drain(&mut self, lane: Lane) -> VecDeque<Post> {
        mem::take(&mut self.batches[lane as usize].posts)
    }

    pub(in crate::event_loop) fn counts(&self) -> PostCounts {
        PostCounts(Lane::ALL.map(|lane| self.posted(lane)))
    }

    /// Whether every closure that had been posted when `counts` were taken has started.
    pub(in crate::event_loop) fn has_started(&self, counts: PostCounts) -> bool {
        Lane::ALL.into_iter().all(|lane| self.started(lane) >= counts.0[lane as usize])
    }

    #[inline]
    fn take_batch(&mut self, lane: Lane) {
        let batch = &mut self.batches[lane as usize];
        self.shared.queue.take(lane, &mut batch.posts);
        if batch.posts.is_empty() {
            return;
        }
        batch.taken += batch.posts.len() as u64;
        // Counting the changes that are still in the queue takes its lock, and usually there are none.
        self.batches[lane as usize].timer_changes = if self.has_queued_timer_changes() {
            self.posted(Lane::TimerChanges)
        } else {
            self.batches[Lane::TimerChanges as usize].taken
        };
        self.publish_len();
    }

    /// How many closures have ever been posted to `lane`.
    fn posted(&self, lane: Lane) -> u64 {
        self.batches[lane as usize].taken + self.shared.queue.len_of(lane) as u64
    }

    /// How many of the lane's posts have ever been started.
    #[inline]
    fn started(&self, lane: Lane) -> u64 {
        self.batches[lane as usize].taken - self.len_of(lane) as u64
    }

    #[inline]
    fn len_of(&self, lane: Lane) -> usize {
        self.batches[lane as usize].posts.len()
    }

    #[inline(always)]
    fn publish_len(&self) {
        self.shared.counters.taken_posts.set(self.len());
    }
}
