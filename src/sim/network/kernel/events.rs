//! Carrying out the events that have come due.

use std::time::Duration;

use super::{Event, Kernel};
use crate::sim::network::hosts::HostId;
use crate::sim::network::trace::PacketEvent;
use crate::sim::network::wire::{Body, Packet};

impl Kernel {
    pub(in crate::sim) fn next_event_time(&self) -> Option<Duration> {
        self.events.first_time()
    }

    /// Carries out the first event, if it is due.
    pub(in crate::sim) fn run_event(&mut self) {
        let Some(event) = self.events.pop_due(self.now) else { return };
        match event {
            Event::Arrival(host, packet) => self.arrive(host, packet),
            Event::Retransmission(packet) => self.retransmit(packet),
            Event::SendRoom(id) => {
                if let Some(socket) = self.sockets.get_mut(&id) {
                    socket.send_room_event = None;
                }
                self.schedule_send_room_if_full(id);
                self.notify_watches(id);
            }
            Event::LinkRoom { from, to } => self.on_link_room(from, to),
            Event::StreamTimer(id) => {
                if let Some(socket) = self.sockets.get_mut(&id) {
                    socket.timer_event = None;
                }
                self.on_stream_timer(id);
            }
            Event::SendStamp { socket, number } => self.deliver_send_stamp(socket, number),
        }
    }

    /// Handles a packet that has crossed its link to `host`. A fault that began while the packet
    /// was on its way applies to it too.
    pub(super) fn arrive(&mut self, host: HostId, packet: Packet) {
        let path = self.paths.get_mut(packet.from_host, host);
        if path.is_partitioned {
            self.lose(packet, "partition");
        } else if let Some(held) = &mut path.held {
            self.trace.note_packet(self.now, &packet, PacketEvent::Held);
            held.push(packet);
        } else if !self.hosts[host].is_up {
            self.lose(packet, "the host is down");
        } else {
            match packet.body {
                Body::Datagram { .. } => self.deliver_datagram(host, &packet),
                Body::PortUnreachable => self.deliver_port_unreachable(host, &packet),
                Body::Segment(_) => self.deliver_segment(host, packet),
            }
        }
    }
}
