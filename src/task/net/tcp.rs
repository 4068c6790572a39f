//! TCP for futures.

use std::io::{self, ErrorKind};
use std::net::{self, SocketAddr};

use super::halves::{ReadHalf, WriteHalf};
use super::socket;
use super::stream::Stream;
use super::traits::impl_stream;
use crate::net::stream_options::{ListenerOptions, StreamOptions};
use crate::net::{Address, ToAddresses, open};
use crate::platform::Socket;
use crate::task::io::Async;

/// A listening TCP socket for futures.
///
/// It can be bound on any thread, with or without a loop, and is watched by whichever loop waits in
/// [`accept`](Self::accept). Dropping an `accept` future loses no connection.
///
/// After the listener is dropped, its socket may stay open until that loop's next turn. A task
/// there must [yield](crate::task::yield_now) before it binds the same address again.
///
/// # Examples
///
/// Accepting on one loop, and serving each connection on the least loaded:
///
/// ```
/// use futures_lite::AsyncWriteExt;
/// use punctual::task::TcpListener;
/// use punctual::{LoopGroup, Pool};
///
/// async fn serve(listener: TcpListener, loops: LoopGroup) -> std::io::Result<()> {
///     loop {
///         let (mut stream, _peer) = listener.accept().await?;
///         loops.pick().spawn(async move { stream.write_all(b"hello").await })?;
///     }
/// }
///
/// let pool = Pool::new(2)?;
/// let listener = TcpListener::bind("127.0.0.1:0")?;
/// let address = listener.local_addr()?;
/// pool.pick().spawn(serve(listener, LoopGroup::from(&pool)))?;
///
/// let client = std::net::TcpStream::connect(address)?;
/// # client.set_read_timeout(Some(std::time::Duration::from_secs(30)))?;
/// assert_eq!(std::io::read_to_string(client)?, "hello");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct TcpListener {
    io: Async<Socket<net::TcpListener>>,
    options: ListenerOptions,
}

/// A TCP connection for futures.
///
/// Both `TcpStream` and `&TcpStream` implement `futures-io`'s `AsyncRead` and `AsyncWrite`, and
/// with the `tokio` and `hyper` features, those crates' traits too. Writes are not buffered, so
/// flushing does nothing. Closing it as a writer ends only the sending direction.
///
/// Keep-alive is on, with a session's [defaults](crate::net::TcpClientBuilder::keepalive), so a read
/// from a peer that has vanished fails within five minutes. A standard stream or listener that
/// already has keep-alive on when it is converted keeps its own settings.
///
/// It can be sent to another loop at any time, and then depends on that loop alone. For a reader
/// and a writer in separate tasks, use [`into_split`](Self::into_split).
///
/// A read or write moves at most 64 KiB, so that timers can fire between them.
///
/// A future on tokio can use it, but a loop still watches it, and that loop must keep running. To hand it over
/// permanently, pass `get_ref().try_clone()` to tokio's `from_std`.
///
/// Dropping it ends the connection, and discards unread input. If the peer has yet to acknowledge what
/// was written, the loop keeps the socket until it has, for up to 30 s. If its loop has ended, the drop
/// itself waits, for up to 5 s.
///
/// A stream that was made from a standard one, or has lent it with [`get_ref`](Self::get_ref), may have a
/// duplicate. Dropping it then leaves the connection and its input to the duplicate, if there is one.
///
/// # Examples
///
/// ```
/// use futures_lite::{AsyncReadExt, AsyncWriteExt};
/// use punctual::task::{TcpListener, TcpStream};
///
/// let listener = TcpListener::bind("127.0.0.1:0")?;
/// let received = punctual::EventLoop::new()?.block_on(async {
///     let mut client = TcpStream::connect(listener.local_addr()?).await?;
///     let (mut server, _peer) = listener.accept().await?;
///
///     client.write_all(b"hello").await?;
///     client.close().await?;
///     let mut text = String::new();
///     server.read_to_string(&mut text).await?;
///     std::io::Result::Ok(text)
/// })??;
/// assert_eq!(received, "hello");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct TcpStream(Stream<net::TcpStream>);

impl TcpListener {
    /// Listens on the first of `addresses` that can be bound. A host name is resolved on this
    /// thread, which blocks.
    ///
    /// # Errors
    ///
    /// The system's, such as `AddrInUse`.
    pub fn bind(addresses: impl ToAddresses) -> io::Result<TcpListener> {
        TcpListener::from_socket(open::listener(addresses)?)
    }

    fn from_socket(socket: Socket) -> io::Result<TcpListener> {
        let options = ListenerOptions::set(&socket, StreamOptions::default())?;
        Ok(TcpListener { io: socket::adopt(socket.convert())?, options })
    }

    /// Waits for a connection, which has `TCP_NODELAY` and keep-alive on.
    ///
    /// # Errors
    ///
    /// The system's. Running out of descriptors lasts a while, so sleep before the next try.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (socket, peer) = socket::accept(&self.io).await?;
        let peer = peer.as_socket().ok_or(ErrorKind::InvalidData)?;
        self.options.pass_on(self.io.get_ref(), &socket, &Address::Ip(peer));
        Ok((TcpStream(Stream::new(socket.convert())), peer))
    }

    /// The address that it listens on. If it was bound to port 0, this has the port that the system
    /// chose.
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
    pub fn get_ref(&self) -> &net::TcpListener {
        socket::standard(&self.io)
    }
}

impl TcpStream {
    /// Connects to a [name or an address](ToAddresses), with `TCP_NODELAY` and keep-alive on.
    ///
    /// The name is resolved on other threads, and its addresses are tried, as
    /// [`TcpClient::to`](crate::net::TcpClient::to) describes. For a time limit, wrap this in
    /// [`timeout`](crate::task::timeout()).
    ///
    /// # Errors
    ///
    /// Returns the most telling of the errors from the look-ups and the addresses.
    ///
    /// # Panics
    ///
    /// If it is not polled by a punctual loop.
    pub async fn connect(addresses: impl ToAddresses) -> io::Result<TcpStream> {
        let target = addresses.to_target();
        if target.is_unix() {
            let message = "a Unix socket's address needs a `UnixStream`";
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let socket = socket::connect(target).await?;
        Ok(TcpStream(Stream::new(socket.convert())))
    }

    /// Waits for input, and copies it as a read would, but leaves it to be read.
    ///
    /// # Errors
    ///
    /// The system's.
    pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.peek(buffer).await
    }

    /// The address of this end.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.socket().local_ip()
    }

    /// The peer's address.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.0.socket().peer_addr()?.as_socket().ok_or(ErrorKind::InvalidData)?)
    }

    /// The standard socket, for its options.
    ///
    /// # Panics
    ///
    /// In a simulation, where there is none.
    #[track_caller]
    pub fn get_ref(&self) -> &net::TcpStream {
        self.0.expose()
    }
}

impl TryFrom<net::TcpListener> for TcpListener {
    type Error = io::Error;

    fn try_from(listener: net::TcpListener) -> io::Result<TcpListener> {
        TcpListener::from_socket(Socket::adopt(listener))
    }
}

impl TryFrom<net::TcpStream> for TcpStream {
    type Error = io::Error;

    fn try_from(stream: net::TcpStream) -> io::Result<TcpStream> {
        let socket = Socket::adopt(stream);
        StreamOptions::default().for_adopted(&socket).apply_bounds(&socket)?;
        Stream::adopt(socket.convert()).map(TcpStream)
    }
}

impl_stream!(TcpStream, net::TcpStream);
