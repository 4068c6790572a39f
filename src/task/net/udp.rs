//! UDP for futures.

use std::io;
use std::net::{self, SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};
use socket2::{SockRef, Type};

use crate::net::open;
use crate::sys::datagram;
use crate::task::Async;

/// A UDP socket that makes one system call for each datagram. For batches, use
/// [`net::UdpSocket`](crate::net::UdpSocket).
///
/// Once connected through [`get_ref`](Self::get_ref), it is `AsyncRead` and `AsyncWrite`: each
/// read or write is one datagram, and a read passes over empty ones, which would mean the end.
#[derive(Debug)]
pub struct UdpSocket(Async<net::UdpSocket>);

impl UdpSocket {
    /// Binds the first of the addresses that can be.
    ///
    /// # Errors
    ///
    /// The system's, such as `AddrInUse`.
    pub fn bind(addresses: impl ToSocketAddrs) -> io::Result<UdpSocket> {
        net::UdpSocket::from(open::bind_any(addresses, Type::DGRAM, |_| Ok(()))?).try_into()
    }

    /// Waits for a datagram. What does not fit in `buffer` is lost.
    ///
    /// # Errors
    ///
    /// The system's.
    pub async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.0.read_with(|socket| datagram::receive_from(socket, buffer)).await
    }

    /// Sends a datagram, waiting for room if need be.
    ///
    /// # Errors
    ///
    /// The system's.
    pub async fn send_to(&self, data: &[u8], to: SocketAddr) -> io::Result<usize> {
        self.0.write_with(|socket| socket.send_to(data, to)).await
    }

    /// Where it is bound, with the real port.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.get_ref().local_addr()
    }

    /// The standard socket, for its options.
    pub fn get_ref(&self) -> &net::UdpSocket {
        self.0.get_ref()
    }
}

impl TryFrom<net::UdpSocket> for UdpSocket {
    type Error = io::Error;

    fn try_from(socket: net::UdpSocket) -> io::Result<UdpSocket> {
        datagram::ignore_dead_peers(&SockRef::from(&socket))?;
        socket.set_nonblocking(true).map(|()| UdpSocket(Async::new(socket)))
    }
}

impl AsyncRead for UdpSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if buffer.is_empty() {
            return Poll::Ready(Ok(0));
        }
        self.0.poll_read_with(task, buffer, |socket, buffer| {
            match datagram::receive_from(socket, buffer)?.0 {
                // If more are waiting, the next turn says so.
                0 => Err(io::ErrorKind::WouldBlock.into()),
                len => Ok(len),
            }
        })
    }
}

impl AsyncWrite for UdpSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.poll_write_with(task, |socket| socket.send(data))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
