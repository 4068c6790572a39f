//! The frames of one priority, in the order in which they go.

use std::time::Instant;
use std::vec;

use super::frame::{Frame, SizedPacket};
use crate::collections::SortedMap;

/// One of a pacer's lanes, identified by its priority. A packet overtakes all those that wait in
/// lanes with lower numbers.
///
/// A new pacer sends in lane 0. See [`Pacer::lane`](super::Pacer::lane).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane(pub i8);

/// The queue of one lane.
pub(super) struct LaneQueue<P> {
    pub(super) lane: Lane,
    /// The frame that has started to go. It is never dropped.
    begun: Option<BegunFrame<P>>,
    /// The frames that have not started.
    waiting: SortedMap<SendOrder, Frame<P>>,
    /// What the frames in `waiting` count for against the limit.
    waiting_cost: usize,
    last_serial: u64,
}

struct BegunFrame<P> {
    ready_at: Instant,
    /// The packets that have yet to go. There is at least one.
    rest: vec::IntoIter<SizedPacket<P>>,
}

/// Frames go in the order of their times, and those with the same time in the order given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SendOrder {
    ready_at: Instant,
    serial: u64,
}

/// What decides when a lane's next packet can go.
#[derive(Clone, Copy)]
pub(super) struct NextPacket {
    /// The send time that the user gave its frame, or else when that was queued.
    pub(super) ready_at: Instant,
    pub(super) size: usize,
}

/// An end of a lane's queue.
#[derive(Clone, Copy)]
pub(super) enum End {
    Oldest,
    Newest,
}

impl<P> LaneQueue<P> {
    pub(super) fn new(lane: Lane) -> LaneQueue<P> {
        LaneQueue {
            lane,
            begun: None,
            waiting: SortedMap::default(),
            waiting_cost: 0,
            last_serial: 0,
        }
    }

    /// How much room dropping this lane's frames could make.
    pub(super) fn droppable_cost(&self) -> usize {
        self.waiting_cost
    }

    pub(super) fn push(&mut self, frame: Frame<P>, ready_at: Instant) {
        self.waiting_cost += frame.cost();
        self.last_serial += 1;
        self.waiting.insert(SendOrder { ready_at, serial: self.last_serial }, frame);
    }

    #[inline]
    pub(super) fn next_packet(&self) -> Option<NextPacket> {
        match &self.begun {
            Some(begun) => {
                debug_assert!(
                    begun.rest.len() > 0,
                    "a frame that has all gone would block its lane"
                );
                let size = begun.rest.as_slice().first()?.size;
                Some(NextPacket { ready_at: begun.ready_at, size })
            }
            None => {
                let (order, frame) = self.waiting.first()?;
                Some(NextPacket { ready_at: order.ready_at, size: frame.first_size() })
            }
        }
    }

    /// When the oldest frame that has not begun was ready.
    #[inline]
    pub(super) fn waiting_since(&self) -> Option<Instant> {
        let (order, _) = self.waiting.first()?;
        Some(order.ready_at)
    }

    pub(super) fn pop_packet(&mut self) -> Option<SizedPacket<P>> {
        if let Some(begun) = &mut self.begun {
            let packet = begun.rest.next();
            if begun.rest.len() == 0 {
                self.begun = None;
            }
            return packet;
        }
        let ready_at = self.waiting_since()?;
        let (first, rest) = self.remove_frame(End::Oldest)?.split_first();
        if rest.len() > 0 {
            self.begun = Some(BegunFrame { ready_at, rest });
        }
        Some(first)
    }

    /// Removes a frame that has not begun.
    pub(super) fn remove_frame(&mut self, end: End) -> Option<Frame<P>> {
        let &(order, _) = match end {
            End::Oldest => self.waiting.first()?,
            End::Newest => self.waiting.last()?,
        };
        let frame = self.waiting.remove(order)?;
        self.waiting_cost -= frame.cost();
        Some(frame)
    }
}
