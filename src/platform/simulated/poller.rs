//! Readiness of simulated sockets.

use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};

use super::socket::SocketId;
use crate::sys::{Interest, Readiness, Token};

/// Like the poller that `sys` describes, but it never waits: the simulation gives a loop a turn
/// when that loop has work.
pub(crate) trait Poller {
    fn waker(&self) -> Box<dyn Waker>;
    fn add(&mut self, socket: SocketId, token: Token, interest: Interest) -> io::Result<()>;
    fn modify(&mut self, socket: SocketId, token: Token, interest: Interest) -> io::Result<()>;
    fn delete(&mut self, socket: SocketId);

    /// Collects every event that there is, and returns their count.
    fn collect(&mut self) -> usize;

    /// One of the events that were last collected.
    fn event(&self, index: usize) -> (Token, Readiness);
}

/// Asks the simulation to give a poller's loop a turn.
pub(crate) trait Waker: Send + Sync + UnwindSafe + RefUnwindSafe {
    fn wake(&self);
}
