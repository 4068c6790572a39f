//! Reaching a connection from any thread.

use std::error::Error;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;

use super::mailbox::{Accepts, Mail, Mailbox};
use super::{CloseReason, Connection, ConnectionId};

/// Reaches one connection from any thread, on whichever loop it is. It does not keep it open.
///
/// Everything asked through a connection's senders is done in the order it was asked, so a close
/// waits behind the data.
#[derive(Clone)]
pub struct Sender(pub(super) Arc<Mailbox>);

/// Why a [`Sender`] refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SendError {
    /// The connection has closed, or has finished sending.
    Closed,
    /// This would pass the send limit, so the connection is being closed.
    Limit,
}

impl Sender {
    /// The connection's id.
    pub fn id(&self) -> ConnectionId {
        self.0.id
    }

    /// Sends a copy of `bytes`.
    ///
    /// # Errors
    ///
    /// See [`SendError`].
    pub fn send(&self, bytes: &[u8]) -> Result<(), SendError> {
        self.send_bytes(Bytes::copy_from_slice(bytes))
    }

    /// Like [`send`](Self::send), but `bytes` is shared, not copied.
    ///
    /// # Errors
    ///
    /// As for `send`.
    pub fn send_bytes(&self, bytes: Bytes) -> Result<(), SendError> {
        self.0.push(Mail::Data(bytes), Accepts::Everything)
    }

    /// Runs `f` on the connection's loop, unless the connection closes first. A panic in `f`
    /// closes the connection.
    ///
    /// # Errors
    ///
    /// See [`SendError`].
    pub fn post(
        &self,
        f: impl FnOnce(&mut Connection<'_>) + Send + 'static,
    ) -> Result<(), SendError> {
        self.0.push(Mail::Call(Box::new(f)), Accepts::Everything)
    }

    /// Does what [`Connection::close`] does. Later sends are refused.
    pub fn close(&self) {
        // A refusal means that it is closed already.
        _ = self.0.push(Mail::Call(Box::new(|conn| conn.close())), Accepts::Nothing);
    }

    /// Whether sends are refused.
    pub fn is_closed(&self) -> bool {
        !self.0.accepts_data()
    }

    /// About how many bytes are waiting for the peer. Hold back while this is high, to stay clear
    /// of the send limit.
    pub fn queued_bytes(&self) -> usize {
        self.0.queued_bytes()
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sender").field(&self.id()).finish()
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SendError::Closed => f.write_str("the connection is closed"),
            SendError::Limit => CloseReason::SendLimit.fmt(f),
        }
    }
}

impl Error for SendError {}

impl From<SendError> for io::Error {
    fn from(error: SendError) -> io::Error {
        io::Error::new(io::ErrorKind::BrokenPipe, error)
    }
}
