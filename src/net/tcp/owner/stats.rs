//! A server's figures.

use crate::net::Closes;
use crate::util::Counter;

/// A snapshot of a [`TcpServer`](crate::net::TcpServer), over all its loops. Counts run from when it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TcpStats {
    /// Connections that the server has now, including those still closing, and those that wait for a
    /// PROXY header.
    pub connections: usize,
    /// Connections accepted, and not refused. A proxy's counts once its header has been read.
    pub accepted: u64,
    /// Connections closed at once, because the server was at its
    /// [limit](crate::net::TcpServerBuilder::max_connections), the peer was at
    /// [its own](crate::net::TcpServerBuilder::max_connections_per_address), or the peer was not
    /// [admitted](crate::net::TcpServerBuilder::admit).
    pub refused: u64,
    /// Those of the `refused` whose address was at its
    /// [limit](crate::net::TcpServerBuilder::max_connections_per_address).
    pub refused_at_address_limit: u64,
    /// Connections from a [listed proxy](crate::net::TcpServerBuilder::proxy_protocol) that sent no
    /// valid header: it sent something else, or closed first, or took too long.
    pub bad_proxy_headers: u64,
    /// Bytes read from the sockets, before any filter has decoded them. PROXY headers do not count.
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
