//! Reaching a WebSocket from any thread.

use std::fmt;
use std::sync::Arc;

use punctual::net::SendError;

use super::adapter::WsAdapter;
use super::gate::Gate;
use super::id::WsId;
use super::session::WsSession;
use super::{Reach, WebSocket};
use crate::close_code::CloseCode;
use crate::message::Message;

/// Reaches one WebSocket from any thread, even after it has moved to another loop.
///
/// It works as a TCP [`Sender`](punctual::net::Sender) does: it is cheap to clone, never waits, and carries out
/// requests in order. A message that it has accepted goes out before the close frame, whichever side closes.
/// What the session sends directly can overtake it.
#[derive(Clone)]
pub struct WsSender {
    pub(super) gate: Arc<Gate>,
    pub(super) reach: &'static Reach,
}

impl WsSender {
    /// The WebSocket's id.
    pub fn id(&self) -> WsId {
        self.gate.sender.id().into()
    }

    /// Sends `message`, without copying it.
    ///
    /// # Errors
    ///
    /// `Closed` once either side has begun to close, or `Limit` if this would pass the send limit.
    pub fn send(&self, message: &Message) -> Result<(), SendError> {
        self.gate.pass(|sender| sender.send_bytes(message.frame().clone()))
    }

    /// Runs `f` on the WebSocket's loop, unless the connection ends first. A panic in `f` closes it.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send).
    pub fn post(
        &self,
        f: impl FnOnce(&mut WebSocket<'_, '_>) + Send + 'static,
    ) -> Result<(), SendError> {
        (self.reach.post)(self.sender_for_posts()?, Box::new(f))
    }

    /// Like [`post`](Self::post), but `f` is lent the session too. `S` must be the session's type.
    ///
    /// # Errors
    ///
    /// As for `post`, and `WrongSession` if the session is not an `S`.
    pub fn post_session<S: WsSession>(
        &self,
        f: impl FnOnce(&mut S, &mut WebSocket<'_, '_>) + Send + 'static,
    ) -> Result<(), SendError> {
        self.sender_for_posts()?.post_session(|adapter: &mut WsAdapter<S>, conn| {
            adapter.with_session(conn, f);
        })
    }

    /// Closes as [`WebSocket::close`] does, after the requests made before this one. Later ones are refused.
    pub fn close(&self, code: CloseCode, reason: &str) {
        if self.gate.shut() {
            let reason = reason.to_owned();
            // This fails only if the connection is ending already.
            _ = (self.reach.post)(&self.gate.sender, Box::new(move |ws| ws.close(code, &reason)));
        }
    }

    /// Whether sends are refused.
    pub fn is_closed(&self) -> bool {
        !self.gate.is_open() || self.gate.sender.is_closed()
    }

    /// About how many bytes are waiting for the peer. Hold back while this is high, to stay clear of the
    /// send limit.
    pub fn queued_bytes(&self) -> usize {
        self.gate.sender.queued_bytes()
    }

    /// A post is not made under the gate's lock, since a refused closure's destructor is the user's code.
    fn sender_for_posts(&self) -> Result<&punctual::net::Sender, SendError> {
        if self.gate.is_open() { Ok(&self.gate.sender) } else { Err(SendError::Closed) }
    }
}

impl fmt::Debug for WsSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WsSender").field(&self.id()).finish()
    }
}
