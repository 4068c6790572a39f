//! A UDP server, with a session for each peer.
//!
//! Each of the server's loops has a *shard*: a socket, and the sessions that live on that loop. The
//! shards share a *directory*, which says which loop is each session's *home*.
//!
//! A datagram goes like this. A shard's socket receives it, and `dispatch` finds its key. If the session
//! is in this shard, it is called with a `Peer`. If not, the directory names the home: the datagram is
//! forwarded there, or starts a session here.

// What all the loops share.
mod directory;
mod id;
mod key;
mod overflows;

// What a session sees. None of this can call a session.
mod current_datagram;
mod endpoint;
mod peer;
mod peer_state;
mod session;

// One loop's sessions, and the events that reach them.
mod dispatch;
mod idle;
mod lend;
mod shard;
mod shutdown;
mod start;
mod too_large;

// The whole server.
mod builder;
mod handle;

pub use builder::UdpServerBuilder;
pub use handle::UdpServer;
pub use id::PeerId;
pub use key::SessionKey;
pub use peer::Peer;
pub use session::UdpSession;
