//! The calls on stream sockets and their listeners. See `sys::stream` for what each does.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::time::Duration;

use socket2::{SockAddr, TcpKeepalive, Type};

#[cfg(feature = "sim")]
use super::simulated::{Keepalive, SimulatedHost, SocketOption, cannot_simulate};
use super::socket::{Socket, SystemSocket};
use crate::sys::{ForkMark, forked, stream};

impl Socket {
    /// Makes a non-blocking socket. Give it its options, and then call `start_connecting`.
    pub(crate) fn for_connecting(to: &SockAddr) -> io::Result<Socket> {
        #[cfg(feature = "sim")]
        if let Some(host) = SimulatedHost::current() {
            let to = to.as_socket().ok_or_else(|| cannot_simulate("a Unix socket"))?;
            return host.socket_for_connecting(to).map(Socket::Simulated);
        }
        let socket = socket2::Socket::new(to.domain(), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        Ok(Socket::System(socket))
    }

    pub(crate) fn start_connecting(&self, to: &SockAddr) -> io::Result<()> {
        either!(self, it => stream::start_connecting(it, to), it => it.start_connecting())
    }

    /// Changes the backlog of a socket that is already listening.
    pub(crate) fn set_backlog(&self, backlog: u16) -> io::Result<()> {
        match self {
            // Windows reports success for a second `listen`, and ignores it.
            Socket::System(_) if cfg!(windows) => Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "Windows cannot change it once a socket is listening",
            )),
            Socket::System(socket) => stream::listen(socket, backlog.into()),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => socket.set_option(SocketOption::Backlog(backlog.into())),
        }
    }

    /// Turns keep-alive on, and leaves its interval and count as they are.
    pub(crate) fn set_keepalive(&self, idle: Duration) -> io::Result<()> {
        match self {
            Socket::System(socket) => {
                socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle))
            }
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => socket.set_option(SocketOption::KeepaliveIdle(idle)),
        }
    }

    pub(crate) fn set_keepalive_probes(
        &self,
        idle: Duration,
        interval: Duration,
        count: u32,
    ) -> io::Result<()> {
        match self {
            Socket::System(socket) => stream::set_keepalive_probes(socket, idle, interval, count),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => socket
                .set_option(SocketOption::Keepalive(Some(Keepalive { idle, interval, count }))),
        }
    }

    pub(crate) fn stop_keepalive(&self) -> io::Result<()> {
        match self {
            Socket::System(socket) => socket.set_keepalive(false),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => socket.set_option(SocketOption::Keepalive(None)),
        }
    }

    pub(crate) fn has_keepalive(&self) -> bool {
        either!(self, it => it.keepalive(), it => it.has_keepalive()).unwrap_or(false)
    }

    pub(crate) fn set_unsent_limit(&self, bytes: usize) -> io::Result<()> {
        match self {
            Socket::System(socket) => stream::set_unsent_limit(socket, bytes),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => socket.set_option(SocketOption::UnsentLimit(bytes)),
        }
    }

    /// The limit that a socket of the user's came with.
    pub(crate) fn unsent_limit(&self) -> Option<usize> {
        self.system().ok().and_then(stream::unsent_limit)
    }

    /// Makes closing the socket reset the connection.
    pub(crate) fn reset_when_dropped(&self) -> io::Result<()> {
        match self {
            Socket::System(socket) => socket.set_linger(Some(Duration::ZERO)),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => socket.set_option(SocketOption::ResetWhenClosed),
        }
    }

    /// Call this before closing a connection that is to be reset. See `end_despite_children`.
    pub(crate) fn reset_despite_children(&self) {
        if ForkMark::START.has_forked_since()
            && let Ok(socket) = self.system()
        {
            forked::reset(socket);
        }
    }
}

impl<S: SystemSocket> Socket<S> {
    /// Call this before closing a socket, so that its peer sees the end even if a forked child has a
    /// copy. A child must not call it on that copy. It costs nothing in a process that has never forked.
    pub(crate) fn end_despite_children(&self) {
        if ForkMark::START.has_forked_since()
            && let Ok(socket) = self.system()
        {
            forked::end(&socket.view());
        }
    }

    /// How many bytes the peer has not acknowledged. `None` if the system cannot say.
    pub(crate) fn unacknowledged(&self) -> Option<usize> {
        either!(self, it => stream::unacknowledged(&it.view()), it => it.unacknowledged().ok())
    }

    /// Whether the peer still lacks some bytes, after `end_writing`. `None` if the system cannot
    /// say.
    pub(crate) fn is_still_sending(&self) -> Option<bool> {
        let end_of_stream = either!(self, _ => stream::END_OF_STREAM, _ => 1);
        Some(self.unacknowledged()? > end_of_stream)
    }

    pub(crate) fn accept(&self) -> io::Result<(Socket, SockAddr)> {
        match self {
            Socket::System(socket) => stream::accept(&socket.view())
                .map(|(accepted, peer)| (Socket::System(accepted), peer)),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => {
                socket.accept().map(|(accepted, peer)| (Socket::Simulated(accepted), peer.into()))
            }
        }
    }

    #[inline]
    pub(crate) fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        either!(self, it => stream::receive(&it.view(), buffer), it => it.read(buffer))
    }

    /// Reads up to `most` bytes, for which `buffer` has room.
    #[cfg(any(feature = "hyper", feature = "tokio"))]
    #[inline]
    pub(crate) fn fill(
        &self,
        buffer: &mut impl crate::sys::Unfilled,
        most: usize,
    ) -> io::Result<usize> {
        match self {
            Socket::System(socket) => buffer.receive(&socket.view(), most),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => {
                let mut bytes = vec![0; most];
                let len = socket.read(&mut bytes)?;
                buffer.put(&bytes[..len]);
                Ok(len)
            }
        }
    }

    /// Reads as a one-byte read would, but leaves the byte there.
    pub(crate) fn peek_byte(&self) -> io::Result<usize> {
        either!(self, it => stream::peek(&it.view()), it => it.peek(&mut [0]))
    }

    pub(crate) fn peek_into(&self, buffer: &mut [u8]) -> io::Result<usize> {
        either!(self, it => stream::peek_into(&it.view(), buffer), it => it.peek(buffer))
    }

    #[inline]
    pub(crate) fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        either!(self, it => stream::send(&it.view(), bytes), it => it.write(&[IoSlice::new(bytes)]))
    }

    pub(crate) fn send_vectored(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        either!(self, it => stream::send_vectored(&it.view(), buffers), it => it.write(buffers))
    }

    #[cfg(feature = "task")]
    pub(crate) fn send_piece(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        either!(self, it => stream::send_piece(&it.view(), buffers), it => it.write(buffers))
    }

    pub(crate) fn end_writing(&self) -> io::Result<()> {
        either!(self, it => it.view().shutdown(Shutdown::Write), it => it.end_writing())
    }
}

#[cfg(feature = "task")]
impl Socket<std::net::TcpStream> {
    pub(crate) fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        either!(self, it => it.peek(buffer), it => it.peek(buffer))
    }
}
