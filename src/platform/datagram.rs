//! The calls on datagram sockets. See `sys::datagram` for what each does.

use std::io::{self, ErrorKind, IoSlice};
use std::net::IpAddr;
#[cfg(feature = "task")]
use std::net::SocketAddr;

use super::socket::Socket;
use crate::sys::datagram::{
    self, Capabilities, Inbox, Membership, Message, Numbering, Report, SteeringTable,
};

impl Socket {
    pub(crate) fn prepare_for_datagrams(&self) -> io::Result<Capabilities> {
        match self {
            Socket::System(socket) => datagram::prepare(socket),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => Ok(Capabilities {
                segmenting: datagram::Segmenting::Unavailable,
                is_ipv6: socket.local_addr()?.is_ipv6(),
                traffic_class: [Some(socket.traffic_class()?); 2],
            }),
        }
    }

    pub(crate) fn set_traffic_class(&self, class: u8) -> io::Result<()> {
        match self {
            Socket::System(socket) => datagram::set_traffic_class(socket, class),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => socket.set_traffic_class(class),
        }
    }

    pub(crate) fn forbid_fragmenting(&self) -> io::Result<()> {
        either!(self, it => datagram::forbid_fragmenting(it), it => it.forbid_fragmenting())
    }

    pub(crate) fn share_port(self, count: usize) -> io::Result<Vec<Socket>> {
        match self {
            Socket::System(socket) => {
                Ok(datagram::share_port(socket, count)?.into_iter().map(Socket::System).collect())
            }
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => {
                let mut sockets = Vec::new();
                for _ in 1..count {
                    sockets.push(Socket::Simulated(socket.share_port()?));
                }
                sockets.insert(0, Socket::Simulated(socket));
                Ok(sockets)
            }
        }
    }

    pub(crate) fn steer(&self, table: &SteeringTable) -> io::Result<()> {
        either!(self, it => datagram::steer(it, table), it => it.steer(table))
    }

    /// The least that a waiting message takes of the receive buffer, beyond its bytes.
    pub(crate) fn message_overhead(&self) -> usize {
        either!(self, _ => datagram::MESSAGE_OVERHEAD, it => it.message_overhead())
    }

    /// Joins or leaves a multicast group, for one source or for any.
    ///
    /// For one of the system's sockets, this only calls `for_system`, since the system's call needs
    /// an interface too.
    #[cfg_attr(not(feature = "sim"), expect(unused_variables))]
    pub(crate) fn change_group<A: Into<IpAddr>>(
        &self,
        change: Membership,
        (group, source): (A, Option<A>),
        for_system: impl FnOnce(&socket2::Socket) -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            Socket::System(socket) => for_system(socket),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => {
                socket.change_group(change, group.into(), source.map(A::into))
            }
        }
    }

    #[inline]
    pub(crate) fn send_messages(
        &self,
        messages: &[Message],
        payloads: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        match self {
            Socket::System(socket) => datagram::send(socket, messages, payloads),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => socket.send_messages(messages, payloads),
        }
    }

    #[inline]
    pub(crate) fn fill_inbox(&self, inbox: &mut Inbox, most: usize) -> io::Result<()> {
        either!(self, it => inbox.fill(it, most), it => it.fill_inbox(inbox, most))
    }

    pub(crate) fn start_send_stamps(&self) -> io::Result<Numbering> {
        either!(self, it => datagram::start_send_stamps(it), _ => Ok(Numbering::Chosen))
    }

    pub(crate) fn take_reports(&self, mut f: impl FnMut(Report)) -> io::Result<usize> {
        match self {
            Socket::System(socket) => datagram::take_reports(socket, &mut f),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => {
                let reports = socket.take_reports()?;
                let count = reports.len();
                for report in reports {
                    f(report);
                }
                Ok(count)
            }
        }
    }

    /// Whether a receive would block.
    pub(crate) fn has_no_datagram(&self) -> bool {
        let error = either!(self, it => it.peek_sender().err(), it => it.peek_from(&mut []).err());
        error.is_some_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    pub(crate) fn drops(&self) -> Option<u64> {
        either!(self, it => datagram::drops(it), it => it.drops().ok())
    }
}

/// One datagram at a time, for the async socket.
#[cfg(feature = "task")]
impl Socket<std::net::UdpSocket> {
    pub(crate) fn receive_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        either!(self, it => datagram::receive_from(it, buffer), it => it.receive_from(buffer))
    }

    pub(crate) fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        either!(self, it => it.peek_from(buffer), it => it.peek_from(buffer))
    }

    /// With no address, the datagram goes to the peer that the socket is connected to.
    pub(crate) fn send_to(&self, data: &[u8], to: Option<SocketAddr>) -> io::Result<usize> {
        match self {
            Socket::System(socket) => match to {
                Some(to) => socket.send_to(data, to),
                None => socket.send(data),
            },
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => socket.send_to(data, to),
        }
    }

    pub(crate) fn connect(&self, peer: SocketAddr) -> io::Result<()> {
        either!(self, it => it.connect(peer), it => it.connect_datagrams(peer))
    }
}
