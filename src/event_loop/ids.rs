//! The ids of loops, watches and timers. None is ever reused, so a stale id reaches nothing.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::{collections, timer};

/// The low bits of a [`QueueId`], which choose among one loop's timer queues.
const QUEUE_BITS: u32 = 2;

/// Identifies a loop within its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct LoopId(pub(super) u32);

/// Identifies one watch of one loop, for [`Context::modify`](crate::Context::modify) and
/// [`Context::unwatch`](crate::Context::unwatch).
///
/// Dropping it does not end the watch. It is never reused, even if the descriptor's number is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WatchId(pub(super) collections::Key);

/// Identifies one timer of one loop, for [`Context::cancel`](crate::Context::cancel) and
/// [`Context::reschedule`](crate::Context::reschedule).
///
/// Dropping it does not cancel the timer. It is never reused, so it is safe to keep after the timer
/// has fired or been cancelled: those methods then return `false`, as they do on any other loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerId {
    pub(super) queue: QueueId,
    pub(super) key: timer::Key,
}

/// Identifies one timer queue of one loop: the loop's id, followed by the queue's index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct QueueId(u32);

impl LoopId {
    /// Takes the next unused id. Ids stop short of the top bits, which a [`QueueId`] shifts out.
    pub(super) fn next() -> io::Result<LoopId> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let increment = |id| (id < u32::MAX >> QUEUE_BITS).then_some(id + 1);
        match NEXT.fetch_update(Relaxed, Relaxed, increment) {
            Ok(id) => Ok(LoopId(id)),
            Err(_) => Err(io::Error::other("this process has made 2³⁰ event loops")),
        }
    }
}

impl QueueId {
    /// The id of a loop's queue at index zero.
    pub(super) fn first_of(owner: LoopId) -> QueueId {
        QueueId(owner.0 << QUEUE_BITS)
    }

    /// The id of the same loop's queue at `index`. `self` must be that loop's first.
    #[inline]
    pub(super) fn with_index(self, index: u32) -> QueueId {
        debug_assert!(index < 1 << QUEUE_BITS, "a queue's index must fit in its id");
        QueueId(self.0 | index)
    }

    /// This queue's index in the loop whose first queue is `first`. For another loop's queue the result
    /// is too large to be an index, so one bounds check rejects a foreign id.
    #[inline(always)]
    pub(super) fn index_from(self, first: QueueId) -> usize {
        (self.0 ^ first.0) as usize
    }
}
