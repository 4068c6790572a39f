//! What a user writes to change a connection's bytes in both directions.

use std::any::Any;
use std::io;

use crate::BlockingPool;

/// Transforms a connection's bytes in both directions, as TLS or compression does.
///
/// Every way of sending goes through [`encode`](Self::encode), and the session sees only what has
/// come out of [`decode`](Self::decode). A filter does no I/O of its own: it works on the buffers
/// that it is given. It must be `Send`, because it moves with its connection, and it is dropped
/// just before the session's `on_close`.
///
/// Give one to every connection with a builder's [`filter`](super::TcpServerBuilder::filter), or to
/// an open connection with [`add_filter`](super::Connection::add_filter).
///
/// An error from any method closes the connection with that error, and a panic closes it too. No
/// timer can fire during a call, so keep each to some microseconds, and [`offload`](Self::offload)
/// slow decoding.
///
/// Bytes that are buffered in or between filters count towards the water marks, the send limit and the
/// server's memory budget. They count towards the input limit too, with an extra 128 KiB allowed, so that a
/// small limit does not reject a whole TLS record.
///
/// # What a filter changes
///
/// A session and its peer see the same bytes, and the session the same reason for the end, with any filters
/// or none. End markers make three exceptions:
///
/// - They show that a peer has left in order, where a plain connection has only a failed write, and closes
///   with `Error`.
/// - Their absence shows the peer that a timeout or a limit ended the stream, where a plain peer sees an
///   ordinary end.
/// - A marker is data, so a peer that has left answers ours with a reset.
///
/// Also, neither an `abort` nor the end of a shutdown's grace period waits for a filter that is working off
/// the loop. The output that waits for that filter is dropped, and the session may get `on_close` without
/// `on_shutdown`.
///
/// # Examples
///
/// ```
/// use std::io::{self, Read, Write};
/// use punctual::net::{Connection, Decoded, Filter, Session, TcpServer};
///
/// /// Inverts every bit on the wire.
/// struct Invert;
///
/// impl Filter for Invert {
///     fn decode(&mut self, input: &mut [u8], out: &mut Decoded) -> io::Result<usize> {
///         out.data.extend(input.iter().map(|byte| !byte));
///         Ok(input.len())
///     }
///
///     fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
///         wire.extend(data.iter().map(|byte| !byte));
///         Ok(())
///     }
/// }
///
/// struct Shout;
///
/// impl Session for Shout {
///     fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
///         conn.send(&data.to_ascii_uppercase());
///         data.len()
///     }
/// }
///
/// let pool = punctual::Pool::new(1)?;
/// let server = TcpServer::bind("127.0.0.1:0")?.filter(|| Invert).serve(&pool, || Shout)?;
///
/// let mut client = std::net::TcpStream::connect(server.local_addr())?;
/// # client.set_read_timeout(Some(std::time::Duration::from_secs(30)))?;
/// client.write_all(&[!b'h', !b'i'])?;
/// let mut reply = [0; 2];
/// client.read_exact(&mut reply)?;
/// assert_eq!(reply, [!b'H', !b'I']);
/// # Ok::<(), io::Error>(())
/// ```
#[allow(unused_variables)]
pub trait Filter: Any + Send {
    /// Decodes some of the peer's bytes into `out`, and returns how many bytes of `input` it used.
    ///
    /// It is called repeatedly until it neither uses nor produces anything, so it can take one
    /// record at a time. The unused bytes are then kept, with any changes that it made to them, and
    /// offered again when more arrive.
    ///
    /// The first call comes as soon as the filter is in place, even with no input, so that the
    /// filter can start a handshake.
    ///
    /// # Errors
    ///
    /// An error closes the connection. What was already put in `out` is still delivered and sent.
    fn decode(&mut self, input: &mut [u8], out: &mut Decoded) -> io::Result<usize>;

    /// Appends the encoded form of `data` to `wire`.
    ///
    /// `data` has from 1 byte to 16 KiB, and need not match the session's sends, which may have
    /// been joined or split. This is not called during the handshake.
    ///
    /// Do not hold `data` back to wait for more, since none may come: a compressor must flush here.
    ///
    /// # Errors
    ///
    /// An error closes the connection.
    fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()>;

    /// Called when the session will send no more. Appends the protocol's end marker to `wire`, if
    /// it has one.
    ///
    /// This is not called if the connection is aborted, fails, times out or passes a limit.
    ///
    /// # Errors
    ///
    /// An error closes the connection.
    fn finish(&mut self, wire: &mut Vec<u8>) -> io::Result<()> {
        Ok(())
    }

    /// Called if the peer's stream ends before the filter has set [`Decoded::is_last`]. `unused` is
    /// the input that `decode` has not used.
    ///
    /// Returns whether the stream may end there. If so the session gets `on_eof`, and if not, the
    /// connection closes as [`Truncated`](crate::net::CloseReason::Truncated). By default it may
    /// end if `unused` is empty.
    fn may_end(&self, unused: &[u8]) -> bool {
        unused.is_empty()
    }

    /// Whether the filter's handshake is still in progress. Once this has returned `false`, it is
    /// not called again.
    ///
    /// During the handshake the session gets no input, its sends are queued, and the [time
    /// limit](super::TcpServerBuilder::handshake_timeout) runs.
    fn is_handshaking(&self) -> bool {
        false
    }

    /// Called before each `decode`, with the same input, to choose where that runs.
    ///
    /// If it returns a pool, `decode` runs on one of the pool's threads, and this connection waits
    /// while the loop goes on. A [background](BlockingPool::background) pool suits CPU-heavy work,
    /// such as signing. By default `decode` runs on the loop.
    ///
    /// # Errors
    ///
    /// An error closes the connection, which is how a filter refuses work under overload.
    fn offload(&mut self, input: &[u8]) -> io::Result<Option<BlockingPool>> {
        Ok(None)
    }

    /// How many of the peer's bytes the filter holds in buffers of its own, with any room that it has
    /// reserved for more. They count against the input limit and the server's memory budget.
    fn held_input(&self) -> usize {
        0
    }

    /// How many bytes for the peer the filter holds in buffers of its own. They count as
    /// [queued](super::Connection::queued_bytes), for the water marks, the send limit and the
    /// memory budget.
    fn held_output(&self) -> usize {
        0
    }
}

/// The output of [`Filter::decode`]. The buffers may already hold bytes, so only append to them.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Decoded {
    /// Decoded bytes for the session.
    pub data: Vec<u8>,
    /// Bytes to send to the peer, such as the next message of a handshake. They do not go through
    /// this filter's `encode`.
    pub reply: Vec<u8>,
    /// Set this when the peer has said that it will send no more. The session gets `on_eof` after
    /// `data`, and `decode` is not called again. The peer may then leave without an error.
    pub is_last: bool,
}
