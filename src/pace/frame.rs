//! Packets that are sent or dropped together.

use std::{iter, vec};

use crate::util::ITEM_OVERHEAD;

/// A packet with its size, which is asked for only once, since that runs the user's code.
pub(super) struct SizedPacket<P> {
    pub(super) packet: P,
    pub(super) size: usize,
}

/// One or more packets. A lone packet is a frame too, and needs no allocation.
pub(super) struct Frame<P> {
    first: SizedPacket<P>,
    rest: Box<[SizedPacket<P>]>,
}

impl<P> Frame<P> {
    /// Returns `None` if there are no packets.
    pub(super) fn of(mut packets: impl Iterator<Item = SizedPacket<P>>) -> Option<Frame<P>> {
        Some(Frame { first: packets.next()?, rest: packets.collect() })
    }

    /// The number of packets.
    pub(super) fn len(&self) -> usize {
        1 + self.rest.len()
    }

    /// The size of all the packets.
    pub(super) fn size(&self) -> usize {
        self.rest.iter().fold(self.first.size, |sum, packet| sum.saturating_add(packet.size))
    }

    pub(super) fn first_size(&self) -> usize {
        self.first.size
    }

    /// What the frame counts for against the queue's limit.
    pub(super) fn cost(&self) -> usize {
        self.size().saturating_add(ITEM_OVERHEAD * self.len())
    }

    pub(super) fn split_first(self) -> (SizedPacket<P>, vec::IntoIter<SizedPacket<P>>) {
        (self.first, self.rest.into_iter())
    }

    pub(super) fn into_packets(self) -> impl Iterator<Item = P> {
        iter::once(self.first).chain(self.rest).map(|sized| sized.packet)
    }
}
