//! The state of one datagram socket. Time is an argument.

mod receive_buffer;
mod route;
mod send_buffer;
mod socket;

pub(super) use receive_buffer::Received;
pub(super) use route::{Endpoints, Sender};
pub(super) use socket::DatagramSocket;

/// What a datagram takes of a socket's buffer beyond its bytes. It is about what Linux charges.
pub(super) const DATAGRAM_OVERHEAD: usize = 768;
