//! Unix streams for futures.

use std::io;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use super::halves::{ReadHalf, WriteHalf};
use super::socket;
use super::stream::Stream;
use super::traits::impl_stream;
use crate::net::target::Target;
use crate::net::{Address, explain};
use crate::platform::{Socket, refuse_in_simulation};
use crate::task::io::Async;

/// A listening Unix socket. As with the standard library's, its file stays when it is dropped.
#[derive(Debug)]
pub struct UnixListener(Async<Socket<net::UnixListener>>);

/// A connected Unix socket for futures. It reads, writes and moves between loops as a
/// [`TcpStream`](super::TcpStream) does.
///
/// # Examples
///
/// ```
/// use futures_lite::{AsyncReadExt, AsyncWriteExt};
///
/// let (mut near, mut far) = punctual::task::UnixStream::pair()?;
/// let mut received = [0; 5];
/// punctual::EventLoop::new()?.block_on(async {
///     near.write_all(b"hello").await?;
///     far.read_exact(&mut received).await
/// })??;
/// assert_eq!(&received, b"hello");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct UnixStream(Stream<net::UnixStream>);

impl UnixListener {
    /// Listens on a new socket file.
    ///
    /// # Errors
    ///
    /// The system's, such as `AddrInUse` if the file exists.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<UnixListener> {
        refuse_in_simulation("a Unix socket")?;
        let path = path.as_ref();
        let listener = net::UnixListener::bind(path)
            .map_err(|error| explain(error, format_args!("bind {}", path.display())))?;
        UnixListener::try_from(listener)
    }

    /// Waits for a connection.
    ///
    /// # Errors
    ///
    /// The system's. Running out of descriptors lasts a while, so sleep before the next try.
    pub async fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let (socket, _) = socket::accept(&self.0).await?;
        let socket = socket.convert::<net::UnixStream>();
        // Some systems no longer know a peer that has gone, though what it sent can still be read.
        let peer = socket.system()?.peer_addr().or_else(|_| SocketAddr::from_pathname(""))?;
        Ok((UnixStream(Stream::new(socket)), peer))
    }

    /// The standard socket, for its address and options.
    pub fn get_ref(&self) -> &net::UnixListener {
        socket::standard(&self.0)
    }
}

impl UnixStream {
    /// Connects to a socket file. While the listener's backlog is full, it goes on trying.
    ///
    /// # Errors
    ///
    /// The system's.
    ///
    /// # Panics
    ///
    /// Unless a punctual loop polls it.
    pub async fn connect(path: impl AsRef<Path>) -> io::Result<UnixStream> {
        let target = Target::Addresses(vec![Address::Unix(Some(path.as_ref().into()))]);
        let socket = socket::connect(target).await?;
        Ok(UnixStream(Stream::new(socket.convert())))
    }

    /// Makes a pair of streams that are connected to each other.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn pair() -> io::Result<(UnixStream, UnixStream)> {
        refuse_in_simulation("a Unix socket")?;
        let (near, far) = net::UnixStream::pair()?;
        // This is not `try_from`, because these sockets are known to have no duplicates.
        let wrap = |stream: net::UnixStream| -> io::Result<UnixStream> {
            stream.set_nonblocking(true)?;
            Ok(UnixStream(Stream::new(Socket::System(stream))))
        };
        Ok((wrap(near)?, wrap(far)?))
    }

    /// The standard socket, for its addresses and options.
    pub fn get_ref(&self) -> &net::UnixStream {
        self.0.expose()
    }
}

impl TryFrom<net::UnixListener> for UnixListener {
    type Error = io::Error;

    fn try_from(listener: net::UnixListener) -> io::Result<UnixListener> {
        socket::adopt(Socket::System(listener)).map(UnixListener)
    }
}

impl TryFrom<net::UnixStream> for UnixStream {
    type Error = io::Error;

    fn try_from(stream: net::UnixStream) -> io::Result<UnixStream> {
        Stream::adopt(Socket::System(stream)).map(UnixStream)
    }
}

impl_stream!(UnixStream, net::UnixStream);
