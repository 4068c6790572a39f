//! Reaching a WebSocket from its own loop.

use punctual::Context;
use punctual::net::ConnectionId;

use super::WebSocket;
use super::adapter::WsAdapter;
use super::session::WsSession;

/// Identifies one WebSocket. It stays the same when the connection moves, and is never reused.
///
/// Get it from [`WebSocket::id`], or with `into` from the [`ConnectionId`] that a session factory is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WsId(ConnectionId);

impl WsId {
    /// Lends the session and its WebSocket to `f`, from a timer or any other callback on its loop. A panic
    /// in `f` closes the connection.
    ///
    /// Returns `None` if the WebSocket has not opened, has ended or is on another loop, or if its session is
    /// not an `S` or is the one that is running. A [`WsSender`](super::WsSender) reaches it anywhere.
    pub fn with_session<S: WsSession, R>(
        self,
        cx: &mut Context,
        f: impl FnOnce(&mut S, &mut WebSocket<'_, '_>) -> R,
    ) -> Option<R> {
        self.0.with_session(cx, |adapter: &mut WsAdapter<S>, conn| adapter.with_session(conn, f))?
    }
}

impl From<ConnectionId> for WsId {
    fn from(id: ConnectionId) -> WsId {
        WsId(id)
    }
}

impl From<WsId> for ConnectionId {
    fn from(id: WsId) -> ConnectionId {
        id.0
    }
}
