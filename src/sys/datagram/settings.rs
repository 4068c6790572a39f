//! The values that a datagram socket's options take and give.

use std::io;

use socket2::Socket;

/// Whether the system takes a message of several datagrams, and cuts it up: GSO.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Segmenting {
    #[cfg_attr(any(not(target_os = "linux"), punctual_portable), allow(dead_code))]
    Available,
    Unavailable,
}

/// What a socket that has been set up can do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    pub(crate) segmenting: Segmenting,
    /// An IPv6 socket must be given its IPv4 peers as mapped addresses. Only Linux takes either
    /// form.
    pub(crate) is_ipv6: bool,
    /// The socket's own traffic class: first to IPv4 peers, then to IPv6 peers. `None` where a
    /// datagram cannot be marked.
    pub(crate) traffic_class: [Option<u8>; 2],
}

/// A change to a socket's membership of a multicast group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Membership {
    Join,
    Leave,
}

/// One of a socket's two buffers in the system.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Buffer {
    Send,
    Receive,
}

impl Buffer {
    pub(crate) fn size(self, socket: &Socket) -> io::Result<usize> {
        match self {
            Buffer::Send => socket.send_buffer_size(),
            Buffer::Receive => socket.recv_buffer_size(),
        }
    }

    pub(crate) fn set_size(self, socket: &Socket, size: usize) -> io::Result<()> {
        match self {
            Buffer::Send => socket.set_send_buffer_size(size),
            Buffer::Receive => socket.set_recv_buffer_size(size),
        }
    }
}

/// Most options exist once for each version of IP.
#[derive(Clone, Copy)]
pub(super) enum IpVersion {
    V4,
    V6,
}
