//! TCP, Unix sockets and UDP, driven by callbacks.
//!
//! | to | use |
//! | --- | --- |
//! | accept connections | [`TcpServer`], with a [`Session`] for each connection |
//! | make a connection, and remake it when it fails | [`TcpClient`], with a `Session` too |
//! | be given whole lines or messages | [`Framing`] |
//! | encrypt or compress a connection | [`Filter`] |
//! | send on a connection from another thread | [`Sender`] |
//! | send and receive datagrams | [`UdpSocket`] |
//! | keep state for each UDP peer | [`UdpServer`], with a [`UdpSession`] for each peer |
//! | talk to one UDP server | [`UdpClient`], with a `UdpSession` too |
//! | replace a running server, and keep its clients | `Handover`, on Unix with the `handover` feature |
//! | look up a name without blocking | [`resolve`](fn@resolve) |
//!
//! ```
//! use punctual::net::{Connection, Session, TcpServer};
//!
//! struct Echo;
//!
//! impl Session for Echo {
//!     fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
//!         conn.send(data);
//!         data.len()
//!     }
//! }
//!
//! let pool = punctual::Pool::new(2)?;
//! let server = TcpServer::bind("127.0.0.1:0")?.serve(&pool, || Echo)?;
//! println!("listening on {}", server.local_addr());
//! # Ok::<(), std::io::Error>(())
//! ```

mod address;
mod best_error;
mod close_reason;
pub(crate) mod dial;
#[cfg(all(feature = "handover", unix))]
mod handover;
pub(crate) mod linger;
pub(crate) mod open;
mod resolve;
mod sessions;
pub(crate) mod stream_options;
pub(crate) mod target;
mod tcp;
#[cfg(all(feature = "handover", unix))]
mod transit;
pub(crate) mod udp;

use std::io;

pub(crate) use crate::util::explain;

pub use crate::sys::BorrowedSocket;
pub use crate::util::Rate;
pub use address::Address;
/// A shared, immutable buffer, from the `bytes` crate.
#[doc(no_inline)]
pub use bytes::Bytes;
pub use close_reason::{CloseReason, Closes};
#[cfg(all(feature = "handover", unix))]
pub use handover::{Handover, HandoverBuilder};
pub use resolve::resolve;
pub use sessions::{LocalSessionFactory, SessionFactory};
pub use target::ToAddresses;
#[cfg(feature = "broadcast")]
pub(crate) use tcp::Attachment;
#[cfg(all(feature = "broadcast", feature = "handover", unix))]
pub(crate) use tcp::CatchUp;
pub use tcp::{
    AfterTimeout, Connection, ConnectionId, ConnectionTimer, ConnectionTimerBuilder, Decoded,
    Filter, Framing, KeepOpen, Prefix, SendError, Sender, Session, TcpClient, TcpClientBuilder,
    TcpServer, TcpServerBuilder, TcpStats, TimeoutKind, drop_in_steps,
};
pub use udp::{
    Datagram, Ecn, Peer, PeerId, PeerSender, PeerTimer, PeerTimerBuilder, Route, Sent, SessionKey,
    TooLarge, UdpClient, UdpClientBuilder, UdpServer, UdpServerBuilder, UdpSession, UdpSocket,
    UdpSocketBuilder, UdpStats,
};

/// Whether a call that failed with this error should simply be made again later.
fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}
