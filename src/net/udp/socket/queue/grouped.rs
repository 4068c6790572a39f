//! A queue that keeps each peer's datagrams together.
//!
//! A fan-out sends each packet to every peer in turn. Putting each peer's datagrams together, still in
//! their own order, lets them go as one segmented message. They are grouped as they come, so a flush has
//! nothing to sort.

use std::collections::VecDeque;
use std::iter;
use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;

use crate::collections::Slab;
use crate::net::udp::datagram::Route;
use crate::sys::datagram::MAX_SEGMENTS;

/// The hash table of peers starts small, and grows once, when the queue has `MANY_GROUPS`.
const SMALL_TABLE: usize = 1 << 10;
const LARGE_TABLE: usize = 1 << 14;
const MANY_GROUPS: usize = 64;

/// A linked list of groups. A new datagram joins its route's latest group, wherever that is in the list.
#[derive(Default)]
pub(super) struct GroupedQueue {
    groups: Slab<Group>,
    head: Option<u32>,
    /// The last group. It has no meaning while `head` is `None`.
    tail: u32,
    /// The number of datagrams.
    len: usize,
    /// How many groups there have ever been.
    groups_added: u64,
    /// For each hash of a peer, the group that was last added. This is only a hint: that group may have
    /// gone since, or be another route's. A new datagram then starts a group at the end.
    latest_by_hash: Vec<u32>,
}

/// A place in a queue.
#[derive(Clone, Copy)]
pub(in crate::net::udp::socket) struct QueueMark(u64);

/// One or more datagrams with the same route.
pub(super) struct Group {
    pub(super) route: Route,
    /// Most groups have only this datagram, and so need no allocation.
    first: Bytes,
    rest: VecDeque<Bytes>,
    next: Option<u32>,
    /// How many datagrams the group has ever had. That is limited, so that the groups behind it do not
    /// wait for ever.
    ever_added: u8,
}

impl GroupedQueue {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn push(&mut self, route: Route, payload: Bytes) {
        self.len += 1;
        let table_size = if self.groups.len() < MANY_GROUPS { SMALL_TABLE } else { LARGE_TABLE };
        if self.latest_by_hash.len() < table_size {
            self.grow_table(table_size);
        }
        let slot = self.slot_of(route.peer);
        if let Some(group) = self.groups.get_mut(self.latest_by_hash[slot])
            && group.route == route
            && usize::from(group.ever_added) < MAX_SEGMENTS
        {
            group.push(payload);
            return;
        }
        let group =
            Group { route, first: payload, rest: VecDeque::new(), next: None, ever_added: 1 };
        let index = self.groups.insert(group);
        self.groups_added += 1;
        match self.head {
            Some(_) => self.groups[self.tail].next = Some(index),
            None => self.head = Some(index),
        }
        self.tail = index;
        self.latest_by_hash[slot] = index;
    }

    /// Whether a datagram for `peer` may be in the queue. It errs only towards `true`.
    pub(super) fn may_hold(&mut self, peer: SocketAddr) -> bool {
        if self.is_empty() {
            return false;
        }
        // Groups leave in order, so once the latest for a slot has gone, all have.
        let slot = self.slot_of(peer);
        let Some(group) = self.groups.get_mut(self.latest_by_hash[slot]) else { return false };
        // If it has gone, a group for another slot may have been given its index.
        let group_peer = group.route.peer;
        self.slot_of(group_peer) == slot
    }

    /// Marks the end of the queue as it is now.
    pub(super) fn mark(&self) -> QueueMark {
        QueueMark(self.groups_added)
    }

    /// Whether every datagram that was queued when `mark` was made has left.
    pub(super) fn has_passed(&self, mark: QueueMark) -> bool {
        // Groups leave in order, though datagrams do not.
        self.groups_added - self.groups.len() as u64 >= mark.0
    }

    /// The route of the datagram at the front.
    pub(super) fn front_route(&self) -> Option<Route> {
        Some(self.groups[self.head?].route)
    }

    /// Removes the datagram at the front.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Bytes> {
        debug_assert_eq!(
            self.head.is_none(),
            self.is_empty(),
            "the length disagrees with the list"
        );
        let head = self.head?;
        let group = &mut self.groups[head];
        self.len -= 1;
        if let Some(second) = group.rest.pop_front() {
            return Some(std::mem::replace(&mut group.first, second));
        }
        let group = self.groups.remove(head)?;
        self.head = group.next;
        Some(group.first)
    }

    /// The groups, from the front.
    #[inline]
    pub(super) fn groups(&self) -> impl Iterator<Item = &Group> {
        let group_at = |index: Option<u32>| index.map(|index| &self.groups[index]);
        iter::successors(group_at(self.head), move |group| group_at(group.next))
    }

    #[inline]
    fn slot_of(&self, peer: SocketAddr) -> usize {
        hash(peer) & (self.latest_by_hash.len() - 1)
    }

    #[cold]
    fn grow_table(&mut self, size: usize) {
        debug_assert!(
            self.groups.len() <= MANY_GROUPS,
            "rehashing more groups would take too long"
        );
        self.latest_by_hash = vec![u32::MAX; size];
        let mut next = self.head;
        while let Some(index) = next {
            let slot = self.slot_of(self.groups[index].route.peer);
            self.latest_by_hash[slot] = index;
            next = self.groups[index].next;
        }
    }
}

impl Group {
    #[inline]
    pub(super) fn payloads(&self) -> impl Iterator<Item = &Bytes> {
        iter::once(&self.first).chain(&self.rest)
    }

    #[inline]
    fn push(&mut self, payload: Bytes) {
        // Growing fourfold reaches a full group in fewer allocations than doubling would.
        if self.rest.len() == self.rest.capacity() {
            self.rest.reserve(3 * self.rest.len().max(1));
        }
        self.rest.push_back(payload);
        self.ever_added += 1;
    }
}

/// A fast hash, with no secret key. A peer that picks its address to collide does little harm: the
/// other peer's datagrams are not segmented, and its timed ones do not overtake the queue.
#[inline]
fn hash(peer: SocketAddr) -> usize {
    let ip = match peer.ip().to_canonical() {
        IpAddr::V4(ip) => u64::from(ip.to_bits()),
        IpAddr::V6(ip) => (ip.to_bits() >> 64) as u64 ^ ip.to_bits() as u64,
    };
    ((ip.rotate_left(16) ^ u64::from(peer.port())).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40)
        as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_peers_datagrams_keep_their_order() {
        for peers in [1, 5, 30_000] {
            let mut random = fastrand::Rng::with_seed(1);
            let mut queue = GroupedQueue::default();
            let mut pushed = vec![0_u32; peers];
            let mut popped = vec![0_u32; peers];
            for round in 0..=200 {
                for _ in 0..random.usize(..500) {
                    let port = random.usize(..peers);
                    let to = SocketAddr::from(([127, 0, 0, 1], port as u16));
                    assert!(queue.may_hold(to) || pushed[port] == popped[port]);
                    queue.push(to.into(), pushed[port].to_be_bytes().to_vec().into());
                    pushed[port] += 1;
                }
                let to_pop = if round < 200 { random.usize(..500) } else { usize::MAX };
                for _ in 0..to_pop.min(queue.len()) {
                    let port = usize::from(queue.front_route().unwrap().peer.port());
                    assert_eq!(queue.pop().unwrap()[..], popped[port].to_be_bytes());
                    popped[port] += 1;
                }
            }
            assert_eq!(pushed, popped);
        }
    }
}
