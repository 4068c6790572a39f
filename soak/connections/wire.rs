//! The bottom of a client's stack of layers, and the trait that they all have.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

/// A client's socket, with any layers on it. A write that times out gives `WouldBlock`.
pub(super) trait Wire: Read + Write {
    /// Ends the stream in good order.
    fn finish(&mut self) -> io::Result<()>;
}

/// A socket whose calls go on after the process has been stopped, and whose reads must not time out.
pub(crate) struct Bare<'a>(pub(crate) &'a TcpStream);

impl Read for Bare<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => self.read(buffer),
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("a connection hung"),
            result => result,
        }
    }
}

impl Write for Bare<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.write(bytes) {
            Err(error) if error.kind() == ErrorKind::Interrupted => self.write(bytes),
            result => result,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Wire for Bare<'_> {
    fn finish(&mut self) -> io::Result<()> {
        self.0.shutdown(Shutdown::Write)
    }
}
