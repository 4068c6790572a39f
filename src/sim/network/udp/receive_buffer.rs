//! What waits for a datagram socket's program: datagrams, and the timestamps of its sends.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::DATAGRAM_OVERHEAD;
use crate::sys::datagram::Report;

/// As on Linux, datagrams and send stamps share one buffer.
#[derive(Default)]
pub(in crate::sim) struct ReceiveBuffer {
    datagrams: VecDeque<Received>,
    send_stamps: VecDeque<Report>,
    /// The bytes that both queues are charged, overhead included.
    used: usize,
    drops: u64,
}

/// A datagram that has arrived.
#[derive(Clone)]
pub(in crate::sim) struct Received {
    pub(in crate::sim) bytes: Vec<u8>,
    pub(in crate::sim) from: SocketAddr,
    /// The address that the datagram was sent to.
    pub(in crate::sim) to: IpAddr,
    pub(in crate::sim) traffic_class: u8,
    /// The time of arrival by the host's wall clock, since 1970.
    pub(in crate::sim) date: Duration,
}

impl ReceiveBuffer {
    /// Returns `false`, and counts a drop, if `capacity` bytes are in use already.
    pub(in crate::sim) fn push(&mut self, datagram: Received, capacity: usize) -> bool {
        if self.used >= capacity {
            self.drops += 1;
            return false;
        }
        self.used += datagram.bytes.len() + DATAGRAM_OVERHEAD;
        self.datagrams.push_back(datagram);
        true
    }

    pub(in crate::sim) fn first(&self) -> Option<&Received> {
        self.datagrams.front()
    }

    pub(in crate::sim) fn pop(&mut self) -> Option<Received> {
        let datagram = self.datagrams.pop_front()?;
        self.used -= datagram.bytes.len() + DATAGRAM_OVERHEAD;
        Some(datagram)
    }

    /// How many datagrams the buffer has had no room for.
    pub(in crate::sim) fn drops(&self) -> u64 {
        self.drops
    }

    /// The stamp is lost if `capacity` bytes are in use already.
    pub(in crate::sim) fn push_send_stamp(&mut self, number: u32, date: Duration, capacity: usize) {
        if self.used < capacity {
            self.used += DATAGRAM_OVERHEAD;
            self.send_stamps.push_back(Report::Stamp { number, date });
        }
    }

    pub(in crate::sim) fn has_send_stamps(&self) -> bool {
        !self.send_stamps.is_empty()
    }

    pub(in crate::sim) fn take_send_stamps(&mut self, most: usize) -> Vec<Report> {
        let count = most.min(self.send_stamps.len());
        self.used -= count * DATAGRAM_OVERHEAD;
        self.send_stamps.drain(..count).collect()
    }
}

impl Received {
    /// Copies as much as fits. Returns that length, and the sender.
    pub(in crate::sim) fn copy_to(&self, buffer: &mut [u8]) -> (usize, SocketAddr) {
        let len = self.bytes.len().min(buffer.len());
        buffer[..len].copy_from_slice(&self.bytes[..len]);
        (len, self.from)
    }
}
