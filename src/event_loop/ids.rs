//! The ids of loops, watches and timers. None is ever reused, so a stale id reaches nothing.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::{collections, timer};

/// The low bits of a [`QueueId`], which choose among one loop's timer queues.
const QUEUE_BITS: u32 = 2;

/// An odd number, so multiplying by it mixes bits and loses none. The two multiply to one.
const MIX: u64 = 0x9E37_79B9_7F4A_7C15;
const UNMIX: u64 = 0xF1DE_83E1_9937_733D;
/// Where a timer's number has its queue's index, before it is mixed.
const QUEUE_SHIFT: u32 = u64::BITS - QUEUE_BITS;

/// Identifies a loop within its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct LoopId(pub(super) u32);

/// Identifies one watch of one loop, for [`Context::modify`](crate::Context::modify) and
/// [`Context::unwatch`](crate::Context::unwatch).
///
/// Dropping it does not end the watch. It is never reused, even if the descriptor's number is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId(pub(super) collections::Key);

/// Identifies one timer of one loop, for [`Context::cancel`](crate::Context::cancel) and
/// [`Context::reschedule`](crate::Context::reschedule).
///
/// Dropping it does not cancel the timer. It is never reused, so it is safe to keep after the timer
/// has fired or been cancelled: those methods then return `false`, as they do on any other loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TimerId {
    pub(super) queue: QueueId,
    pub(super) key: timer::Key,
}

/// Identifies one timer queue of one loop: the loop's id, followed by the queue's index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct QueueId(u32);

impl TimerId {
    /// The id as a number that is never zero, for another language or a C library's user data.
    /// [`Context::timer_from_bits`](crate::Context::timer_from_bits) turns it back, on the timer's own loop.
    #[inline]
    pub fn to_bits(self) -> u64 {
        let first = QueueId(self.queue.0 >> QUEUE_BITS << QUEUE_BITS);
        let queue = self.queue.index_from(first) as u64;
        ((queue << QUEUE_SHIFT | self.key.to_bits()) ^ first.salt()).wrapping_mul(MIX)
    }

    /// `first` is the loop's first queue.
    #[inline]
    pub(super) fn from_bits(bits: u64, first: QueueId) -> TimerId {
        let plain = bits.wrapping_mul(UNMIX) ^ first.salt();
        TimerId {
            queue: first.with_index((plain >> QUEUE_SHIFT) as u32),
            key: timer::Key::from_bits(plain << QUEUE_BITS >> QUEUE_BITS),
        }
    }
}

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

    /// Makes one loop's numbers mean nothing to another. Its top bits are an index that no queue has, which keeps
    /// a timer's number from being zero.
    #[inline]
    fn salt(self) -> u64 {
        u64::from(self.0).wrapping_mul(MIX) | u64::MAX << QUEUE_SHIFT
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
