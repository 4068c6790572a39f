//! Why a WebSocket session ended.

use std::error::Error;
use std::fmt;

use http::{HeaderMap, StatusCode};
use punctual::net::CloseReason;

use crate::close_code::CloseCode;

/// Why a WebSocket ended, for [`WsSession::on_close`](crate::WsSession::on_close).
///
/// `Closed` and `PeerClosed` are the orderly ends.
#[derive(Debug)]
#[non_exhaustive]
pub enum WsCloseReason {
    /// This side closed it with this code, and the peer answered.
    Closed(CloseCode),
    /// The peer closed it, and was answered with its own code.
    #[non_exhaustive]
    PeerClosed {
        /// The peer's code, if it gave one.
        code: Option<CloseCode>,
        /// The peer's reason, which may be empty.
        reason: String,
    },
    /// The server refused the upgrade. There was no `on_open`.
    #[non_exhaustive]
    Refused {
        /// The status of the server's response.
        status: StatusCode,
        /// The headers that a client received, or that a server's session added.
        headers: Box<HeaderMap>,
    },
    /// The opening handshake was not a valid one, for this cause. There was no `on_open`.
    BadUpgrade(&'static str),
    /// The opening handshake took longer than the upgrade timeout. There was no `on_open`.
    UpgradeTimeout,
    /// The peer broke this rule of the protocol, and was sent [`CloseCode::PROTOCOL_ERROR`].
    ProtocolError(&'static str),
    /// The peer sent text that is not UTF-8, and was sent [`CloseCode::INVALID_DATA`].
    InvalidText,
    /// The peer passed the message limit, and was sent [`CloseCode::MESSAGE_TOO_BIG`].
    MessageLimit,
    /// The peer did not answer a ping.
    PingTimeout,
    /// The peer did not answer this side's close frame.
    CloseTimeout,
    /// The connection ended with no closing handshake, which a browser reports as code 1006. This is also
    /// the reason if a session panicked, or if a limit or a timeout dropped output.
    Connection(CloseReason),
}

impl fmt::Display for WsCloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            WsCloseReason::Closed(code) => write!(f, "closed by this side, with code {code}"),
            WsCloseReason::PeerClosed { code: None, .. } => f.write_str("closed by the peer"),
            WsCloseReason::PeerClosed { code: Some(code), reason } => {
                write!(f, "closed by the peer, with code {code} and the reason {reason:?}")
            }
            WsCloseReason::Refused { status, .. } => write!(f, "the upgrade was refused: {status}"),
            WsCloseReason::BadUpgrade(cause) => write!(f, "the upgrade failed: {cause}"),
            WsCloseReason::UpgradeTimeout => f.write_str("the upgrade took too long"),
            WsCloseReason::ProtocolError(cause) => write!(f, "the peer sent {cause}"),
            WsCloseReason::InvalidText => f.write_str("the peer sent text that is not UTF-8"),
            WsCloseReason::MessageLimit => f.write_str("the peer sent too long a message"),
            WsCloseReason::PingTimeout => f.write_str("the peer did not answer a ping"),
            WsCloseReason::CloseTimeout => f.write_str("the peer did not answer the close frame"),
            WsCloseReason::Connection(why) => write!(f, "the connection ended: {why}"),
        }
    }
}

impl Error for WsCloseReason {}
