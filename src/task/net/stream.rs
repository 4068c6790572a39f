//! The inside of a TCP or Unix stream: reading, writing and ending it.

use std::fmt;
use std::io::{self, ErrorKind, IoSlice};
use std::task::{Context, Poll};

use super::closing::{self, History};
use super::socket;
use crate::platform::{Socket, SystemSocket};
use crate::sys::stream::PIECE;
use crate::task::io::Async;

/// A connected socket. Its owner calls [`close`](Self::close) before dropping it.
pub(super) struct Stream<T: 'static> {
    io: Async<Socket<T>>,
    history: History,
}

impl<T: SystemSocket + Send + Sync + 'static> Stream<T> {
    /// Wraps a non-blocking socket that the library has made.
    pub(super) fn new(socket: Socket<T>) -> Stream<T> {
        Stream { io: socket::wrap(socket), history: History::new() }
    }

    /// Takes over a user's socket, which may be blocking and may have a duplicate.
    pub(super) fn adopt(socket: Socket<T>) -> io::Result<Stream<T>> {
        let stream = Stream { io: socket::adopt(socket)?, history: History::new() };
        stream.history.note_exposed();
        Ok(stream)
    }

    pub(super) fn socket(&self) -> &Socket<T> {
        self.io.get_ref()
    }

    /// Lends the standard library's socket to the user, who may duplicate it.
    #[track_caller]
    pub(super) fn expose(&self) -> &T {
        self.history.note_exposed();
        socket::standard(&self.io)
    }

    #[inline]
    pub(super) fn poll_read(
        &self,
        task: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let room = buffer.len().min(PIECE);
        self.io.poll_read_into(task, room, |socket| {
            let len = socket.receive(&mut buffer[..room])?;
            self.history.note_read(len);
            Ok(len)
        })
    }

    /// Like `poll_read`, into a buffer that need not be initialised.
    #[cfg(any(feature = "hyper", feature = "tokio"))]
    #[inline]
    pub(super) fn poll_fill(
        &self,
        task: &mut Context<'_>,
        buffer: &mut impl crate::sys::Unfilled,
    ) -> Poll<io::Result<()>> {
        let room = buffer.room().min(PIECE);
        let filled = self.io.poll_read_into(task, room, |socket| {
            let len = socket.fill(buffer, room)?;
            self.history.note_read(len);
            Ok(len)
        });
        filled.map_ok(|_len| ())
    }

    #[inline]
    pub(super) fn poll_write(
        &self,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.history.note_write();
        match &bytes[..bytes.len().min(PIECE)] {
            [] => Poll::Ready(Ok(0)),
            piece => self.io.poll_write_with(task, |socket| socket.send(piece)),
        }
    }

    #[inline]
    pub(super) fn poll_write_vectored(
        &self,
        task: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if buffers.iter().all(|buffer| buffer.is_empty()) {
            return Poll::Ready(Ok(0));
        }
        self.history.note_write();
        match buffers {
            // The system takes one buffer faster than a list of one.
            [only] => self.poll_write(task, only),
            _ => self.io.poll_write_with(task, |socket| socket.send_piece(buffers)),
        }
    }

    /// Half-closes the stream. This succeeds if the connection is over already.
    pub(super) fn end_writing(&self) -> io::Result<()> {
        match self.socket().end_writing() {
            Err(error) if error.kind() == ErrorKind::NotConnected => Ok(()),
            result => result,
        }
    }

    /// Ends the connection in such a way that the peer gets all that was written.
    pub(super) fn close(&self) {
        closing::close(&self.io, &self.history);
    }
}

impl Stream<std::net::TcpStream> {
    pub(super) async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        self.io.read_with(|socket| socket.peek(buffer)).await
    }
}

impl<T: 'static> fmt::Debug for Stream<T>
where
    Socket<T>: fmt::Debug,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.io.fmt(f)
    }
}
