//! A server's figures.

use crate::net::Closes;
use crate::util::Counter;

/// A snapshot of a [`TcpServer`](crate::net::TcpServer), over all its loops. Counts run from when it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TcpStats {
    /// Connections that the server has now, including those still closing.
    pub connections: usize,
    /// Connections accepted.
    pub accepted: u64,
    /// Connections closed at once, because the server was at its
    /// [limit](crate::net::TcpServerBuilder::max_connections).
    pub refused: u64,
    /// Bytes read from the sockets, before any filter has decoded them.
    pub bytes_received: u64,
    /// Bytes written to the sockets, after any filter has encoded them.
    pub bytes_sent: u64,
    /// The sum of its connections' [`queued_bytes`](crate::net::Connection::queued_bytes) now.
    pub queued_bytes: usize,
    /// Why its connections have closed.
    pub closes: Closes,
}

/// A server's figures on one loop, which alone writes them. They have a cache line to themselves.
#[derive(Default)]
#[repr(align(64))]
pub(in crate::net::tcp) struct Traffic {
    pub(in crate::net::tcp) received: Counter,
    pub(in crate::net::tcp) sent: Counter,
    pub(in crate::net::tcp) queued: Counter,
}
