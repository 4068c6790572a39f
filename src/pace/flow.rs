//! One flow: its lanes, its rate and its limits. Time is an argument.

use std::time::Instant;

use super::frame::{Frame, SizedPacket};
use super::lane::{End, Lane, LaneQueue, NextPacket};
use super::limits::{Limits, WhenFull};
use super::report::{DropReason, Dropped, PacerStats};
use crate::util::Bucket;
use crate::util::ITEM_OVERHEAD;

/// Decides which packet goes when, and which frames are dropped.
///
/// It hands every packet back to its caller, and drops none itself, since a packet's destructor is the
/// user's code.
pub(super) struct Flow<P> {
    pub(super) bucket: Bucket,
    /// A queue for each lane that has been used, the highest first.
    queues: Vec<LaneQueue<P>>,
    limits: Limits,
    /// When `pop` was last called, which is the latest time that the flow knows to have come.
    last_pop: Instant,
    pub(super) stats: PacerStats,
}

/// What has left the queue.
pub(super) enum Popped<P> {
    /// A packet whose time has come.
    Due(P),
    /// A frame that has waited too long.
    Expired(Dropped<P>),
}

impl<P> Flow<P> {
    pub(super) fn new(bucket: Bucket, limits: Limits, now: Instant) -> Flow<P> {
        Flow { bucket, queues: Vec::new(), limits, last_pop: now, stats: PacerStats::default() }
    }

    /// Queues a frame, and returns the frames that were dropped to make room. If the new frame is
    /// refused, it is the error.
    pub(super) fn push(
        &mut self,
        lane: Lane,
        frame: Frame<P>,
        ready_at: Instant,
    ) -> Result<Vec<Dropped<P>>, Dropped<P>> {
        let own = self.find_or_add_queue(lane);
        // The frames in the queues from `first_yielding` on cannot keep the new one out. They are either
        // dropped for it, or not counted against it.
        let (first_yielding, drop_from) = match self.limits.when_full {
            WhenFull::Refuse => (own + 1, None),
            WhenFull::DropNewest => (own + 1, Some(End::Newest)),
            WhenFull::DropOldest => (own, Some(End::Oldest)),
        };
        let yielding_cost: usize =
            self.queues[first_yielding..].iter().map(LaneQueue::droppable_cost).sum();
        let room_for_others = match self.limits.max_cost.checked_sub(frame.cost()) {
            Some(room) if self.cost() - yielding_cost <= room => room,
            _ => return Err(self.count_dropped(frame, lane, DropReason::Full)),
        };
        let dropped = match drop_from {
            Some(end) => self.drop_down_to(room_for_others, first_yielding, end),
            None => Vec::new(),
        };
        self.stats.queued_packets += frame.len();
        self.stats.queued_bytes += frame.size();
        self.queues[own].push(frame, ready_at);
        Ok(dropped)
    }

    /// When `pop` will next have something. `None` if it never will, as things are.
    pub(super) fn next_wake(&self) -> Option<Instant> {
        let mut wake = None;
        // The first time at which a higher lane has a packet ready. From then on, lower lanes must wait.
        let mut overtaken_at: Option<Instant> = None;
        for queue in &self.queues {
            let Some(next) = queue.next_packet() else { continue };
            if let Some(due) = self.due_time(next)
                && overtaken_at.is_none_or(|overtaken_at| due.max(self.last_pop) < overtaken_at)
            {
                wake = Some(earlier(wake, due));
            }
            if let Some(expiry) = self.expiry(queue) {
                wake = Some(earlier(wake, expiry));
            }
            overtaken_at = Some(earlier(overtaken_at, next.ready_at));
        }
        wake
    }

    /// Takes out a frame that has expired, or else a packet that is due.
    pub(super) fn pop(&mut self, now: Instant) -> Option<Popped<P>> {
        self.last_pop = now;
        let has_expired = |queue: &LaneQueue<P>| self.expiry(queue).is_some_and(|at| at <= now);
        if let Some(index) = self.queues.iter().position(has_expired) {
            return self.drop_frame(index, End::Oldest, DropReason::TooOld).map(Popped::Expired);
        }
        let (index, next) = self.highest_ready(now)?;
        let due = self.due_time(next).filter(|&due| due <= now)?;
        self.bucket.charge(next.size, due, now);
        self.stats.sent += 1;
        self.pop_packet(index).map(Popped::Due)
    }

    /// Takes out every packet, the highest lane's first.
    pub(super) fn clear(&mut self) -> Vec<P> {
        let mut packets = Vec::with_capacity(self.stats.queued_packets);
        for index in 0..self.queues.len() {
            while let Some(packet) = self.pop_packet(index) {
                packets.push(packet);
            }
        }
        debug_assert_eq!(self.cost(), 0, "the stats count a packet that is in no lane");
        packets
    }

    /// The index of the lane's queue.
    #[inline]
    fn find_or_add_queue(&mut self, lane: Lane) -> usize {
        let index = self.queues.partition_point(|queue| queue.lane > lane);
        if self.queues.get(index).is_none_or(|queue| queue.lane != lane) {
            // Most flows use one lane, and a loop may have thousands of flows.
            self.queues.reserve_exact(1);
            self.queues.insert(index, LaneQueue::new(lane));
        }
        index
    }

    /// The index of the highest lane that has a packet ready, and that packet.
    #[inline]
    fn highest_ready(&self, now: Instant) -> Option<(usize, NextPacket)> {
        for (index, queue) in self.queues.iter().enumerate() {
            if let Some(next) = queue.next_packet()
                && next.ready_at <= now
            {
                return Some((index, next));
            }
        }
        None
    }

    /// When a packet is both ready and allowed by the rate.
    fn due_time(&self, packet: NextPacket) -> Option<Instant> {
        Some(self.bucket.allows_at(packet.size)?.max(packet.ready_at))
    }

    /// When the lane's oldest frame that has not begun becomes too old.
    fn expiry(&self, queue: &LaneQueue<P>) -> Option<Instant> {
        queue.waiting_since()?.checked_add(self.limits.max_age)
    }

    /// What all the lanes count for against the limit.
    fn cost(&self) -> usize {
        self.stats.queued_bytes + ITEM_OVERHEAD * self.stats.queued_packets
    }

    fn pop_packet(&mut self, index: usize) -> Option<P> {
        let SizedPacket { packet, size } = self.queues[index].pop_packet()?;
        self.stats.queued_packets -= 1;
        self.stats.queued_bytes -= size;
        Some(packet)
    }

    /// Drops frames until the queue costs no more than `max_cost`: those of the lowest lane first, and
    /// those of the lane at index `highest` last.
    fn drop_down_to(&mut self, max_cost: usize, highest: usize, end: End) -> Vec<Dropped<P>> {
        let mut dropped = Vec::new();
        for index in (highest..self.queues.len()).rev() {
            while self.cost() > max_cost
                && let Some(frame) = self.drop_frame(index, end, DropReason::Full)
            {
                dropped.push(frame);
            }
        }
        debug_assert!(self.cost() <= max_cost, "a frame was accepted for which there is no room");
        dropped
    }

    fn drop_frame(&mut self, index: usize, end: End, reason: DropReason) -> Option<Dropped<P>> {
        let frame = self.queues[index].remove_frame(end)?;
        self.stats.queued_packets -= frame.len();
        self.stats.queued_bytes -= frame.size();
        Some(self.count_dropped(frame, self.queues[index].lane, reason))
    }

    fn count_dropped(&mut self, frame: Frame<P>, lane: Lane, reason: DropReason) -> Dropped<P> {
        let count = frame.len() as u64;
        match reason {
            DropReason::Full => self.stats.dropped_full += count,
            DropReason::TooOld => self.stats.dropped_old += count,
        }
        Dropped { packets: frame.into_packets().collect(), lane, reason }
    }
}

#[inline]
fn earlier(so_far: Option<Instant>, time: Instant) -> Instant {
    so_far.map_or(time, |so_far| so_far.min(time))
}

#[cfg(test)]
mod tests {
    use std::iter;
    use std::time::Duration;

    use super::*;
    use crate::util::Rate;

    const MS: Duration = Duration::from_millis(1);

    /// A flow of 1,000-byte packets, one a millisecond.
    fn backlogged(burst: usize, start: Instant) -> Flow<()> {
        let bucket = Bucket::new(Rate::bits_per_second(8_000_000), burst, start);
        let limits =
            Limits { max_cost: 4 << 20, max_age: Duration::MAX, when_full: WhenFull::Refuse };
        let mut flow = Flow::new(bucket, limits, start);
        for _ in 0..2_000 {
            let frame = Frame::of(iter::once(SizedPacket { packet: (), size: 1_000 })).unwrap();
            flow.push(Lane(0), frame, start).unwrap();
        }
        flow
    }

    fn sent_at(flow: &mut Flow<()>, now: Instant) -> usize {
        iter::from_fn(|| flow.pop(now)).count()
    }

    #[test]
    fn ordinary_lateness_does_not_lower_the_rate() {
        let start = Instant::now();
        let mut flow = backlogged(0, start);
        for i in 0..1_000 {
            assert_eq!(flow.next_wake(), Some(start + MS * i));
            assert_eq!(sent_at(&mut flow, start + MS * i + MS * (i % 50) / 100), 1);
        }
    }

    #[test]
    fn after_a_stall_it_catches_up_within_its_burst_and_no_more() {
        for (burst, packets) in [(0, 1), (1_000, 1), (5_000, 5)] {
            let start = Instant::now();
            let mut flow = backlogged(burst, start);
            assert_eq!(sent_at(&mut flow, start), packets);
            assert_eq!(sent_at(&mut flow, start + 100 * MS), packets);
            assert_eq!(flow.next_wake(), Some(start + 100 * MS + MS / 2));
        }
    }
}
