//! Settling which process has something, even if one of them stalls.
//!
//! No message can do that: its sender could not tell whether it had been acted on. A token is a socket with
//! one byte in it, of which each process has a copy. The new process reads the byte to accept, and the old
//! one reads it to take its offer back. Only one of them can get it.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

pub(super) struct Token(UnixStream);

impl Token {
    pub(super) fn new() -> io::Result<Token> {
        let (mut writer, reader) = UnixStream::pair()?;
        writer.write_all(&[1])?;
        reader.set_nonblocking(true)?;
        Ok(Token(reader))
    }

    /// Returns whether this process got the byte.
    pub(super) fn take(mut self) -> bool {
        self.0.read_exact(&mut [0]).is_ok()
    }
}

impl From<OwnedFd> for Token {
    fn from(descriptor: OwnedFd) -> Token {
        Token(descriptor.into())
    }
}

impl AsFd for Token {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
