//! A socket that is set up, and not yet on a loop.

use std::net::SocketAddr;
use std::sync::Arc;

use super::shared_port::SharedPort;
use crate::platform::Socket;
use crate::sys::datagram::Capabilities;

/// A bound socket with its options set. Unlike a `UdpSocket` it is `Send`, so a server can set up every
/// loop's socket on the caller's thread, and report any error there.
pub(in crate::net::udp) struct PreparedSocket {
    pub(in crate::net::udp) socket: Arc<Socket>,
    pub(in crate::net::udp) address: SocketAddr,
    pub(in crate::net::udp) shared_port: SharedPort,
    pub(super) capabilities: Capabilities,
    pub(super) send_limit: usize,
    pub(super) max_datagram_size: usize,
    /// Whether the system stamps each datagram with the time that it arrived.
    pub(super) stamps_arrivals: bool,
}
