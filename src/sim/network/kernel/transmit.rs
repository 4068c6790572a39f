//! A packet's way over a link: queueing, delay, loss and retransmission.

use std::net::IpAddr;
use std::time::Duration;

use super::socket_state::SocketKind;
use super::{Event, Kernel};
use crate::sim::network::hosts::{Binding, HostId, Protocol};
use crate::sim::network::tcp::retry_delay;
use crate::sim::network::trace::PacketEvent;
use crate::sim::network::wire::{Body, Link, Packet, Segment, ip_header};

/// Linux's least wait before it sends lost data again.
const MIN_RETRY_TIME: Duration = Duration::from_millis(200);
/// The bits of a traffic class that are for ECN. Both together mean congestion.
const ECN_BITS: u8 = 0b11;

impl Kernel {
    pub(super) fn mtu(&self, from: HostId, to: IpAddr) -> usize {
        self.paths.link(from, self.hosts.find(from, to)).mtu
    }

    /// How long a stream first waits for an answer: the slowest round trip, and a margin.
    pub(super) fn retry_time(&self, from: HostId, to: IpAddr) -> Duration {
        let to = self.hosts.find(from, to);
        let out = self.paths.link(from, to);
        let back = self.paths.link(to.unwrap_or(from), Some(from));
        MIN_RETRY_TIME + out.latency + out.jitter + back.latency + back.jitter
    }

    /// Puts a packet on the wire. Returns when it leaves its link's queue, which is now if it never
    /// joins that queue.
    pub(super) fn send(&mut self, packet: Packet) -> Duration {
        self.trace.note_packet(self.now, &packet, PacketEvent::Sent);
        if packet.to.ip().is_multicast() {
            return self.send_to_group(&packet);
        }
        let Some(host) = self.hosts.find(packet.from_host, packet.to.ip()) else {
            self.lose(packet, "no host has that address");
            return self.now;
        };
        self.send_to_host(host, packet)
    }

    /// Sends a copy to each host that has a member of the group. Returns when the last copy leaves.
    fn send_to_group(&mut self, packet: &Packet) -> Duration {
        let has_member = |&host: &HostId| !self.datagram_recipients(host, packet).is_empty();
        let hosts: Vec<HostId> = self.hosts.ids().filter(has_member).collect();
        let mut last_leaves_at = self.now;
        for host in hosts {
            let leaves_at = self.send_to_host(host, packet.clone());
            last_leaves_at = last_leaves_at.max(leaves_at);
        }
        last_leaves_at
    }

    fn send_to_host(&mut self, host: HostId, mut packet: Packet) -> Duration {
        let link = self.paths.link(packet.from_host, Some(host));
        let header = ip_header(packet.to);
        let payload = packet.size() - header;
        let fragments = payload.div_ceil(link.mtu - header);
        let time_to_send = link.time_to_send(payload + header * fragments);

        let path = self.paths.get_mut(packet.from_host, host);
        if path.is_partitioned {
            self.lose(packet, "partition");
            return self.now;
        }
        let wait = path.queue_empty_at.saturating_sub(self.now);
        // Only datagrams overflow the queue. A stream waits for room before it makes a segment.
        if let Body::Datagram { traffic_class, .. } = &mut packet.body {
            if !wait.is_zero() && wait + time_to_send > link.longest_wait() {
                self.lose(packet, "the link's queue is full");
                return self.now;
            }
            if wait > link.longest_wait() / 2 && *traffic_class & ECN_BITS != 0 {
                *traffic_class |= ECN_BITS;
            }
        }
        let leaves_at = self.now + wait + time_to_send;
        path.queue_empty_at = leaves_at;

        for _ in 0..fragments {
            if self.draw_chance(link.loss) {
                self.lose(packet, "the link's loss");
                return leaves_at;
            }
        }
        self.schedule_arrival(host, packet, link, leaves_at);
        leaves_at
    }

    /// Applies the link's latency and jitter, and to a datagram its duplication and reordering.
    fn schedule_arrival(&mut self, host: HostId, packet: Packet, link: Link, leaves_at: Duration) {
        let earliest = leaves_at + link.latency + self.random_time(link.jitter);
        let path = self.paths.get_mut(packet.from_host, host);
        path.last_arrival = path.last_arrival.max(earliest);
        let mut arrives_at = path.last_arrival;
        if matches!(packet.body, Body::Datagram { .. }) {
            if self.draw_chance(link.duplication) {
                self.trace.note_packet(self.now, &packet, PacketEvent::Duplicated);
                self.events.add(arrives_at, Event::Arrival(host, packet.clone()));
            }
            if self.draw_chance(link.reordering) {
                arrives_at += self.random_time(link.latency + Duration::from_millis(1));
            }
        }
        self.events.add(arrives_at, Event::Arrival(host, packet));
    }

    /// Notes a packet's loss in the trace. If it has a stream's data, schedules its next try.
    pub(super) fn lose(&mut self, mut packet: Packet, why: &'static str) {
        self.trace.note_packet(self.now, &packet, PacketEvent::Lost(why));
        if !matches!(packet.body, Body::Segment(Segment::Data { .. })) {
            return;
        }
        let first_delay = self.retry_time(packet.from_host, packet.to.ip());
        let retry_at = self.now + retry_delay(first_delay, packet.losses);
        packet.losses += 1;
        self.events.add(retry_at, Event::Retransmission(packet));
    }

    /// The bindings of the sockets on `host` that would accept a datagram with these addresses.
    pub(super) fn datagram_recipients(&self, host: HostId, packet: &Packet) -> Vec<Binding> {
        let accepts = |binding: &Binding| match &self.sockets[&binding.socket].kind {
            SocketKind::Datagram(socket) => socket.accepts(packet.from, packet.to.ip()),
            _ => false,
        };
        let bindings = self.hosts[host].ports.bindings_at(Protocol::Udp, packet.to);
        bindings.copied().filter(accepts).collect()
    }
}
