//! A socket, and the calls that streams and datagrams share.

use std::net::SocketAddr;
use std::ops::Deref;
use std::{fmt, io};

use socket2::{Domain, SockAddr, Type};

#[cfg(feature = "sim")]
use super::simulated::{self, SimulatedHost, SocketOption, cannot_simulate};
use super::{BindKind, Target};
use crate::sys::{self, Source, datagram, stream};

/// A socket of the system's, or of a simulated host's.
///
/// `S` is the type of the system's socket. The async types keep the standard library's, so that
/// they can lend it to the user.
pub(crate) enum Socket<S = socket2::Socket> {
    System(S),
    #[cfg(feature = "sim")]
    Simulated(Box<dyn simulated::Socket>),
}

/// A type that holds one of the system's sockets.
pub(crate) trait SystemSocket: Source {
    /// Borrows the socket as `socket2`'s type, which has all the calls.
    fn view(&self) -> impl Deref<Target = socket2::Socket>;
}

impl SystemSocket for socket2::Socket {
    #[inline]
    fn view(&self) -> impl Deref<Target = socket2::Socket> {
        self
    }
}

#[cfg(feature = "task")]
macro_rules! system_sockets {
    ($($type:ty),*) => {$(
        impl SystemSocket for $type {
            #[inline]
            fn view(&self) -> impl Deref<Target = socket2::Socket> {
                socket2::SockRef::from(self)
            }
        }
    )*};
}
#[cfg(feature = "task")]
system_sockets!(std::net::TcpListener, std::net::TcpStream, std::net::UdpSocket);
#[cfg(all(feature = "task", unix))]
system_sockets!(std::os::unix::net::UnixListener, std::os::unix::net::UnixStream);

impl Socket {
    /// Makes a bound socket. Inside a simulated host, the socket is one of that host's.
    pub(crate) fn bind(address: SocketAddr, kind: BindKind) -> io::Result<Socket> {
        #[cfg(feature = "sim")]
        if let Some(host) = SimulatedHost::current() {
            return host.bind(address, kind).map(Socket::Simulated);
        }
        let socket_type = if kind == BindKind::Listener { Type::STREAM } else { Type::DGRAM };
        let socket = socket2::Socket::new(Domain::for_address(address), socket_type, None)?;
        if address.is_ipv6() {
            sys::allow_ipv4_too(&socket);
        }
        match kind {
            BindKind::Listener => stream::allow_rebinding(&socket)?,
            BindKind::SharedDatagram => datagram::allow_sharing(&socket)?,
            BindKind::Datagram => {}
        }
        socket.bind(&address.into())?;
        Ok(Socket::System(socket))
    }

    /// Wraps one of the system's sockets.
    pub(crate) fn adopt(socket: impl Into<socket2::Socket>) -> Socket {
        Socket::System(socket.into())
    }

    /// Changes the type that holds the system's socket.
    #[cfg(feature = "task")]
    pub(crate) fn convert<T: From<socket2::Socket>>(self) -> Socket<T> {
        either!(self, it => Socket::System(it.into()), it => Socket::Simulated(it))
    }
}

impl<S: SystemSocket> Socket<S> {
    /// What to give a poller, to watch this socket.
    pub(crate) fn target(&self) -> Target {
        either!(self, it => Target::of(it), it => Target::Simulated(it.id()))
    }

    pub(crate) fn is_system(&self) -> bool {
        either!(self, _ => true, _ => false)
    }

    /// The system's socket. Fails with `Unsupported` if this socket is simulated.
    pub(crate) fn system(&self) -> io::Result<&S> {
        either!(self, it => Ok(it), _ => Err(cannot_simulate("access to the socket itself")))
    }

    /// Calls `f` on the system's socket, and does nothing to a simulated one. It is for options
    /// that could make no difference in a simulation. If the simulation must model an option, add a
    /// `SocketOption` where any socket can have it, or else a method of `simulated::Socket`.
    pub(crate) fn tune(
        &self,
        f: impl FnOnce(&socket2::Socket) -> io::Result<()>,
    ) -> io::Result<()> {
        either!(self, it => f(&it.view()), _ => Ok(()))
    }

    pub(crate) fn set_nonblocking(&self) -> io::Result<()> {
        self.tune(|socket| socket.set_nonblocking(true))
    }

    pub(crate) fn local_addr(&self) -> io::Result<SockAddr> {
        either!(self, it => it.view().local_addr(), it => it.local_addr().map(SockAddr::from))
    }

    pub(crate) fn peer_addr(&self) -> io::Result<SockAddr> {
        either!(self, it => it.view().peer_addr(), it => it.peer_addr().map(SockAddr::from))
    }

    /// The local address of an IP socket. Fails with `InvalidInput` for a Unix socket.
    pub(crate) fn local_ip(&self) -> io::Result<SocketAddr> {
        Ok(self.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?)
    }

    pub(crate) fn take_error(&self) -> io::Result<Option<io::Error>> {
        either!(self, it => it.view().take_error(), it => it.take_error())
    }

    /// Throws away what the user's options, such as timestamps, have put on the error queue.
    pub(crate) fn discard_errors(&self) {
        self.target().discard_errors();
    }

    pub(crate) fn set_send_buffer_size(&self, size: usize) -> io::Result<()> {
        match self {
            Socket::System(socket) => socket.view().set_send_buffer_size(size),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => socket.set_option(SocketOption::SendBuffer(size)),
        }
    }

    pub(crate) fn set_recv_buffer_size(&self, size: usize) -> io::Result<()> {
        match self {
            Socket::System(socket) => socket.view().set_recv_buffer_size(size),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => socket.set_option(SocketOption::RecvBuffer(size)),
        }
    }

    pub(crate) fn recv_buffer_size(&self) -> io::Result<usize> {
        either!(self, it => it.view().recv_buffer_size(), it => it.recv_buffer_size())
    }
}

impl<S: fmt::Debug> fmt::Debug for Socket<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        either!(self, it => it.fmt(f), it => it.fmt(f))
    }
}
