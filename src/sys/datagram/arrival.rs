//! A message that a backend has received.

use std::net::SocketAddr;

use super::metadata::Metadata;

/// The size of the buffer for one message. It has room for any datagram.
pub(crate) const MESSAGE_BUFFER_SIZE: usize = 1 << 16;

/// The most messages in a batch. With GRO, each can hold up to 64 datagrams.
pub(super) const MAX_ARRIVALS: usize = 16;

/// One message of a batch. Its bytes are in the batch's buffer with the same index.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) len: usize,
    /// `None` if the sender has no IP address.
    pub(crate) from: Option<SocketAddr>,
    pub(crate) metadata: Metadata,
    /// The end of the message did not fit in its buffer.
    pub(crate) truncated: bool,
    /// Some control messages did not fit, so `metadata` may be incomplete.
    pub(crate) control_truncated: bool,
}
