//! UDP for futures.

use std::io;
use std::net::{self, SocketAddr};
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use futures_io::{AsyncRead, AsyncWrite};

use super::socket::{adopt, standard};
use super::udp_retry::{Pause, Retries};
use crate::net::udp::default_options;
use crate::net::{ToAddresses, open};
use crate::platform::{BindKind, Socket};
use crate::task::io::Async;

/// A UDP socket for futures.
///
/// It makes one system call for each datagram. For batches, ECN and arrival times, use
/// [`net::UdpSocket`](crate::net::UdpSocket).
///
/// Its methods take `&self`, so several tasks can share it, and dropping one of their futures loses
/// no datagram. It can be sent to another loop at any time. After it is dropped, the socket may
/// stay open until the loop's next turn.
///
/// Once [connected](Self::connect), it can be used through `AsyncRead` and `AsyncWrite`. Each read
/// or write is one datagram. A read skips empty datagrams, because a length of zero would mean the
/// end of the stream.
///
/// # Examples
///
/// ```
/// use punctual::task::UdpSocket;
///
/// let (near, far) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
/// let mut buffer = [0; 16];
/// let (len, from) = punctual::EventLoop::new()?.block_on(async {
///     near.send_to(b"ping", far.local_addr()?).await?;
///     far.recv_from(&mut buffer).await
/// })??;
/// assert_eq!(&buffer[..len], b"ping");
/// assert_eq!(from, near.local_addr()?);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct UdpSocket {
    io: Async<Socket<net::UdpSocket>>,
    retries: Retries,
    /// What `poll_write` is waiting for before its next try. The lock only keeps the socket unwind-safe.
    write_pause: Mutex<Option<Pause>>,
}

impl UdpSocket {
    /// Binds the first of `addresses` that can be bound. A host name is resolved on this thread,
    /// which blocks.
    ///
    /// # Errors
    ///
    /// The system's, such as `AddrInUse`.
    pub fn bind(addresses: impl ToAddresses) -> io::Result<UdpSocket> {
        UdpSocket::from_socket(open::bind_any(addresses, BindKind::Datagram)?.convert())
    }

    fn from_socket(socket: Socket<net::UdpSocket>) -> io::Result<UdpSocket> {
        if let Ok(socket) = socket.system() {
            default_options::apply(&socket2::SockRef::from(socket));
        }
        Ok(UdpSocket {
            io: adopt(socket)?,
            retries: Retries::default(),
            write_pause: Mutex::default(),
        })
    }

    /// Waits for a datagram. What does not fit in `buffer` is lost.
    ///
    /// # Errors
    ///
    /// The system's.
    pub async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.io.read_with(|socket| socket.receive_from(buffer)).await
    }

    /// Sends a datagram, waiting for room if need be.
    ///
    /// # Errors
    ///
    /// The system's. That is `ENOBUFS` if a network interface has had no room for a second.
    pub async fn send_to(&self, data: &[u8], to: SocketAddr) -> io::Result<usize> {
        self.send_datagram(data, Some(to)).await
    }

    /// Sets the peer for [`send`](Self::send), and receives only from that peer from now on. A host
    /// name is resolved on this thread, which blocks.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn connect(&self, peer: impl ToAddresses) -> io::Result<()> {
        open::try_each(peer, "connect to", |peer| self.io.get_ref().connect(peer))
    }

    /// Like [`recv_from`](Self::recv_from), once connected.
    ///
    /// # Errors
    ///
    /// The system's, such as `ConnectionRefused` after a send that found nobody listening.
    pub async fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let (len, _from) = self.recv_from(buffer).await?;
        Ok(len)
    }

    /// Like [`send_to`](Self::send_to), once connected.
    ///
    /// # Errors
    ///
    /// The system's.
    pub async fn send(&self, data: &[u8]) -> io::Result<usize> {
        self.send_datagram(data, None).await
    }

    /// Like [`recv_from`](Self::recv_from), but leaves the datagram to be received.
    ///
    /// # Errors
    ///
    /// The system's. On Windows, it is an error if the datagram does not fit.
    pub async fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.io.read_with(|socket| socket.peek_from(buffer)).await
    }

    /// The address that it is bound to. If it was bound to port 0, this has the port that the
    /// system chose.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.io.get_ref().local_ip()
    }

    /// The standard socket, for its options.
    ///
    /// # Panics
    ///
    /// In a simulation, where there is none.
    #[track_caller]
    pub fn get_ref(&self) -> &net::UdpSocket {
        standard(&self.io)
    }

    /// With no address, the datagram goes to the peer that the socket is connected to.
    async fn send_datagram(&self, data: &[u8], to: Option<SocketAddr>) -> io::Result<usize> {
        loop {
            let result = self.io.write_with(|socket| socket.send_to(data, to)).await;
            match self.retries.pause_after(&result, to, || self.io.nearest_loop()) {
                Some(pause) => _ = pause.await,
                None => return result,
            }
        }
    }
}

impl TryFrom<net::UdpSocket> for UdpSocket {
    type Error = io::Error;

    fn try_from(socket: net::UdpSocket) -> io::Result<UdpSocket> {
        UdpSocket::from_socket(Socket::System(socket))
    }
}

impl AsyncRead for UdpSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.io.poll_read_into(task, buffer.len(), |socket| {
            let (len, _from) = socket.receive_from(buffer)?;
            if len == 0 {
                // This skips an empty datagram. If more are waiting, the next turn reports them.
                return Err(io::ErrorKind::WouldBlock.into());
            }
            Ok(len)
        })
    }
}

impl AsyncWrite for UdpSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let UdpSocket { io, retries, write_pause } = self.get_mut();
        let write_pause = write_pause.get_mut().unwrap_or_else(PoisonError::into_inner);
        loop {
            if let Some(pause) = write_pause {
                _ = ready!(Pin::new(pause).poll(task));
                *write_pause = None;
            }
            let result = ready!(io.poll_write_with(task, |socket| socket.send_to(data, None)));
            *write_pause = retries.pause_after(&result, None, || io.nearest_loop());
            if write_pause.is_none() {
                return Poll::Ready(result);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
