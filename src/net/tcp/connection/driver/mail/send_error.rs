//! Why a mailbox refused mail.

use std::error::Error;
use std::{fmt, io};

/// Why a [`Sender`](crate::net::Sender) or a [`PeerSender`](crate::net::PeerSender) refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SendError {
    /// The session has closed, or its connection has finished sending.
    Closed,
    /// This would pass the send limit or the server's memory budget. A connection is then closed, and a
    /// UDP session is not.
    Limit,
    /// The session is not of the type that was asked for.
    WrongSession,
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SendError::Closed => f.write_str("the connection is closed"),
            SendError::Limit => {
                f.write_str("the send limit or the server's memory budget was exceeded")
            }
            SendError::WrongSession => f.write_str("the session is of another type"),
        }
    }
}

impl Error for SendError {}

impl From<SendError> for io::Error {
    fn from(error: SendError) -> io::Error {
        let kind = match error {
            SendError::Closed | SendError::Limit => io::ErrorKind::BrokenPipe,
            SendError::WrongSession => io::ErrorKind::InvalidInput,
        };
        io::Error::new(kind, error)
    }
}
