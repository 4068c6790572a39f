//! A UDP server, with a session for each peer, and a client, which is a server with one session.
//!
//! Each of the server's loops has a *shard*: a socket, and the sessions that live on that loop. The
//! shards share a *directory*, which has the *mailbox* of the session that owns each key. A mailbox takes
//! datagrams and requests from any thread, keeps their order, and follows its session from loop to loop.
//!
//! A datagram goes like this. A shard's socket receives it, and `receive` finds its key. If the session
//! is in this shard and has no earlier datagram in its mailbox, `dispatch` calls it with a `Peer`. If not,
//! the datagram is *forwarded* through the mailbox, or starts a session. A session whose datagrams are
//! forwarded asks for `steering`, after which its own loop's socket receives them.

// What all the loops share.
mod directory;
mod id;
mod key;
mod mailbox;
mod overflows;
mod parcel;
#[cfg(all(feature = "handover", unix))]
mod relay;
#[cfg(all(feature = "handover", unix))]
mod saved;
mod steering;

// What a session sees. None of this can call a session.
mod current_datagram;
mod endpoint;
mod key_set;
mod peer;
mod peer_state;
mod session;
mod session_timers;

// One loop's sessions, and the events that reach them.
mod dispatch;
mod idle;
mod keys;
mod lend;
mod moving;
mod other_shards;
mod receive;
mod sender;
mod shard;
mod shutdown;
mod sockets;
mod start;
mod steering_rounds;
mod stop;
mod timers;
mod too_large;
mod visits;

// The whole server.
mod builder;
mod client;
mod handle;
#[cfg(all(feature = "handover", unix))]
mod handover;

pub use builder::UdpServerBuilder;
#[cfg(all(feature = "handover", unix))]
pub(in crate::net) use builder::UdpSlot;
pub use client::{UdpClient, UdpClientBuilder};
pub use handle::UdpServer;
#[cfg(all(feature = "handover", unix))]
pub(in crate::net) use handover::{UdpArrival, UdpDeparture};
pub use id::PeerId;
pub use key::SessionKey;
pub use peer::Peer;
#[cfg(all(feature = "handover", unix))]
pub(in crate::net) use relay::Relayed;
pub use sender::PeerSender;
pub use session::UdpSession;
pub use session_timers::PeerTimer;
pub use timers::PeerTimerBuilder;
