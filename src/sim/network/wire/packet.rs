//! What travels between hosts.

use std::net::SocketAddr;

use crate::platform::simulated::SocketId;
use crate::sim::network::hosts::HostId;

const UDP_HEADER: usize = 8;
pub(in crate::sim) const TCP_HEADER: usize = 20;

/// The size of the IP header of a packet for `to`.
pub(in crate::sim) fn ip_header(to: SocketAddr) -> usize {
    if to.is_ipv4() { 20 } else { 40 }
}

/// An IP packet. Its addresses are never IPv4 addresses mapped into IPv6.
#[derive(Clone)]
pub(in crate::sim) struct Packet {
    pub(in crate::sim) from_host: HostId,
    pub(in crate::sim) from_socket: SocketId,
    /// `None` for a datagram or a SYN, which goes to whichever socket has the port.
    pub(in crate::sim) to_socket: Option<SocketId>,
    pub(in crate::sim) from: SocketAddr,
    pub(in crate::sim) to: SocketAddr,
    pub(in crate::sim) body: Body,
    /// How many times this packet has been sent and lost. Each loss doubles the wait for the next
    /// try.
    pub(in crate::sim) losses: u32,
}

#[derive(Clone)]
pub(in crate::sim) enum Body {
    Datagram {
        bytes: Vec<u8>,
        traffic_class: u8,
    },
    /// ICMP's answer to a datagram for a port that no socket has.
    PortUnreachable,
    Segment(Segment),
}

/// A TCP segment.
///
/// Offsets count from the start of the stream, and the end of the stream counts as one more byte.
/// `window_end` is the offset up to which the segment's sender has room to receive.
#[derive(Clone)]
pub(in crate::sim) enum Segment {
    Syn {
        window_end: u64,
    },
    SynAck {
        window_end: u64,
    },
    /// With no bytes, this is a FIN: the end of the stream.
    Data {
        offset: u64,
        bytes: Vec<u8>,
        ack: Ack,
    },
    Ack(Ack),
    /// Asks for an `Ack`.
    Probe(Ack),
    Reset,
}

/// What a stream has received. As in TCP, every segment after the SYNs says this, except a reset.
#[derive(Clone, Copy)]
pub(in crate::sim) struct Ack {
    /// Everything before this offset has arrived.
    pub(in crate::sim) received: u64,
    pub(in crate::sim) window_end: u64,
}

impl Packet {
    /// The packet's size, headers included.
    pub(in crate::sim) fn size(&self) -> usize {
        let payload = match &self.body {
            Body::Datagram { bytes, .. } => UDP_HEADER + bytes.len(),
            Body::Segment(Segment::Data { bytes, .. }) => TCP_HEADER + bytes.len(),
            _ => TCP_HEADER,
        };
        ip_header(self.to) + payload
    }

    /// A packet that `host` sends back to the sender of this one.
    pub(in crate::sim) fn reply(&self, host: HostId, body: Body) -> Packet {
        Packet {
            from_host: host,
            // If no socket took this packet, the reply is a refusal. It names its own recipient,
            // which is no stream's peer.
            from_socket: self.to_socket.unwrap_or(self.from_socket),
            to_socket: Some(self.from_socket),
            from: self.to,
            to: self.from,
            body,
            losses: 0,
        }
    }
}
