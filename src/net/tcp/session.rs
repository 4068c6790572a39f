//! What a user writes for each connection.

use std::any::Any;

use super::{CloseReason, Connection};
use crate::Context;

/// The protocol of one connection. Its methods run on the connection's loop, one at a time.
///
/// A panic in one of them closes this connection only.
#[allow(unused_variables)]
pub trait Session: Any {
    /// The connection is open.
    fn on_open(&mut self, conn: &mut Connection<'_>) {}

    /// Bytes have arrived. Returns how many of them it used.
    ///
    /// If it used some, the rest is offered again at once, so it can take one message at a time.
    /// If it used none, the rest is offered again with what arrives next.
    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize;

    /// The connection was [backed up](Connection::is_backed_up), and no longer is.
    fn on_drain(&mut self, conn: &mut Connection<'_>) {}

    /// The peer has finished sending. Unless this closes it, the connection can go on sending.
    ///
    /// Bytes that `on_data` left unused are in [`Connection::take_input`].
    fn on_eof(&mut self, conn: &mut Connection<'_>) {
        conn.close();
    }

    /// Its server is [shutting down](super::TcpServer::shutdown). A session that does not close here
    /// has until the deadline to finish.
    fn on_shutdown(&mut self, conn: &mut Connection<'_>) {
        conn.close();
    }

    /// The connection is about to [move](Connection::move_to). Cancel the session's timers here.
    fn on_leave(&mut self, conn: &mut Connection<'_>) {}

    /// The connection has moved, or has come back because its target refused it. Arm the
    /// session's timers again here.
    fn on_arrive(&mut self, conn: &mut Connection<'_>) {}

    /// The connection is over. This comes exactly once and last, after a panic or at shutdown too.
    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {}
}
