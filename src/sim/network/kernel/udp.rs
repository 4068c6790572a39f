//! Joins datagram sockets to the wire.

use std::io::{self, ErrorKind};
#[cfg(feature = "task")]
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::socket_state::{SocketKind, SocketState};
use super::{Event, Kernel};
use crate::platform::simulated::SocketId;
use crate::sim::network::hosts::{Binding, HostId, Protocol};
use crate::sim::network::trace::PacketEvent;
use crate::sim::network::udp::{DatagramSocket, Endpoints, Received, Sender};
use crate::sim::network::wire::{Body, Packet, as_seen_from, ip_header};
use crate::sys::datagram::errors::TOO_LARGE;
use crate::sys::datagram::{Fingerprint, SteeringTable};

/// The most that the length field of an IP header can say.
const MAX_IP_LENGTH: usize = 65_535;

/// A socket's addresses.
impl Kernel {
    /// What decides where a datagram socket can send, and from which address.
    pub(in crate::sim) fn datagram_sender(&mut self, id: SocketId) -> io::Result<Sender<'_>> {
        let socket = self.socket(id)?;
        let port = socket.local.port();
        let host = socket.host;
        let host = &self.hosts[host];
        let binding = host.ports.binding(Protocol::Udp, port, id).ok_or(ErrorKind::InvalidInput)?;
        Ok(Sender { host, binding, port })
    }

    /// Makes another socket on the port of `id`, which gets a share of its peers.
    pub(in crate::sim) fn share_port(&mut self, id: SocketId) -> io::Result<SocketId> {
        let first = self.datagram_sender(id)?.binding;
        let &mut SocketState { host, local, .. } = self.socket(id)?;
        self.bind(host, local, SocketKind::Datagram(DatagramSocket::default()), |binding| {
            binding.first_member = first.first_member;
        })
    }

    /// Replaces the steering table of the sockets that share the port of `id`.
    pub(in crate::sim) fn steer(&mut self, id: SocketId, table: &SteeringTable) -> io::Result<()> {
        let Sender { host, binding, port } = self.datagram_sender(id)?;
        let table = Arc::new(table.clone());
        for member in host.ports.sharing_with(port, binding) {
            self.datagram_socket(member)?.steering = Some(Arc::clone(&table));
        }
        Ok(())
    }

    /// Sets a socket's peer. A socket that was bound to a wildcard is left with one address.
    #[cfg(feature = "task")]
    pub(in crate::sim) fn connect_datagrams(
        &mut self,
        id: SocketId,
        to: SocketAddr,
    ) -> io::Result<()> {
        let endpoints = self.datagram_sender(id)?.route_for_connecting(to)?;
        self.datagram_socket(id)?.peer = Some(endpoints.to);
        let socket = self.socket(id)?;
        if socket.local.ip().to_canonical().is_unspecified() {
            let local = as_seen_from(socket.local, endpoints.from);
            socket.local = local;
            let host = socket.host;
            self.hosts[host].ports.narrow(id, local);
        }
        Ok(())
    }
}

/// Datagrams out.
impl Kernel {
    /// Sends a datagram, with `traffic_class` in place of the socket's own if it is given. Returns
    /// when the datagram leaves its link's queue.
    pub(in crate::sim) fn send_datagram(
        &mut self,
        id: SocketId,
        Endpoints { from, to }: Endpoints,
        traffic_class: Option<u8>,
        bytes: &[u8],
    ) -> io::Result<Duration> {
        let now = self.now;
        let socket = self.socket(id)?;
        let host = socket.host;
        let capacity = socket.options.send_buffer;

        let socket = self.datagram_socket(id)?;
        let forbids_fragments = socket.forbids_fragments;
        let is_full = socket.send_buffer.full_until(capacity, now).is_some();
        let traffic_class = traffic_class.unwrap_or(socket.traffic_class);
        let packet = Packet {
            from_host: host,
            from_socket: id,
            to_socket: None,
            from,
            to,
            body: Body::Datagram { bytes: bytes.to_vec(), traffic_class },
            losses: 0,
        };

        // IPv6's length field leaves out the header.
        let max_size = if to.is_ipv6() { MAX_IP_LENGTH + ip_header(to) } else { MAX_IP_LENGTH };
        let size = packet.size();
        if size > max_size || forbids_fragments && size > self.mtu(host, to.ip()) {
            self.trace.note_packet(now, &packet, PacketEvent::Lost("too large"));
            return Err(io::Error::from_raw_os_error(TOO_LARGE));
        }
        self.socket(id)?.report_error()?;
        if is_full {
            self.schedule_send_room_if_full(id);
            return Err(ErrorKind::WouldBlock.into());
        }
        let leaves_at = self.send(packet);
        self.datagram_socket(id)?.send_buffer.note_sent(bytes.len(), leaves_at);
        self.schedule_send_room_if_full(id);
        Ok(leaves_at)
    }

    /// If a datagram socket's send buffer is full, has its watches told when it may have room
    /// again.
    pub(super) fn schedule_send_room_if_full(&mut self, id: SocketId) {
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        let capacity = socket.options.send_buffer;
        if let SocketKind::Datagram(sender) = &mut socket.kind
            && let Some(time) = sender.send_buffer.full_until(capacity, self.now)
            && socket.send_room_event.is_none()
        {
            socket.send_room_event = Some(self.events.add(time, Event::SendRoom(id)));
        }
    }

    /// Gives a socket the send stamp with that number at `time`.
    pub(in crate::sim) fn schedule_send_stamp(
        &mut self,
        id: SocketId,
        number: u32,
        time: Duration,
    ) {
        if time <= self.now {
            self.deliver_send_stamp(id, number);
        } else {
            self.events.add(time, Event::SendStamp { socket: id, number });
        }
    }

    /// Does nothing if the socket has been closed since it sent the datagram.
    pub(super) fn deliver_send_stamp(&mut self, id: SocketId, number: u32) {
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        let date = self.hosts[socket.host].date(self.now);
        let capacity = socket.options.recv_buffer;
        if let SocketKind::Datagram(socket) = &mut socket.kind {
            socket.receive_buffer.push_send_stamp(number, date, capacity);
            self.notify_watches(id);
        }
    }
}

/// Datagrams in.
impl Kernel {
    /// Handles a datagram that has reached `host`.
    pub(super) fn deliver_datagram(&mut self, host: HostId, packet: &Packet) {
        let no_socket = PacketEvent::Lost("no socket has that port");
        if packet.to.ip().is_multicast() {
            let members = self.datagram_recipients(host, packet);
            if members.is_empty() {
                self.trace.note_packet(self.now, packet, no_socket);
            }
            for member in members {
                self.queue_datagram(member.socket, packet);
            }
        } else if let Some(id) = self.unicast_recipient(host, packet) {
            self.queue_datagram(id, packet);
        } else {
            self.trace.note_packet(self.now, packet, no_socket);
            self.send(packet.reply(host, Body::PortUnreachable));
        }
    }

    /// The one socket of `host` that a packet with these addresses is for.
    fn unicast_recipient(&self, host: HostId, packet: &Packet) -> Option<SocketId> {
        let mut recipients = self.datagram_recipients(host, packet);
        let best = recipients.iter().copied().max_by_key(Binding::precedence)?;
        recipients.retain(|binding| binding.first_member == best.first_member);
        if let SocketKind::Datagram(member) = &self.sockets[&best.socket].kind
            && let Some(table) = &member.steering
            && let Some(&index) = table.get(&Fingerprint::of(packet.from))
            && let Some(steered) = recipients.get(index)
        {
            return Some(steered.socket);
        }
        // Sockets that share a port divide the other peers by their ports, which the seed has picked.
        Some(recipients[usize::from(packet.from.port()) % recipients.len()].socket)
    }

    fn queue_datagram(&mut self, id: SocketId, packet: &Packet) {
        if let Body::Datagram { bytes, traffic_class } = &packet.body
            && let Some(socket) = self.sockets.get_mut(&id)
            && let SocketKind::Datagram(recipient) = &mut socket.kind
        {
            let received = Received {
                bytes: bytes.clone(),
                from: as_seen_from(socket.local, packet.from),
                to: packet.to.ip(),
                traffic_class: *traffic_class,
                date: self.hosts[socket.host].date(self.now),
            };
            let had_room = recipient.receive_buffer.push(received, socket.options.recv_buffer);
            let event = if had_room {
                PacketEvent::Arrived
            } else {
                PacketEvent::Lost("the socket's buffer is full")
            };
            self.trace.note_packet(self.now, packet, event);
            self.notify_watches(id);
        } else {
            debug_assert!(false, "only a datagram is queued, and only on a datagram socket");
        }
    }

    /// Handles ICMP's "port unreachable". Only a socket that is connected to that port gets an
    /// error.
    pub(super) fn deliver_port_unreachable(&mut self, host: HostId, packet: &Packet) {
        if let Some(id) = self.unicast_recipient(host, packet)
            && let Some(socket) = self.sockets.get_mut(&id)
            && let SocketKind::Datagram(sender) = &socket.kind
            && sender.peer.is_some()
        {
            socket.error = Some(ErrorKind::ConnectionRefused);
            self.notify_watches(id);
        }
    }
}
