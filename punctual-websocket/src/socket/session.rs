//! What a user writes for each WebSocket.

use punctual::Context;
use punctual::net::{AfterTimeout, Connection, TimeoutKind};

use super::WebSocket;
use crate::close_code::CloseCode;
use crate::close_reason::WsCloseReason;
use crate::handshake::{Answer, Upgrade};
use crate::message::Message;

/// The protocol and state of one WebSocket. Only [`on_message`](Self::on_message) is required.
///
/// The methods are called in this order:
///
/// - on a server, [`on_request`](Self::on_request), if a valid request arrives;
/// - [`on_open`](Self::on_open), if the upgrade succeeds;
/// - `on_message` and the other methods, as things happen;
/// - [`on_close`](Self::on_close), exactly once.
///
/// The rules of a TCP [`Session`](punctual::net::Session) apply: the methods run on the connection's loop,
/// never inside one another, and must not block. A panic closes this connection only.
#[allow(unused_variables)]
pub trait WsSession: 'static {
    /// A client asks to upgrade. By default it is accepted, with no subprotocol.
    ///
    /// A browser lets any page connect, and sends your site's cookies. If you rely on those, refuse a request
    /// whose `Origin` header is not yours.
    ///
    /// This must answer at once. For a slow check, accept, pause reading, and close with
    /// [`POLICY_VIOLATION`](CloseCode::POLICY_VIOLATION) if the check fails.
    fn on_request(&mut self, conn: &Connection<'_>, request: &Upgrade) -> Answer {
        Answer::accept()
    }

    /// The WebSocket is open. If the session [moves](WebSocket::move_to) from here, it gets even its first
    /// message on the new loop.
    fn on_open(&mut self, ws: &mut WebSocket<'_, '_>, upgrade: &Upgrade) {}

    /// A whole message has arrived. To keep it, clone it, which copies nothing.
    fn on_message(&mut self, ws: &mut WebSocket<'_, '_>, message: &Message);

    /// The connection was [backed up](WebSocket::is_backed_up), and no longer is.
    fn on_drain(&mut self, ws: &mut WebSocket<'_, '_>) {}

    /// One of the TCP builder's timeouts has passed, as for a [TCP
    /// session](punctual::net::Session::on_timeout). By default that drops the connection.
    fn on_timeout(&mut self, ws: &mut WebSocket<'_, '_>, kind: TimeoutKind) -> AfterTimeout {
        AfterTimeout::Close
    }

    /// The server is [shutting down](punctual::net::TcpServer::shutdown). By default this closes with
    /// [`GOING_AWAY`](CloseCode::GOING_AWAY). A session that does not close here has until the end of the
    /// grace period.
    ///
    /// If the grace period ends before the peer has answered, the close reason is `Connection`.
    fn on_shutdown(&mut self, ws: &mut WebSocket<'_, '_>) {
        ws.close(CloseCode::GOING_AWAY, "");
    }

    /// The connection is about to [move](WebSocket::move_to), with its timers and feeds. Release here
    /// anything else that the session has on this loop.
    fn on_leave(&mut self, ws: &mut WebSocket<'_, '_>) {}

    /// The connection has moved to its new loop, or is back on the old one because the new one refused it.
    fn on_arrive(&mut self, ws: &mut WebSocket<'_, '_>) {}

    /// The connection is over. This is called exactly once and last, even if there was no `on_open`.
    fn on_close(&mut self, cx: &mut Context, why: WsCloseReason) {}
}
