//! A connected socket, as the rest of this module uses it.

use std::io::{self, IoSlice};

use crate::net::Address;
use crate::platform::Socket;
use crate::sys::acks;

/// A connected socket that never blocks.
pub(super) struct Stream {
    pub(super) socket: Socket,
}

impl Stream {
    pub(super) fn new(socket: Socket) -> Stream {
        Stream { socket }
    }

    #[inline]
    pub(super) fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.receive(buffer)
    }

    #[inline]
    pub(super) fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.send(bytes)
    }

    pub(super) fn write_vectored(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.socket.send_vectored(buffers)
    }

    /// Reads as a one-byte read would, but leaves the byte there.
    pub(super) fn peek(&self) -> io::Result<usize> {
        self.socket.peek_byte()
    }

    /// Reads, but leaves the bytes there.
    pub(super) fn peek_into(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.peek_into(buffer)
    }

    /// The bytes that the peer has yet to acknowledge, or zero if the system cannot say.
    pub(super) fn unacknowledged(&self) -> usize {
        self.socket.unacknowledged().unwrap_or(0)
    }

    /// Empties the error queue, which would otherwise keep the socket ready for ever.
    pub(super) fn discard_errors(&self) {
        self.socket.discard_errors();
    }

    /// Lets the socket take all that its buffer holds. If this fails, the socket has no limit to lift.
    pub(super) fn lift_unsent_limit(&self) {
        _ = self.socket.set_unsent_limit(usize::MAX);
    }

    /// Sends a delayed acknowledgement now. If the socket cannot do that, the acknowledgement only comes later.
    pub(super) fn acknowledge_now(&self) {
        _ = self.socket.tune(acks::send_now);
    }

    /// Tells the peer that no more will come. A failure is given as the error that broke the connection, if
    /// there is one.
    pub(super) fn end_writing(&self) -> io::Result<()> {
        self.socket.end_writing().map_err(|error| self.take_error().unwrap_or(error))
    }

    pub(super) fn take_error(&self) -> Option<io::Error> {
        self.socket.take_error().unwrap_or_else(Some)
    }

    /// The size of the system's receive buffer, or zero if that is unknown.
    pub(super) fn receive_capacity(&self) -> usize {
        self.socket.recv_buffer_size().unwrap_or_default()
    }

    /// Makes closing the socket reset the peer. If that fails, the socket is beyond use already.
    pub(super) fn reset_when_dropped(&self) {
        _ = self.socket.reset_when_dropped();
        self.socket.reset_despite_children();
    }

    pub(super) fn local_addr(&self) -> io::Result<Address> {
        Ok(Address::of(&self.socket.local_addr()?))
    }
}
