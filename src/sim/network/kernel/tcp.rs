//! Joins listeners and streams to the wire: handshakes, acknowledgements and resets.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::Kernel;
use super::socket_state::{SocketKind, SocketState, StreamParts};
use crate::platform::simulated::SocketId;
use crate::sim::network::hosts::{HostId, Protocol};
use crate::sim::network::tcp::{Phase, Stream, Verdict};
use crate::sim::network::trace::PacketEvent;
use crate::sim::network::wire::{Body, Packet, Segment, as_seen_from, unmapped};

/// The program's calls.
impl Kernel {
    /// Makes a stream for `to`. It sends nothing until `start_connecting`, so that it can be given
    /// options.
    pub(in crate::sim) fn add_connecting_stream(
        &mut self,
        host: HostId,
        to: SocketAddr,
    ) -> io::Result<SocketId> {
        let mut peer = unmapped(to);
        if peer.ip().is_multicast() {
            return Err(ErrorKind::NetworkUnreachable.into());
        }
        if peer.ip().is_unspecified() {
            // As on Linux, connecting to the wildcard reaches this host.
            match peer {
                SocketAddr::V4(_) => peer.set_ip(Ipv4Addr::LOCALHOST.into()),
                SocketAddr::V6(_) => peer.set_ip(Ipv6Addr::LOCALHOST.into()),
            }
        }
        let source = self.hosts[host].source_for(peer.ip())?;
        let local = as_seen_from(to, SocketAddr::new(source, 0));
        let stream = Stream::new(Phase::Connecting, peer, self.now);
        let kind = SocketKind::Stream(Box::new(stream));
        self.bind(host, local, kind, |binding| binding.is_ipv6_only = false)
    }

    pub(in crate::sim) fn start_connecting(&mut self, id: SocketId) -> io::Result<()> {
        self.stream(id)?;
        self.send_request(id);
        Ok(())
    }

    /// Takes a listener's next connection. Returns its socket, and its peer's address.
    pub(in crate::sim) fn accept(
        &mut self,
        listener: SocketId,
    ) -> io::Result<(SocketId, SocketAddr)> {
        let SocketKind::Listener { accept_queue } = &mut self.socket(listener)?.kind else {
            return Err(ErrorKind::InvalidInput.into());
        };
        let id = accept_queue.pop_front().ok_or(ErrorKind::WouldBlock)?;
        let local = self.socket(id)?.local;
        Ok((id, as_seen_from(local, self.stream(id)?.peer_addr)))
    }

    pub(super) fn close_stream(&mut self, id: SocketId) {
        let now = self.now;
        let Ok(StreamParts { stream, options, .. }) = self.stream_parts(id) else { return };
        let verdict = stream.close(now);
        if verdict == Verdict::Reset || options.resets_when_closed {
            self.abort_stream(id, None);
        }
        self.update_stream(id);
    }
}

/// Segments in.
impl Kernel {
    /// Handles a segment that has reached `host`.
    pub(super) fn deliver_segment(&mut self, host: HostId, packet: Packet) {
        let Some(id) = packet.to_socket else {
            self.deliver_syn(host, packet);
            return;
        };
        self.trace.note_packet(self.now, &packet, PacketEvent::Arrived);
        let now = self.now;
        let is_from_peer =
            |stream: &&mut Stream| stream.peer_socket.is_none_or(|peer| peer == packet.from_socket);
        let Some(stream) = self.stream(id).ok().filter(is_from_peer) else {
            self.answer_stray_segment(host, id, &packet);
            return;
        };
        let reset = packet.reply(host, Body::Segment(Segment::Reset));
        let Body::Segment(segment) = packet.body else {
            debug_assert!(false, "only segments are delivered to streams");
            return;
        };
        if matches!(segment, Segment::Reset) {
            self.reset_stream(id);
            return;
        }

        let phase_before = stream.phase();
        stream.peer_socket = Some(packet.from_socket);
        let verdict = stream.receive(segment, now);
        if verdict == Verdict::Reset {
            self.send(reset);
            self.break_stream(id, None);
            return;
        }
        if let Phase::Accepting { listener } = phase_before
            && stream.phase() == Phase::Open
        {
            self.handshakes.remove(&packet.from_socket);
            self.queue_for_accept(listener, id);
        }
        self.update_stream(id);
    }

    /// Handles a segment for a stream that has finished, or whose host has restarted, or that has
    /// another peer because its SYN was answered twice.
    fn answer_stray_segment(&mut self, host: HostId, id: SocketId, packet: &Packet) {
        let answer = match (&packet.body, self.time_wait.last_ack(id, self.now)) {
            (Body::Segment(Segment::Reset), _) | (Body::Segment(Segment::Ack(_)), Some(_)) => {
                return;
            }
            (_, Some(ack)) => Segment::Ack(ack),
            (_, None) => Segment::Reset,
        };
        self.send(packet.reply(host, Body::Segment(answer)));
    }

    /// Answers a SYN with a new stream, if a listener has room for one.
    fn deliver_syn(&mut self, host: HostId, packet: Packet) {
        if let Some(&id) = self.handshakes.get(&packet.from_socket) {
            // This SYN is a repeat, so the SYN-ACK may have been lost.
            self.trace.note_packet(self.now, &packet, PacketEvent::Arrived);
            self.send_request(id);
            return;
        }
        let Some((listener, queue_len)) = self.find_listener(host, packet.to) else {
            let event = PacketEvent::Lost("nothing listens on that port");
            self.trace.note_packet(self.now, &packet, event);
            self.send(packet.reply(host, Body::Segment(Segment::Reset)));
            return;
        };
        if queue_len >= self.sockets[&listener].options.accept_queue_limit {
            self.lose(packet, "the listener's backlog is full");
            return;
        }
        self.trace.note_packet(self.now, &packet, PacketEvent::Arrived);

        let options = self.sockets[&listener].options;
        let local = as_seen_from(self.sockets[&listener].local, packet.to);
        let mut stream = Stream::new(Phase::Accepting { listener }, packet.from, self.now);
        if let Body::Segment(syn) = packet.body {
            let verdict = stream.receive(syn, self.now);
            debug_assert!(verdict == Verdict::Continue, "a new stream takes its SYN");
        }
        stream.peer_socket = Some(packet.from_socket);

        let kind = SocketKind::Stream(Box::new(stream));
        let id = self.add_socket(SocketState::new(host, local, options, kind));
        self.handshakes.insert(packet.from_socket, id);
        self.send_request(id);
    }

    /// The listener for `address`, and the length of its accept queue.
    fn find_listener(&self, host: HostId, address: SocketAddr) -> Option<(SocketId, usize)> {
        for binding in self.hosts[host].ports.bindings_at(Protocol::Tcp, address) {
            let id = binding.socket;
            if let SocketKind::Listener { accept_queue } = &self.sockets[&id].kind {
                return Some((id, accept_queue.len()));
            }
        }
        None
    }

    /// Gives a listener a stream whose handshake has ended. If the listener has closed meanwhile,
    /// the stream is reset.
    fn queue_for_accept(&mut self, listener: SocketId, id: SocketId) {
        if let Some(socket) = self.sockets.get_mut(&listener)
            && let SocketKind::Listener { accept_queue } = &mut socket.kind
        {
            accept_queue.push_back(id);
            self.notify_watches(listener);
        } else {
            self.reset_unaccepted(id);
        }
    }
}

/// Segments out.
impl Kernel {
    /// Call this after any change to a stream. It sends what the stream can send, updates its timer
    /// and its watches, and removes an orphan that has finished. It does nothing to other sockets.
    pub(in crate::sim) fn update_stream(&mut self, id: SocketId) {
        // Data goes first, since it takes the acknowledgement along.
        self.send_data(id);
        let Ok(StreamParts { stream, options, .. }) = self.stream_parts(id) else { return };
        let is_over = stream.is_orphan() && stream.is_finished();
        if let Some(ack) = stream.take_ack(options) {
            self.send_segment(id, ack);
        }
        if is_over {
            self.remove_finished_stream(id);
            return;
        }
        self.update_stream_timer(id);
        self.notify_watches(id);
    }

    fn remove_finished_stream(&mut self, id: SocketId) {
        if let Some(SocketState { host, options, kind: SocketKind::Stream(mut stream), .. }) =
            self.remove_socket(id)
            && stream.phase() != Phase::Broken
        {
            self.time_wait.add(id, host, stream.make_ack(&options), self.now);
        }
    }

    /// Sends a stream's SYN, SYN-ACK or probe.
    pub(super) fn send_request(&mut self, id: SocketId) {
        let Ok(StreamParts { stream, options, .. }) = self.stream_parts(id) else { return };
        let request = stream.make_request(options);
        self.send_segment(id, request);
        self.update_stream(id);
    }

    /// Sends a lost data segment again, with the stream's latest acknowledgement.
    pub(super) fn retransmit(&mut self, mut packet: Packet) {
        if let Ok(StreamParts { stream, options, .. }) = self.stream_parts(packet.from_socket)
            && stream.phase() != Phase::Broken
            && let Body::Segment(Segment::Data { ack, .. }) = &mut packet.body
        {
            *ack = stream.make_ack(options);
            self.send(packet);
        }
    }

    pub(super) fn send_segment(&mut self, id: SocketId, segment: Segment) {
        let socket = self.sockets.get(&id);
        let Some((socket, stream)) = socket.zip(socket.and_then(SocketState::as_stream)) else {
            debug_assert!(false, "only a stream that exists sends segments");
            return;
        };
        self.send(Packet {
            from_host: socket.host,
            from_socket: id,
            to_socket: stream.peer_socket,
            from: unmapped(socket.local),
            to: stream.peer_addr,
            body: Body::Segment(segment),
            losses: 0,
        });
    }
}

/// Resets. `error` is what the stream's own program is told.
impl Kernel {
    /// Resets and closes a stream whose listener has closed.
    pub(super) fn reset_unaccepted(&mut self, id: SocketId) {
        self.abort_stream(id, None);
        self.close_stream(id);
    }

    /// Does what the arrival of a reset does.
    pub(super) fn reset_stream(&mut self, id: SocketId) {
        let Ok(stream) = self.stream(id) else { return };
        let error = stream.error_for_reset();
        self.break_stream(id, error);
    }

    /// Breaks a stream, and sends its peer a reset.
    pub(super) fn abort_stream(&mut self, id: SocketId, error: Option<ErrorKind>) {
        let Ok(stream) = self.stream(id) else { return };
        if stream.peer_socket.is_some() && !stream.is_finished() {
            self.send_segment(id, Segment::Reset);
        }
        self.break_stream(id, error);
    }

    /// Breaks a stream, and sends its peer nothing.
    pub(super) fn break_stream(&mut self, id: SocketId, error: Option<ErrorKind>) {
        let Ok(parts) = self.stream_parts(id) else { return };
        parts.stream.break_off();
        if error.is_some() {
            *parts.error = error;
        }
        if let Some(peer) = parts.stream.peer_socket {
            // The peer's keep-alive probes will no longer be answered.
            self.update_stream_timer(peer);
        }
        self.update_stream(id);
    }
}
