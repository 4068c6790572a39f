//! Why a session ended.

use std::error::Error;
use std::fmt;
use std::io::{self, ErrorKind};

/// Why a connection or a UDP session ended. The session's `on_close` is given it.
///
/// `Closed` and `PeerClosed` are the orderly ends: everything that the session sent has been handed
/// to the operating system. That does not prove that the peer has read it.
///
/// The end is also orderly if the peer sends its [filter](super::Filter)'s end marker, such as TLS's
/// `close_notify`, and leaves without waiting for ours. A send that finds it gone returns `false`. If
/// output that was accepted earlier can no longer be written, the reason is `Error`.
#[derive(Debug)]
#[non_exhaustive]
pub enum CloseReason {
    /// This side closed it.
    Closed,
    /// The peer finished sending, and then this side did.
    PeerClosed,
    /// This side [aborted](super::Connection::abort) it.
    Aborted,
    /// Its server or its loop shut down.
    Shutdown,
    /// No byte went either way for the idle timeout.
    IdleTimeout,
    /// The peer sent nothing for the receive timeout.
    ReceiveTimeout,
    /// The peer took no queued byte for the send timeout.
    SendTimeout,
    /// More output was queued than the [send limit](super::TcpServerBuilder::send_limit).
    SendLimit,
    /// The session left more input unused than the [input
    /// limit](super::TcpServerBuilder::input_limit). What it had sent by then still goes out.
    InputLimit,
    /// The session panicked, or one of its filters did.
    Panicked,
    /// A client could not connect. There was no `on_open`.
    ConnectFailed(io::Error),
    /// A system call or a filter failed. This is the reason when the peer resets the connection.
    Error(io::Error),
    /// Its server passed its [memory budget](super::TcpServerBuilder::memory_budget), and this
    /// connection held the most.
    MemoryBudget,
    /// A [filter](super::Filter)'s handshake failed or timed out.
    ///
    /// If the filter came from a server's builder, there was no `on_open`. If it came from a
    /// client's builder, the failure is reported as `ConnectFailed` instead.
    HandshakeFailed(io::Error),
    /// The peer sent a message over the limit of the connection's [`Framing`](super::Framing). The
    /// replies to its earlier messages still go out.
    MessageLimit,
    /// The peer's stream ended at a point where its [filter](super::Filter) does not allow an end,
    /// as when TLS ends without `close_notify`.
    ///
    /// There was no `on_eof`. Everything that the session sent has been handed to the system.
    Truncated,
    /// It was waiting to [close](super::Connection::close_when_done), and for 30 s the session's
    /// work neither finished nor sent anything. The peer gets a reset.
    WorkTimeout,
    /// Another process serves it, after a handover. The peer has seen nothing.
    HandedOver,
}

/// How many sessions of a server have closed, for each [`CloseReason`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Closes([u64; LABELS.len()]);

/// The name of each reason, at the index that [`Closes::add`] gives it.
const LABELS: [&str; 18] = [
    "closed",
    "peer_closed",
    "aborted",
    "shutdown",
    "idle_timeout",
    "receive_timeout",
    "send_timeout",
    "send_limit",
    "input_limit",
    "panicked",
    "connect_failed",
    "error",
    "memory_budget",
    "handshake_failed",
    "message_limit",
    "truncated",
    "work_timeout",
    "handed_over",
];

impl Closes {
    /// Yields the name and count of each reason that has occurred. The names are in snake case,
    /// such as `idle_timeout`, to serve as the labels of a metric.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        LABELS.into_iter().zip(self.0).filter(|&(_, count)| count > 0)
    }

    pub(super) fn add(&mut self, reason: &CloseReason) {
        let index = match reason {
            CloseReason::Closed => 0,
            CloseReason::PeerClosed => 1,
            CloseReason::Aborted => 2,
            CloseReason::Shutdown => 3,
            CloseReason::IdleTimeout => 4,
            CloseReason::ReceiveTimeout => 5,
            CloseReason::SendTimeout => 6,
            CloseReason::SendLimit => 7,
            CloseReason::InputLimit => 8,
            CloseReason::Panicked => 9,
            CloseReason::ConnectFailed(_) => 10,
            CloseReason::Error(_) => 11,
            CloseReason::MemoryBudget => 12,
            CloseReason::HandshakeFailed(_) => 13,
            CloseReason::MessageLimit => 14,
            CloseReason::Truncated => 15,
            CloseReason::WorkTimeout => 16,
            CloseReason::HandedOver => 17,
        };
        self.0[index] += 1;
    }
}

impl fmt::Debug for Closes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            CloseReason::Closed => "closed by this side",
            CloseReason::PeerClosed => "closed by the peer",
            CloseReason::Aborted => "aborted by this side",
            CloseReason::Shutdown => "shut down",
            CloseReason::HandedOver => "handed over to another process",
            CloseReason::IdleTimeout => "idle for too long",
            CloseReason::ReceiveTimeout => "the peer went silent",
            CloseReason::SendTimeout => "the peer stopped reading",
            CloseReason::WorkTimeout => "the session's work took too long",
            CloseReason::SendLimit => "too much was waiting to be sent",
            CloseReason::InputLimit => "too much input was left unused",
            CloseReason::MemoryBudget => "the server passed its memory budget",
            CloseReason::MessageLimit => "the peer sent too long a message",
            CloseReason::HandshakeFailed(error) => {
                return write!(f, "the handshake failed: {error}");
            }
            CloseReason::Truncated => "the peer's stream was truncated",
            CloseReason::Panicked => "the session panicked",
            CloseReason::ConnectFailed(error) | CloseReason::Error(error) => return error.fmt(f),
        })
    }
}

impl Error for CloseReason {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            CloseReason::ConnectFailed(error)
            | CloseReason::Error(error)
            | CloseReason::HandshakeFailed(error) => Some(error),
            _ => None,
        }
    }
}

impl From<CloseReason> for io::Error {
    fn from(reason: CloseReason) -> io::Error {
        let kind = match reason {
            CloseReason::ConnectFailed(error) | CloseReason::Error(error) => return error,
            CloseReason::HandshakeFailed(ref error) => error.kind(),
            CloseReason::IdleTimeout
            | CloseReason::ReceiveTimeout
            | CloseReason::SendTimeout
            | CloseReason::WorkTimeout => ErrorKind::TimedOut,
            CloseReason::Truncated => ErrorKind::UnexpectedEof,
            _ => ErrorKind::ConnectionAborted,
        };
        io::Error::new(kind, reason)
    }
}
