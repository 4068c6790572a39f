//! Datagrams that wait for their send times.

use std::time::Instant;

use bytes::Bytes;

use crate::collections::SortedMap;
use crate::net::udp::datagram::Route;

/// Datagrams in the order of their times. Those with the same time are in the order given.
#[derive(Default)]
pub(in crate::net::udp::socket) struct Schedule {
    /// The key is the send time, and a serial number to break ties.
    waiting: SortedMap<(Instant, u64), (Route, Bytes)>,
    len: usize,
    next_serial: u64,
}

impl Schedule {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn push(&mut self, when: Instant, route: Route, payload: Bytes) {
        self.waiting.insert((when, self.next_serial), (route, payload));
        self.next_serial += 1;
        self.len += 1;
    }

    /// The datagram that is to go first.
    pub(in crate::net::udp::socket) fn first(&self) -> Option<&(Route, Bytes)> {
        self.waiting.first().map(|(_, datagram)| datagram)
    }

    pub(in crate::net::udp::socket) fn first_time(&self) -> Option<Instant> {
        self.waiting.first().map(|&((when, _), _)| when)
    }

    pub(in crate::net::udp::socket) fn has_due(&self, now: Instant) -> bool {
        self.first_time().is_some_and(|when| when <= now)
    }

    pub(super) fn pop(&mut self) -> Option<(Route, Bytes)> {
        let &(key, _) = self.waiting.first()?;
        self.len -= 1;
        self.waiting.remove(key)
    }
}
