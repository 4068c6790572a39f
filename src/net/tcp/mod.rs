//! Stream connections: TCP, and Unix sockets.
//!
//! A byte goes from `transport` through `machine` to the session. The machine has the rules and any
//! filters, and owns no socket. The driver, in `connection`, joins it to a socket, a loop and a session,
//! and a [`Connection`] is the public view of that. `server` and `client` make connections.
//!
//! A session's methods are called only from the loop, never from inside another method of that
//! session: whatever would need that, such as closing or moving, is deferred.

// Each module imports only from the groups above its own.

mod filter;
mod framing;
mod freeing;
mod id;
mod transport;

mod limits;

mod machine;
mod options;
mod owner;

mod connection;

mod client;
mod server;

pub use client::{TcpClient, TcpClientBuilder};
#[cfg(feature = "broadcast")]
pub(crate) use connection::Attachment;
#[cfg(all(feature = "broadcast", feature = "handover", unix))]
pub(crate) use connection::CatchUp;
pub use connection::{
    Connection, ConnectionTimer, ConnectionTimerBuilder, KeepOpen, SendError, Sender, Session,
};
pub use filter::{Decoded, Filter};
pub use framing::{Framing, Prefix};
pub use freeing::drop_in_steps;
pub use id::ConnectionId;
pub use limits::{AfterTimeout, TimeoutKind};
pub use owner::TcpStats;
#[cfg(all(feature = "handover", unix))]
pub(super) use server::{EnrolledTcp, Outgoing, TcpDeparture, TcpSlot};
pub use server::{TcpServer, TcpServerBuilder};
