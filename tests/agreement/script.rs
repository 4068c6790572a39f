//! The calls that a script is made of, and what can be seen after each.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::net::IpAddr;

/// Sockets are numbered in the order that they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id(pub(crate) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Tcp,
    Udp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Port {
    Zero,
    /// Ports are numbered in the order that the system picks them.
    Picked(usize),
    /// The system has reported a port that it never gave to the script.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) ip: IpAddr,
    pub(crate) port: Port,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Listener,
    /// A `task::TcpStream` that has connected.
    Dialled,
    /// A `task::TcpStream` from a listener.
    Accepted,
    /// A `TcpClient`'s session.
    Session,
    /// A `task::UdpSocket`.
    Udp,
    /// A `net::UdpSocket`.
    CallbackUdp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    Exclusive,
    ReuseAddress,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Call {
    /// Has the system pick a port that is free on every address, and leaves it free.
    FindPort(Protocol),
    /// Drops a socket. For a session, that is an abort.
    Close(Id),

    Listen(Address),
    Accept(Id),
    Connect(Address),
    ConnectSession(Address),
    Read {
        stream: Id,
        room: usize,
    },
    Peek {
        stream: Id,
        room: usize,
    },
    Write {
        stream: Id,
        len: usize,
    },
    EndWriting(Id),

    BindUdp(Address),
    BindCallbackUdp(Address, Sharing),
    ConnectUdp(Id, Address),
    Send {
        socket: Id,
        len: usize,
    },
    SendTo {
        socket: Id,
        len: usize,
        to: Address,
    },
    SendByRoute {
        socket: Id,
        len: usize,
        to: Address,
        from: Option<IpAddr>,
    },
    Receive {
        socket: Id,
        room: usize,
    },
    PeekDatagram {
        socket: Id,
        room: usize,
    },
}

/// Bytes, in a form that is short to print.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Data {
    len: usize,
    hash: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Outcome {
    #[default]
    Done,
    /// The call was still waiting when nothing more could happen, and was cancelled.
    Blocked,
    Failed(ErrorKind),
    Found(Port),
    Made(Id),
    Accepted(Id, Address),
    Wrote(usize),
    Read(Data),
    Received(Data, Address),
}

/// What a socket's callbacks have been told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Heard {
    Nothing,
    Stream { input: Data, has_ended: bool, close_reason: Option<String> },
    Datagrams { arrivals: Vec<Arrival>, sent: u64, last_error: Option<ErrorKind> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Arrival {
    pub(crate) data: Data,
    pub(crate) from: Address,
    pub(crate) to: Option<IpAddr>,
}

/// All that can be learnt of a socket without changing it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SocketView {
    pub(crate) kind: Kind,
    pub(crate) local: Option<Address>,
    /// Only a stream that is still connected has one.
    pub(crate) peer: Option<Address>,
    pub(crate) heard: Heard,
}

/// What a call returned, and the state that it left.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Observation {
    pub(crate) outcome: Outcome,
    pub(crate) sockets: BTreeMap<Id, SocketView>,
    /// The system has picked one port twice, so a name for it would be ambiguous.
    pub(crate) has_repeated_a_port: bool,
}

impl Kind {
    pub(crate) fn protocol(self) -> Protocol {
        match self {
            Kind::Listener | Kind::Dialled | Kind::Accepted | Kind::Session => Protocol::Tcp,
            Kind::Udp | Kind::CallbackUdp => Protocol::Udp,
        }
    }
}

impl Data {
    pub(crate) fn of(bytes: &[u8]) -> Data {
        let mut hasher = DefaultHasher::new();
        bytes.hash(&mut hasher);
        Data { len: bytes.len(), hash: hasher.finish() as u32 }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]:{:?}", self.ip, self.port)
    }
}

impl fmt::Display for Observation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  {:?}", self.outcome)?;
        for (id, socket) in &self.sockets {
            writeln!(f, "  {id:?} {socket:?}")?;
        }
        Ok(())
    }
}
