//! The connection between the two processes: whole messages with their descriptors, and time limits.

use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use crate::net::transit::format::{self, FromNew, FromOld, Greeting, MAX_DESCRIPTORS, Message};
use crate::sys::passing::{self, Awaited, User};

/// A long message is given memory this much at a time, as it comes.
const READ_SIZE: usize = 256 << 10;

pub(super) type ToNew = Channel<FromOld, FromNew>;
pub(super) type ToOld = Channel<FromNew, FromOld>;

/// One process's end. Its calls block.
pub(super) struct Channel<Out, In> {
    socket: Arc<UnixStream>,
    /// How long the other process may make no progress. `None` for ever.
    timeout: Option<Duration>,
    messages: PhantomData<fn(Out) -> In>,
}

impl<Out: Message, In: Message> Channel<Out, In> {
    pub(super) fn new(socket: UnixStream, timeout: Duration) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Channel { socket: Arc::new(socket), timeout: Some(timeout), messages: PhantomData })
    }

    /// The same channel, with another time limit.
    pub(super) fn with_timeout(&self, timeout: Option<Duration>) -> Self {
        Channel { socket: Arc::clone(&self.socket), timeout, messages: PhantomData }
    }

    pub(super) fn peer_user(&self) -> io::Result<User> {
        User::of_peer(&self.socket)
    }

    /// Ends the channel for the other process, and for any thread of this one that is waiting on it.
    pub(super) fn close(&self) {
        // This fails only if it has ended already.
        _ = self.socket.shutdown(Shutdown::Both);
    }

    pub(super) fn stop_sending(&self) {
        _ = self.socket.shutdown(Shutdown::Write);
    }

    pub(super) fn send_greeting(&self) -> io::Result<()> {
        self.write_all(&format::greeting(), &[])
    }

    pub(super) fn receive_greeting(&self) -> io::Result<()> {
        let mut greeting = Greeting::default();
        self.read_exact(&mut greeting, &mut Vec::new())?;
        format::check_greeting(greeting)
    }

    pub(super) fn send(&self, message: &Out) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub(super) fn send_with(
        &self,
        message: &Out,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        debug_assert_eq!(descriptors.len(), message.descriptors());
        self.write_all(&format::encode(message)?, descriptors)
    }

    /// Tells the other process why this one is giving up, if it can be told without waiting.
    pub(super) fn refuse(&self, refusal: &Out) {
        _ = self.with_timeout(Some(Duration::ZERO)).send(refusal);
    }

    /// Returns a message that has the descriptors that it should have. A refusal is an error.
    pub(super) fn receive(&self) -> io::Result<(In, Vec<OwnedFd>)> {
        let mut descriptors = Vec::new();
        let mut prefix = [0; 4];
        self.read_exact(&mut prefix, &mut descriptors)?;
        let len = format::check_len::<In>(prefix)?;
        let mut bytes = Vec::new();
        while bytes.len() < len {
            let start = bytes.len();
            bytes.resize(len.min(start + READ_SIZE), 0);
            self.read_exact(&mut bytes[start..], &mut descriptors)?;
        }
        let message = format::decode::<In>(&bytes, descriptors.len())?;
        match message.refusal() {
            Some(why) => {
                let why = why.escape_debug();
                Err(io::Error::other(format!("{} has refused: {why}", In::SENDER)))
            }
            None => Ok((message, descriptors)),
        }
    }

    fn write_all(&self, mut bytes: &[u8], mut descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        while !bytes.is_empty() {
            let len =
                self.when_ready(Awaited::Room, || passing::send(&self.socket, bytes, descriptors))?;
            bytes = &bytes[len..];
            descriptors = &[];
        }
        Ok(())
    }

    fn read_exact(&self, mut buffer: &mut [u8], descriptors: &mut Vec<OwnedFd>) -> io::Result<()> {
        while !buffer.is_empty() {
            let receive = || passing::receive(&self.socket, buffer, descriptors);
            let len = self.when_ready(Awaited::Input, receive)?;
            if len == 0 {
                let message = format!("{} has gone", In::SENDER);
                return Err(io::Error::new(ErrorKind::UnexpectedEof, message));
            }
            if descriptors.len() > MAX_DESCRIPTORS {
                return Err(format::malformed("a message has too many descriptors"));
            }
            buffer = &mut buffer[len..];
        }
        Ok(())
    }

    fn when_ready(
        &self,
        awaited: Awaited,
        mut call: impl FnMut() -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match call() {
                Err(error) if crate::net::is_transient(&error) => {}
                result => return result,
            }
            if passing::wait(&[self.socket.as_fd()], awaited, self.timeout)?.is_none() {
                let timeout = self.timeout.unwrap_or_default();
                let message = format!("{} has not answered for {timeout:?}", In::SENDER);
                return Err(io::Error::new(ErrorKind::TimedOut, message));
            }
        }
    }
}

/// Whether `error` shows that the other process has closed its end.
pub(super) fn has_gone(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, NotConnected, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | NotConnected | UnexpectedEof)
}

pub(super) fn out_of_turn() -> io::Error {
    format::malformed("a message has come out of turn")
}
