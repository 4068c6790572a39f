//! UDP: a socket on one loop, and a server with a session for each peer.
//!
//! The server is built on the socket, and has one on each of its loops.

pub(crate) mod congestion;
mod datagram;
pub(crate) mod default_options;
mod server;
mod socket;
mod stats;

pub use datagram::{Datagram, Ecn, Route, Sent, TooLarge};
pub use server::{
    Peer, PeerId, PeerSender, PeerTimer, PeerTimerBuilder, SessionKey, UdpClient, UdpClientBuilder,
    UdpServer, UdpServerBuilder, UdpSession,
};
#[cfg(all(feature = "handover", unix))]
pub(in crate::net) use server::{Relayed, UdpArrival, UdpDeparture, UdpSlot};
pub use socket::{UdpSocket, UdpSocketBuilder};
pub use stats::UdpStats;
