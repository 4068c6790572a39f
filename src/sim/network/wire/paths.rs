//! The state of the way from each host to each other: its link, its queue and its faults.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::link::Link;
use super::packet::Packet;
use crate::platform::simulated::SocketId;
use crate::sim::network::hosts::HostId;

#[derive(Default)]
pub(in crate::sim) struct Paths {
    pub(in crate::sim) default_link: Link,
    /// Keyed by sender and receiver. A pair that has never been used or changed has no entry.
    by_hosts: BTreeMap<(HostId, HostId), Path>,
}

/// The way from one host to another, in one direction.
#[derive(Default)]
pub(in crate::sim) struct Path {
    /// The link that the test has set in place of the default.
    pub(in crate::sim) link: Option<Link>,
    /// When the last packet in the queue will have left.
    pub(in crate::sim) queue_empty_at: Duration,
    /// The latest arrival time given to a packet. Jitter must not let the next packet pass that
    /// one.
    pub(in crate::sim) last_arrival: Duration,
    /// From when a stream finds the queue full until no stream waits: those that do, in order.
    pub(in crate::sim) waiting_streams: Option<VecDeque<SocketId>>,
    pub(in crate::sim) is_partitioned: bool,
    /// While the path is on hold, the packets that would have arrived.
    pub(in crate::sim) held: Option<Vec<Packet>>,
}

impl Paths {
    pub(in crate::sim) fn get_mut(&mut self, from: HostId, to: HostId) -> &mut Path {
        self.by_hosts.entry((from, to)).or_default()
    }

    /// The link from one host to another. `to` is `None` for an address that no host has.
    pub(in crate::sim) fn link(&self, from: HostId, to: Option<HostId>) -> Link {
        let Some(to) = to else { return self.default_link };
        match self.by_hosts.get(&(from, to)).and_then(|path| path.link) {
            Some(link) => link,
            None if to == from => Link::LOOPBACK,
            None => self.default_link,
        }
    }

    /// Whether any packets get through.
    pub(in crate::sim) fn is_open(&self, from: HostId, to: HostId) -> bool {
        let path = self.by_hosts.get(&(from, to));
        let is_blocked = path.is_some_and(|path| path.is_partitioned || path.held.is_some());
        !is_blocked && self.link(from, Some(to)).loss < 1.0
    }

    /// If the queue has no room for `size` more bytes, the time at which it will be half empty.
    pub(in crate::sim) fn full_until(
        &self,
        from: HostId,
        to: HostId,
        size: usize,
        now: Duration,
    ) -> Option<Duration> {
        let empty_at = self.by_hosts.get(&(from, to))?.queue_empty_at;
        let link = self.link(from, Some(to));
        let allowed_wait = link.longest_wait().saturating_sub(link.time_to_send(size));
        (empty_at > now + allowed_wait).then(|| empty_at - allowed_wait / 2)
    }
}
