//! The messages of a handover, as `docs/upgrading.md` describes them.
//!
//! The next release must read these, so nothing here may change: not a field, a type or an order. A change
//! takes a new [`VERSION`], beside the code that reads this one. The file uses nothing else of the library's,
//! so that no change elsewhere can alter the format, and so that the fuzzer can include it.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAGIC: [u8; 8] = *b"punctual";
const VERSION: u32 = 1;

/// The most descriptors that go with one message.
pub(crate) const MAX_DESCRIPTORS: usize = 250;
/// The most bytes that a session may give as its state.
pub(crate) const MAX_STATE: usize = 1 << 20;
/// The most input and output that a connection may take along, and the most late output in a commit.
pub(crate) const MAX_BUFFERED: usize = 64 << 20;

/// The first bytes in each direction.
pub(crate) type Greeting = [u8; 12];

/// What goes in one direction.
pub(crate) trait Message: Serialize + DeserializeOwned {
    /// Who sends it, for an error's text.
    const SENDER: &str;
    /// The most bytes in one.
    const MAX_LEN: usize;

    /// How many descriptors go with it.
    fn descriptors(&self) -> usize;

    /// The other process's reason for giving up, if that is what this is.
    fn refusal(&self) -> Option<&str>;
}

/// A server's place among those that the old process has offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ServerIndex(pub(crate) u32);

/// The old process's name for a connection or a UDP session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Number(pub(crate) u64);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum FromOld {
    Refusal(String),
    /// With the server's sockets.
    Server {
        name: String,
        offer: Offer,
    },
    EndOfServers,
    /// The states of a few sessions that have not moved, for the new process to try.
    Samples {
        server: ServerIndex,
        states: Vec<Bytes>,
    },
    /// With each connection's socket, followed by its files.
    Connections {
        server: ServerIndex,
        connections: Vec<Connection>,
    },
    /// With a token, for the connections that were sent last.
    Commit {
        withdrawn: Vec<Number>,
        late_output: Vec<(Number, Bytes)>,
    },
    Sessions {
        server: ServerIndex,
        sessions: Vec<Session>,
    },
    Withdraw {
        server: ServerIndex,
        sessions: Vec<Number>,
    },
    /// Changes to the keys whose datagrams must be relayed to the old process.
    Keys {
        server: ServerIndex,
        changes: Vec<KeyChange>,
    },
    /// With a token, for all the UDP sessions and sockets, and then the socket that listens at the path.
    Finish,
    /// What one of the old process's loops has read and not delivered.
    Datagrams {
        server: ServerIndex,
        loop_index: u32,
        datagrams: Vec<Datagram>,
    },
    /// The old process has stopped reading the UDP sockets.
    Released,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum FromNew {
    Refusal(String),
    /// The new process is accepting for these servers, and wants their sessions.
    Ready {
        servers: Vec<ServerIndex>,
    },
    Restored {
        refused: Vec<Number>,
    },
    /// The new process has the token.
    Taken,
    Serving,
    Relay {
        server: ServerIndex,
        key: Key,
        datagram: Datagram,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Offer {
    Tcp {
        connections: u32,
        /// The path of a Unix socket's file, if the server is to remove that when it stops.
        file: Option<Bytes>,
        /// No process but the old one has the listener.
        is_exclusive: bool,
    },
    Udp {
        sockets: u8,
        /// The sockets are the whole of their port's group, in order, and no peer is steered.
        can_steer: bool,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Connection {
    pub(crate) number: Number,
    pub(crate) peer: Peer,
    pub(crate) state: Bytes,
    pub(crate) bytes_received: u64,
    pub(crate) bytes_sent: u64,
    /// It was being fed from a channel, and its output has all that had been published there.
    pub(crate) is_caught_up: bool,
    pub(crate) stream: Stream,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Peer {
    Ip(Address),
    Unix(Option<Bytes>),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stream {
    pub(crate) input: Bytes,
    pub(crate) reading: Reading,
    pub(crate) output: Bytes,
    /// These go after `output`.
    pub(crate) files: Vec<QueuedFile>,
    pub(crate) writing: Writing,
    pub(crate) is_backed_up: bool,
    pub(crate) closing: Closing,
    pub(crate) timeouts: Timeouts,
    // Each of these is `None` unless the session has set its own.
    pub(crate) framing: Option<Framing>,
    pub(crate) merge_delay: Option<Duration>,
    pub(crate) bits_per_second: Option<u64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueuedFile {
    pub(crate) start: u64,
    pub(crate) len: u64,
    /// The output that goes after the file.
    pub(crate) after: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Reading {
    Open,
    Paused,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Writing {
    Open,
    /// The stream ends after the output.
    Ending,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Closing {
    No,
    WhenDone,
    /// The session has closed the connection, and the output is being flushed.
    Closed,
    /// The same, after the peer had finished.
    PeerClosed,
}

/// Each time is `None` if the old process was not keeping it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timeouts {
    /// The session's own, in place of the server's.
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) since_traffic: Option<Duration>,
    pub(crate) since_input: Option<Duration>,
    /// Since the peer last took output, while more was waiting.
    pub(crate) since_progress: Option<Duration>,
    /// What the system's send queue held when it was last sampled.
    pub(crate) unacknowledged: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Framing {
    None,
    Lines { limit: u64 },
    Prefixed { prefix: Prefix, limit: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Prefix {
    U8,
    U16Be,
    U16Le,
    U32Be,
    U32Le,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Session {
    pub(crate) number: Number,
    pub(crate) loop_index: u32,
    pub(crate) state: Bytes,
    /// The key that the session started with. It is among `keys` unless another session has taken it.
    pub(crate) first_key: Key,
    pub(crate) keys: Vec<Key>,
    pub(crate) route: Route,
    pub(crate) since_heard: Duration,
    /// The two ECN bits of the datagram that was heard last.
    pub(crate) ecn: u8,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Key {
    Address(Address),
    Bytes(Bytes),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum KeyChange {
    Added(Key),
    Removed(Key),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Route {
    pub(crate) peer: Address,
    pub(crate) local: Option<IpAddr>,
    /// Zero for none.
    pub(crate) interface: u32,
    /// The two ECN bits to send with.
    pub(crate) mark: u8,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Datagram {
    pub(crate) route: Route,
    pub(crate) ecn: u8,
    pub(crate) age: Duration,
    pub(crate) data: Bytes,
}

/// A socket address. serde's own form of one leaves out IPv6's scope.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Address {
    ip: IpAddr,
    port: u16,
    flow: u32,
    scope: u32,
}

pub(crate) fn greeting() -> Greeting {
    let mut greeting = Greeting::default();
    let (magic, version) = greeting.split_at_mut(MAGIC.len());
    magic.copy_from_slice(&MAGIC);
    version.copy_from_slice(&VERSION.to_le_bytes());
    greeting
}

pub(crate) fn check_greeting(greeting: Greeting) -> io::Result<()> {
    let [magic @ .., a, b, c, d] = greeting;
    if magic != MAGIC {
        return Err(malformed("the other process does not speak the handover protocol"));
    }
    match u32::from_le_bytes([a, b, c, d]) {
        VERSION => Ok(()),
        version => {
            let message = format!(
                "the other process speaks version {version} of the handover protocol, and this one knows only {VERSION}"
            );
            Err(io::Error::new(ErrorKind::Unsupported, message))
        }
    }
}

/// Returns the message's frame: its length, and then itself.
pub(crate) fn encode<M: Message>(message: &M) -> io::Result<Vec<u8>> {
    const PREFIX: usize = size_of::<u32>();
    let mut frame = postcard::to_extend(message, vec![0; PREFIX]).map_err(io::Error::other)?;
    let len = u32::try_from(frame.len() - PREFIX).unwrap_or(u32::MAX).to_le_bytes();
    check_len::<M>(len)?;
    frame[..PREFIX].copy_from_slice(&len);
    Ok(frame)
}

/// Reads the start of a frame, which says how long its message is.
pub(crate) fn check_len<M: Message>(prefix: [u8; 4]) -> io::Result<usize> {
    let len = u32::from_le_bytes(prefix) as usize;
    if len > M::MAX_LEN {
        let limit = M::MAX_LEN;
        return Err(malformed(format!("a message of {len} bytes is over the limit of {limit}")));
    }
    Ok(len)
}

/// Reads a whole message, which came with this many descriptors.
pub(crate) fn decode<M: Message>(bytes: &[u8], descriptors: usize) -> io::Result<M> {
    let (message, rest) = postcard::take_from_bytes::<M>(bytes)
        .map_err(|error| malformed(format!("a message is malformed: {error}")))?;
    if !rest.is_empty() {
        return Err(malformed("a message has bytes after its end"));
    }
    let expected = message.descriptors();
    if descriptors != expected {
        return Err(malformed(format!("a message has {descriptors} descriptors, not {expected}")));
    }
    Ok(message)
}

pub(crate) fn malformed(why: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why.into())
}

impl Message for FromOld {
    const SENDER: &str = "the old process";
    const MAX_LEN: usize = 2 * MAX_BUFFERED;

    fn descriptors(&self) -> usize {
        match self {
            FromOld::Server { offer: Offer::Tcp { .. }, .. } | FromOld::Commit { .. } => 1,
            FromOld::Server { offer: Offer::Udp { sockets, .. }, .. } => usize::from(*sockets),
            FromOld::Connections { connections, .. } => {
                connections.iter().map(|connection| 1 + connection.stream.files.len()).sum()
            }
            FromOld::Finish => 2,
            _ => 0,
        }
    }

    fn refusal(&self) -> Option<&str> {
        match self {
            FromOld::Refusal(why) => Some(why),
            _ => None,
        }
    }
}

impl Message for FromNew {
    const SENDER: &str = "the new process";
    const MAX_LEN: usize = 128 << 10;

    fn descriptors(&self) -> usize {
        0
    }

    fn refusal(&self) -> Option<&str> {
        match self {
            FromNew::Refusal(why) => Some(why),
            _ => None,
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Address {
        let (flow, scope) = match address {
            SocketAddr::V4(_) => (0, 0),
            SocketAddr::V6(address) => (address.flowinfo(), address.scope_id()),
        };
        Address { ip: address.ip(), port: address.port(), flow, scope }
    }
}

impl From<Address> for SocketAddr {
    fn from(Address { ip, port, flow, scope }: Address) -> SocketAddr {
        match ip {
            IpAddr::V4(_) => SocketAddr::new(ip, port),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, flow, scope).into(),
        }
    }
}
