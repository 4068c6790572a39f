//! Making, finding and removing sockets.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use super::Kernel;
use super::socket_state::{SocketKind, SocketState, StreamParts};
use crate::platform::simulated::SocketId;
use crate::sim::network::hosts::{Binding, HostId};
use crate::sim::network::options::Options;
use crate::sim::network::tcp::Stream;
use crate::sim::network::udp::DatagramSocket;

impl Kernel {
    /// Makes a socket that is bound to `local`. Port zero stands for any free port. `adjust` can
    /// change the socket's claim on that port.
    pub(in crate::sim) fn bind(
        &mut self,
        host: HostId,
        mut local: SocketAddr,
        kind: SocketKind,
        adjust: impl FnOnce(&mut Binding),
    ) -> io::Result<SocketId> {
        let protocol = kind.protocol();
        self.hosts[host].check_can_bind(protocol, local)?;

        let mut binding = Binding::new(self.next_socket_id, local.ip());
        adjust(&mut binding);
        let ports = &mut self.hosts[host].ports;
        local.set_port(ports.bind(protocol, local.port(), binding, &mut self.random)?);

        let options = Options::default_for(protocol);
        let id = self.add_socket(SocketState::new(host, local, options, kind));
        debug_assert_eq!(id, binding.socket, "the port is bound to the new socket");
        Ok(id)
    }

    pub(super) fn add_socket(&mut self, socket: SocketState) -> SocketId {
        let id = self.next_socket_id;
        self.next_socket_id = SocketId(id.0 + 1);
        self.sockets.insert(id, socket);
        id
    }

    /// Does what closing a descriptor does. A stream lives on until its connection has ended.
    pub(in crate::sim) fn close(&mut self, id: SocketId) {
        if self.stream(id).is_ok() {
            self.close_stream(id);
        } else if let Some(socket) = self.remove_socket(id)
            && let SocketKind::Listener { accept_queue } = socket.kind
        {
            for stream in accept_queue {
                self.reset_unaccepted(stream);
            }
        }
    }

    /// Forgets a socket, with its port and its events. Nothing is sent.
    pub(super) fn remove_socket(&mut self, id: SocketId) -> Option<SocketState> {
        let socket = self.sockets.remove(&id)?;
        self.hosts[socket.host].ports.unbind(socket.kind.protocol(), socket.local.port(), id);
        if let Some(key) = socket.send_room_event {
            self.events.remove(key);
        }
        if let Some(key) = socket.timer_event {
            self.events.remove(key);
        }
        if let Some(peer) = socket.as_stream().and_then(|stream| stream.peer_socket) {
            if self.handshakes.get(&peer) == Some(&id) {
                self.handshakes.remove(&peer);
            }
            // The peer's keep-alive probes will no longer be answered.
            self.update_stream_timer(peer);
        }
        Some(socket)
    }

    /// Finds a socket. One that a program still holds is missing only after its host has crashed.
    pub(in crate::sim) fn socket(&mut self, id: SocketId) -> io::Result<&mut SocketState> {
        let crashed = || io::Error::new(ErrorKind::NetworkDown, "the socket's host has crashed");
        self.sockets.get_mut(&id).ok_or_else(crashed)
    }

    pub(in crate::sim) fn stream(&mut self, id: SocketId) -> io::Result<&mut Stream> {
        Ok(self.stream_parts(id)?.stream)
    }

    pub(in crate::sim) fn stream_parts(&mut self, id: SocketId) -> io::Result<StreamParts<'_>> {
        let SocketState { kind, options, error, .. } = self.socket(id)?;
        match kind {
            SocketKind::Stream(stream) => Ok(StreamParts { stream, options, error }),
            _ => Err(ErrorKind::NotConnected.into()),
        }
    }

    pub(in crate::sim) fn datagram_socket(
        &mut self,
        id: SocketId,
    ) -> io::Result<&mut DatagramSocket> {
        match &mut self.socket(id)?.kind {
            SocketKind::Datagram(socket) => Ok(socket),
            _ => Err(ErrorKind::InvalidInput.into()),
        }
    }

    /// How many sockets the programs hold. That leaves out streams that are closed or not yet
    /// accepted.
    pub(in crate::sim) fn open_sockets(&self) -> usize {
        let mut not_held = 0;
        for socket in self.sockets.values() {
            match &socket.kind {
                SocketKind::Listener { accept_queue } => not_held += accept_queue.len(),
                SocketKind::Stream(stream) if stream.is_orphan() || stream.is_accepting() => {
                    not_held += 1;
                }
                SocketKind::Stream(_) | SocketKind::Datagram(_) => {}
            }
        }
        self.sockets.len() - not_held
    }
}
