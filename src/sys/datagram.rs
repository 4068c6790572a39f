//! Datagram sockets, where systems differ.
//!
//! A backend supplies:
//!
//! - `prepare(socket)`: sets a bound socket up, and says whether it takes [`Message`]s of several
//!   datagrams.
//! - `Inbox::new()`, and `receive(socket, each)`, which takes one batch without blocking.
//! - `send(socket, messages, payloads)`: returns how many of the messages went, or if none did,
//!   the error of the first.
//! - `refuses_segments(error)`: whether that error may be the fault of segmenting.
//! - `drops(socket)`: how many datagrams the system had no room for, if it says.
//! - `share_port(socket)`: another socket on the same port, between which the system divides the
//!   peers; or `None` if it cannot.

use std::net::{IpAddr, SocketAddr};

pub(crate) use super::linux::datagram::{
    Inbox, drops, prepare, refuses_segments, send, share_port,
};

/// The most messages, and datagrams, in one call of `send`. No timer can run during it.
pub(crate) const MAX_MESSAGES: usize = 64;
pub(crate) const MAX_DATAGRAMS: usize = 256;
/// What one segmented message may hold.
pub(crate) const MAX_SEGMENTS: usize = 64;
pub(crate) const MAX_SEGMENTED_BYTES: usize = 65_507;
/// Room for any datagram.
pub(super) const BUFFER: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Segmenting {
    Available,
    Unavailable,
}

/// One or more datagrams for one peer. All but the last are the same size, and it is no larger.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    pub(crate) to: SocketAddr,
    pub(crate) from: Option<IpAddr>,
    /// How many of the payloads are this message's.
    pub(crate) datagrams: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Received<'a> {
    pub(crate) data: &'a [u8],
    pub(crate) from: SocketAddr,
    /// The address to reply from, if the socket is bound to the wildcard.
    pub(crate) local: Option<IpAddr>,
    pub(crate) truncated: bool,
}
