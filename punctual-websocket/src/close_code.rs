//! The status code in a close frame.

use std::fmt;

use tungstenite::protocol::frame::coding;

/// A status code that may be sent in a close frame (RFC 6455, section 7.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CloseCode(u16);

impl CloseCode {
    /// 1000: the connection has served its purpose.
    pub const NORMAL: CloseCode = CloseCode(1000);
    /// 1001: the server is shutting down, or the user has left the page.
    pub const GOING_AWAY: CloseCode = CloseCode(1001);
    /// 1002: the peer broke the protocol.
    pub const PROTOCOL_ERROR: CloseCode = CloseCode(1002);
    /// 1003: the peer sent text where only binary is understood, or the reverse.
    pub const UNSUPPORTED_DATA: CloseCode = CloseCode(1003);
    /// 1007: a message's contents do not fit its type, such as text that is not UTF-8.
    pub const INVALID_DATA: CloseCode = CloseCode(1007);
    /// 1008: the peer broke one of the application's rules.
    pub const POLICY_VIOLATION: CloseCode = CloseCode(1008);
    /// 1009: a message was too large.
    pub const MESSAGE_TOO_BIG: CloseCode = CloseCode(1009);
    /// 1011: this side has failed.
    pub const INTERNAL_ERROR: CloseCode = CloseCode(1011);

    /// IANA has registered this one, but tungstenite does not know it.
    const BAD_GATEWAY: CloseCode = CloseCode(1014);

    /// Returns `None` unless `code` is from 1000 to 1003, 1007 to 1014, or 3000 to 4999. Those from 4000 are
    /// for your own use.
    pub fn new(code: u16) -> Option<CloseCode> {
        let is_allowed =
            coding::CloseCode::from(code).is_allowed() || code == CloseCode::BAD_GATEWAY.0;
        is_allowed.then_some(CloseCode(code))
    }
}

impl From<CloseCode> for u16 {
    fn from(code: CloseCode) -> u16 {
        code.0
    }
}

impl fmt::Display for CloseCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
