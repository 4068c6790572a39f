//! What a user writes for each connection.

use std::any::Any;
use std::io;

use super::Connection;
use crate::Context;
use crate::net::CloseReason;
use crate::net::tcp::limits::{AfterTimeout, TimeoutKind};

/// The protocol and state of one connection. Only [`on_data`](Self::on_data) is required.
///
/// A [`TcpServer`](crate::net::TcpServer) or [`TcpClient`](crate::net::TcpClient) makes one session for each
/// connection, and calls it in this order:
///
/// - [`on_open`](Self::on_open), unless connecting or a handshake fails first;
/// - `on_data` and the other methods, as things happen;
/// - [`on_close`](Self::on_close), exactly once, after which the session is dropped.
///
/// The methods run on the connection's loop, and never inside one another. A session needs no
/// locks, and need not be `Send` unless it [moves](Connection::move_to). No timer on that loop can
/// fire during a call, so do not block, and handle one message in each call.
///
/// A panic in a method closes this connection only, with [`Panicked`](CloseReason::Panicked).
///
/// # Examples
///
/// TCP delivers bytes in arbitrary pieces. This session adds up four-byte numbers, and leaves a
/// partial one for the connection to keep:
///
/// ```
/// use std::io::{Read, Write};
/// use std::net::{Shutdown, TcpStream};
/// use punctual::net::{Connection, Session, TcpServer};
///
/// struct Sum(u64);
///
/// impl Session for Sum {
///     fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
///         let Some(number) = data.first_chunk() else { return 0 };
///         self.0 += u64::from(u32::from_be_bytes(*number));
///         4
///     }
///
///     fn on_eof(&mut self, conn: &mut Connection<'_>) {
///         conn.send(self.0.to_string().as_bytes());
///         conn.close();
///     }
/// }
///
/// let pool = punctual::Pool::new(1)?;
/// let server = TcpServer::bind("127.0.0.1:0")?.serve(&pool, || Sum(0))?;
///
/// let mut client = TcpStream::connect(server.local_addr())?;
/// # client.set_read_timeout(Some(std::time::Duration::from_secs(30)))?;
/// client.write_all(&[0, 0, 0, 40, 0, 0])?;
/// client.write_all(&[0, 2])?;
/// client.shutdown(Shutdown::Write)?;
/// let mut reply = String::new();
/// client.read_to_string(&mut reply)?;
/// assert_eq!(reply, "42");
/// # Ok::<(), std::io::Error>(())
/// ```
#[allow(unused_variables)]
pub trait Session: Any {
    /// The connection is open, and any [filters](crate::net::Filter) from its builder have made their handshakes.
    fn on_open(&mut self, conn: &mut Connection<'_>) {}

    /// A filter that was [added](Connection::add_filter) to the open connection has made its handshake.
    fn on_handshake(&mut self, conn: &mut Connection<'_>) {}

    /// Bytes have arrived. Returns how many of them the session used, from the front of `data`.
    ///
    /// If it used some, it is called again at once with the rest, so it can take one message at a
    /// time. If it used none, the connection keeps the bytes, up to the [input
    /// limit](crate::net::TcpServerBuilder::input_limit), and offers them again when more arrive.
    /// Returning more than `data.len()` counts as a panic of the session.
    ///
    /// With a [`Framing`](crate::net::Framing), `data` is one whole message, and the return value is
    /// ignored.
    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize;

    /// The connection was [backed up](Connection::is_backed_up), and no longer is.
    fn on_drain(&mut self, conn: &mut Connection<'_>) {}

    /// The peer has finished sending. By default this [closes the connection when the session's work is
    /// done](Connection::close_when_done); if it does not, the session can go on sending.
    ///
    /// [`Connection::take_input`] returns any bytes that `on_data` left unused.
    fn on_eof(&mut self, conn: &mut Connection<'_>) {
        conn.close_when_done();
    }

    /// One of the connection's timeouts has passed. By default that closes the connection.
    ///
    /// To ping a quiet peer, send the ping and return [`Wait`](AfterTimeout::Wait). If the peer has
    /// not answered by the next timeout, return [`Close`](AfterTimeout::Close).
    ///
    /// `Close` drops whatever is still queued, even a goodbye that was sent from here. To have the
    /// queue sent first, call [`close`](Connection::close) and return `Wait`.
    ///
    /// `Wait` restarts the timeout that has passed. A timeout fires only after the loop has handled the
    /// input that arrived before it, including any that a filter is decoding on another thread.
    fn on_timeout(&mut self, conn: &mut Connection<'_>, kind: TimeoutKind) -> AfterTimeout {
        AfterTimeout::Close
    }

    /// The server is [shutting down](crate::net::TcpServer::shutdown), and the session has been offered the
    /// input that had arrived, unless it has paused reading. By default this [closes the connection when
    /// the session's work is done](Connection::close_when_done). A session that does not close here has
    /// until the end of the grace period.
    ///
    /// This is not called when the loop itself is dropped. The session then gets only `on_close`.
    fn on_shutdown(&mut self, conn: &mut Connection<'_>) {
        conn.close_when_done();
    }

    /// The connection is about to [move](Connection::move_to) to another loop, or to be handed to
    /// another process. Release here whatever the session has on this loop, apart from the connection's
    /// own timers.
    fn on_leave(&mut self, conn: &mut Connection<'_>) {}

    /// The connection has come to its new loop or process, or is back because that refused it.
    fn on_arrive(&mut self, conn: &mut Connection<'_>) {}

    /// A new process wants the connection, in a handover. Returns the session's state, of up to 1 MiB,
    /// for that process's [`restore`](Self::restore). By default it returns `None`, which keeps the
    /// connection here. It may be asked several times, and must change nothing.
    ///
    /// If the connection is to go, [`on_leave`](Self::on_leave) follows. Then the session gets `on_close`
    /// with [`HandedOver`](CloseReason::HandedOver), or `on_arrive` if the connection stays after all.
    ///
    /// A few sessions are saved only so that the new process can try their states first. Those get no other
    /// call for it.
    fn save(&self, conn: &mut Connection<'_>) -> Option<Vec<u8>> {
        None
    }

    /// Gives a newly made session the state that the old process [saved](Self::save). If the
    /// connection does not come, as when the state is only being tried, the session then gets only `on_close`.
    ///
    /// # Errors
    ///
    /// An error, which is the default, leaves the connection with the old process.
    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        Err(crate::net::sessions::cannot_restore())
    }

    /// The connection of a [restored](Self::restore) session is now this process's. This takes the place of
    /// `on_open`, so set the session's timers and subscriptions again here. `on_arrive` follows.
    fn on_restored(&mut self, conn: &mut Connection<'_>) {}

    /// The connection is over. This is called exactly once and last, even after a panic or when the
    /// loop is dropped.
    ///
    /// If the peer closes or resets the connection, the session first receives what the peer sent before
    /// that, even if a write fails meanwhile. Windows discards such input after a reset. A half-closed
    /// connection notices a reset too.
    ///
    /// When the loop is dropped, the reason is [`Shutdown`](CloseReason::Shutdown), and the loop then waits
    /// for the queued output, for up to its [`drain_timeout`](crate::Builder::drain_timeout).
    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {}
}
