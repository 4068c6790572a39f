//! A simulated socket's calls.

use std::fmt;
use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use crate::sys::datagram::{Inbox, Membership, Message, Report, SteeringTable};

/// Identifies a simulated socket. An id is never reused, so a late packet cannot reach a newer
/// connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SocketId(pub(crate) u64);

/// When TCP probes an idle connection, and how many unanswered probes end it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keepalive {
    pub(crate) idle: Duration,
    pub(crate) interval: Duration,
    pub(crate) count: u32,
}

/// A change to an option that any kind of socket can have.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SocketOption {
    SendBuffer(usize),
    RecvBuffer(usize),
    /// `TCP_NOTSENT_LOWAT`.
    UnsentLimit(usize),
    /// `None` turns keep-alive off.
    Keepalive(Option<Keepalive>),
    /// Turns keep-alive on, and leaves its interval and count as they are.
    KeepaliveIdle(Duration),
    /// `SO_LINGER` with no time.
    ResetWhenClosed,
    /// The argument of `listen`.
    Backlog(usize),
}

/// A listener, a stream or a datagram socket. Each call does what the method of `platform::Socket` that
/// forwards to it does. None blocks, and dropping the socket closes it.
pub(crate) trait Socket: fmt::Debug + Send + Sync + UnwindSafe + RefUnwindSafe {
    fn id(&self) -> SocketId;
    fn local_addr(&self) -> io::Result<SocketAddr>;
    fn peer_addr(&self) -> io::Result<SocketAddr>;
    fn take_error(&self) -> io::Result<Option<io::Error>>;
    fn set_option(&self, option: SocketOption) -> io::Result<()>;
    fn recv_buffer_size(&self) -> io::Result<usize>;

    // Streams and listeners.

    fn has_keepalive(&self) -> io::Result<bool>;
    fn start_connecting(&self) -> io::Result<()>;
    fn accept(&self) -> io::Result<(Box<dyn Socket>, SocketAddr)>;
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize>;
    fn peek(&self, buffer: &mut [u8]) -> io::Result<usize>;
    fn write(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize>;
    fn end_writing(&self) -> io::Result<()>;

    /// The bytes that the peer has not acknowledged. The end of the stream counts as one.
    fn unacknowledged(&self) -> io::Result<usize>;

    // Datagram sockets.

    /// Another socket on the same port, which gets a share of the peers.
    fn share_port(&self) -> io::Result<Box<dyn Socket>>;
    fn steer(&self, table: &SteeringTable) -> io::Result<()>;
    fn traffic_class(&self) -> io::Result<u8>;
    fn set_traffic_class(&self, class: u8) -> io::Result<()>;
    fn forbid_fragmenting(&self) -> io::Result<()>;
    fn change_group(
        &self,
        change: Membership,
        group: IpAddr,
        source: Option<IpAddr>,
    ) -> io::Result<()>;

    /// Each message is one datagram. Returns how many were sent, or the error of the first.
    fn send_messages(&self, messages: &[Message], payloads: &[IoSlice<'_>]) -> io::Result<usize>;
    fn fill_inbox(&self, inbox: &mut Inbox, most: usize) -> io::Result<()>;
    fn take_reports(&self) -> io::Result<Vec<Report>>;
    fn message_overhead(&self) -> usize;
    fn drops(&self) -> io::Result<u64>;
    fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)>;

    #[cfg(feature = "task")]
    fn receive_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)>;

    /// With no address, the datagram goes to the peer that the socket is connected to.
    #[cfg(feature = "task")]
    fn send_to(&self, bytes: &[u8], to: Option<SocketAddr>) -> io::Result<usize>;

    #[cfg(feature = "task")]
    fn connect_datagrams(&self, to: SocketAddr) -> io::Result<()>;
}
