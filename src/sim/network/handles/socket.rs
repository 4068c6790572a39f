//! A simulated socket, as its program holds it. No call blocks.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::sync::MutexGuard;

use super::network::Network;
use crate::platform::BindKind;
use crate::platform::simulated::{self, SocketId, SocketOption};
use crate::sim::network::hosts::HostId;
use crate::sim::network::kernel::{Kernel, SocketKind, StreamParts};
use crate::sim::network::options::Options;
use crate::sim::network::udp::{DATAGRAM_OVERHEAD, DatagramSocket, Received};
use crate::sim::network::wire::as_seen_from;
#[cfg(feature = "task")]
use crate::sys::datagram::errors::NO_DESTINATION;
use crate::sys::datagram::{
    Arrival, Inbox, MAX_REPORTS, MESSAGE_BUFFER_SIZE, Membership, Message, Metadata, Report,
    SteeringTable,
};

/// The counterpart of a descriptor. Dropping it closes the socket.
pub(super) struct Socket {
    network: Network,
    id: SocketId,
}

impl Socket {
    pub(super) fn bind(
        network: &Network,
        host: HostId,
        local: SocketAddr,
        kind: BindKind,
    ) -> io::Result<Socket> {
        let reuses_address = kind == BindKind::SharedDatagram;
        let kind = match kind {
            BindKind::Listener => SocketKind::Listener { accept_queue: VecDeque::new() },
            BindKind::Datagram | BindKind::SharedDatagram => {
                SocketKind::Datagram(DatagramSocket::default())
            }
        };
        let id =
            network.kernel().bind(host, local, kind, |it| it.reuses_address = reuses_address)?;
        Ok(Socket { network: network.clone(), id })
    }

    pub(super) fn for_connecting(
        network: &Network,
        host: HostId,
        to: SocketAddr,
    ) -> io::Result<Socket> {
        let id = network.kernel().add_connecting_stream(host, to)?;
        Ok(Socket { network: network.clone(), id })
    }

    /// Locks the kernel. A call from a real thread goes ahead, but makes the run fail.
    fn kernel(&self) -> MutexGuard<'_, Kernel> {
        self.network.check_thread(|| "used a simulated socket".to_owned());
        self.network.kernel()
    }

    fn with_options<R>(&self, f: impl FnOnce(&mut Options) -> R) -> io::Result<R> {
        let mut kernel = self.kernel();
        let result = f(&mut kernel.socket(self.id)?.options);
        kernel.update_stream(self.id);
        Ok(result)
    }

    fn change_stream<R>(
        &self,
        change: impl FnOnce(StreamParts<'_>) -> io::Result<R>,
    ) -> io::Result<R> {
        let mut kernel = self.kernel();
        let result = change(kernel.stream_parts(self.id)?)?;
        kernel.update_stream(self.id);
        Ok(result)
    }

    fn send_message(&self, message: &Message, bytes: &[u8]) -> io::Result<()> {
        let mut kernel = self.kernel();
        let endpoints = kernel.datagram_sender(self.id)?.route(message.from, message.to)?;
        let leaves_at = kernel.send_datagram(self.id, endpoints, message.traffic_class, bytes)?;
        if let Some(number) = message.stamp_number {
            kernel.schedule_send_stamp(self.id, number, leaves_at);
        }
        Ok(())
    }

    /// Takes the next datagram. A pending error comes first.
    fn take_datagram(&self) -> io::Result<Received> {
        let mut kernel = self.kernel();
        kernel.socket(self.id)?.report_error()?;
        let datagram = kernel.datagram_socket(self.id)?.receive_buffer.pop();
        Ok(datagram.ok_or(ErrorKind::WouldBlock)?)
    }

    /// Takes the next datagram into `buffer`, and describes it as the system would.
    fn receive_one(&self, buffer: &mut [u8]) -> io::Result<Arrival> {
        let datagram = self.take_datagram()?;
        let (len, from) = datagram.copy_to(buffer);
        debug_assert_eq!(len, datagram.bytes.len(), "an inbox has room for any datagram");
        let is_multicast = datagram.to.is_multicast();
        let metadata = Metadata {
            local: (!is_multicast).then_some(datagram.to),
            interface: None,
            is_for_many: is_multicast,
            traffic_class: datagram.traffic_class,
            stamp: Some(datagram.date),
            segment_size: None,
        };
        Ok(Arrival { len, from: Some(from), metadata, truncated: false, control_truncated: false })
    }
}

impl simulated::Socket for Socket {
    fn id(&self) -> SocketId {
        self.id
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.kernel().socket(self.id)?.local)
    }

    fn peer_addr(&self) -> io::Result<SocketAddr> {
        let mut kernel = self.kernel();
        let socket = kernel.socket(self.id)?;
        match socket.as_stream() {
            Some(stream) if stream.is_connected() => {
                Ok(as_seen_from(socket.local, stream.peer_addr))
            }
            _ => Err(ErrorKind::NotConnected.into()),
        }
    }

    fn take_error(&self) -> io::Result<Option<io::Error>> {
        Ok(self.kernel().socket(self.id)?.report_error().err())
    }

    fn set_option(&self, option: SocketOption) -> io::Result<()> {
        self.with_options(|options| options.set(option))
    }

    fn recv_buffer_size(&self) -> io::Result<usize> {
        self.with_options(|options| options.recv_buffer)
    }

    // Streams and listeners.

    fn has_keepalive(&self) -> io::Result<bool> {
        self.with_options(|options| options.keepalive.is_some())
    }

    fn start_connecting(&self) -> io::Result<()> {
        self.kernel().start_connecting(self.id)
    }

    fn accept(&self) -> io::Result<(Box<dyn simulated::Socket>, SocketAddr)> {
        let (id, peer) = self.kernel().accept(self.id)?;
        Ok((Box::new(Socket { network: self.network.clone(), id }), peer))
    }

    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.change_stream(|parts| parts.stream.read(buffer, parts.error))
    }

    fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut kernel = self.kernel();
        let parts = kernel.stream_parts(self.id)?;
        parts.stream.peek(buffer, parts.error)
    }

    fn write(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.change_stream(|parts| parts.stream.write(buffers, parts.options, parts.error))
    }

    fn end_writing(&self) -> io::Result<()> {
        self.change_stream(|parts| parts.stream.end_writing())
    }

    fn unacknowledged(&self) -> io::Result<usize> {
        Ok(self.kernel().stream(self.id)?.unacknowledged())
    }

    // Datagram sockets.

    fn share_port(&self) -> io::Result<Box<dyn simulated::Socket>> {
        let id = self.kernel().share_port(self.id)?;
        Ok(Box::new(Socket { network: self.network.clone(), id }))
    }

    fn steer(&self, table: &SteeringTable) -> io::Result<()> {
        self.kernel().steer(self.id, table)
    }

    fn traffic_class(&self) -> io::Result<u8> {
        Ok(self.kernel().datagram_socket(self.id)?.traffic_class)
    }

    fn set_traffic_class(&self, class: u8) -> io::Result<()> {
        self.kernel().datagram_socket(self.id)?.traffic_class = class;
        Ok(())
    }

    fn forbid_fragmenting(&self) -> io::Result<()> {
        self.kernel().datagram_socket(self.id)?.forbids_fragments = true;
        Ok(())
    }

    fn change_group(
        &self,
        change: Membership,
        group: IpAddr,
        source: Option<IpAddr>,
    ) -> io::Result<()> {
        self.kernel().datagram_socket(self.id)?.change_group(change, group, source)
    }

    fn send_messages(&self, messages: &[Message], payloads: &[IoSlice<'_>]) -> io::Result<usize> {
        for (sent, (message, bytes)) in messages.iter().zip(payloads).enumerate() {
            match self.send_message(message, bytes) {
                Ok(()) => {}
                Err(error) if sent == 0 => return Err(error),
                Err(_) => return Ok(sent),
            }
        }
        Ok(messages.len())
    }

    fn fill_inbox(&self, inbox: &mut Inbox, most: usize) -> io::Result<()> {
        inbox.fill_with(most, |buffers, _controls, arrivals| {
            for buffer in buffers.chunks_exact_mut(MESSAGE_BUFFER_SIZE) {
                arrivals.push(self.receive_one(buffer)?);
            }
            Ok(())
        })
    }

    fn take_reports(&self) -> io::Result<Vec<Report>> {
        Ok(self.kernel().datagram_socket(self.id)?.receive_buffer.take_send_stamps(MAX_REPORTS))
    }

    fn message_overhead(&self) -> usize {
        DATAGRAM_OVERHEAD
    }

    fn drops(&self) -> io::Result<u64> {
        Ok(self.kernel().datagram_socket(self.id)?.receive_buffer.drops())
    }

    fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let mut kernel = self.kernel();
        kernel.socket(self.id)?.report_error()?;
        let datagram = kernel.datagram_socket(self.id)?.receive_buffer.first();
        Ok(datagram.ok_or(ErrorKind::WouldBlock)?.copy_to(buffer))
    }

    #[cfg(feature = "task")]
    fn receive_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        Ok(self.take_datagram()?.copy_to(buffer))
    }

    #[cfg(feature = "task")]
    fn send_to(&self, bytes: &[u8], to: Option<SocketAddr>) -> io::Result<usize> {
        let mut kernel = self.kernel();
        let connected_peer = kernel.datagram_socket(self.id)?.peer;
        let sender = kernel.datagram_sender(self.id)?;
        let endpoints = match (to, connected_peer) {
            (Some(to), _) => sender.route(None, to)?,
            (None, Some(peer)) => sender.route_for_connecting(peer)?,
            (None, None) => return Err(io::Error::from_raw_os_error(NO_DESTINATION)),
        };
        kernel.send_datagram(self.id, endpoints, None, bytes)?;
        Ok(bytes.len())
    }

    #[cfg(feature = "task")]
    fn connect_datagrams(&self, to: SocketAddr) -> io::Result<()> {
        self.kernel().connect_datagrams(self.id, to)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.kernel().close(self.id);
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}
