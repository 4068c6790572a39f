//! Reaching a connection from any thread.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::Connection;
use super::driver::{Driver, Mailbox, SendError};
use super::session::Session;
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::machine::SessionState;

/// Reaches one connection from any thread, even after it has moved to another loop.
///
/// Get one from [`Connection::sender`]. It is cheap to clone, and its methods never wait for the
/// peer or the loop. It does not keep the connection open, and dropping it does not close the
/// connection.
///
/// Requests made through a connection's senders are carried out in the order they were made, so a
/// close waits behind the data. They are carried out after the call returns, even on the
/// connection's own loop, so what the session sends directly can overtake them.
///
/// `Ok` means that a request was queued, not that the peer received it. Sending faster than the
/// peer reads closes the connection at the send limit; watch [`queued_bytes`](Self::queued_bytes)
/// to avoid that.
///
/// # Examples
///
/// ```
/// use std::io::Read;
/// use std::sync::mpsc;
/// use std::time::Duration;
/// use punctual::net::{Connection, SendError, Sender, Session, TcpServer};
///
/// struct Viewer(mpsc::Sender<Sender>);
///
/// impl Session for Viewer {
///     fn on_open(&mut self, conn: &mut Connection<'_>) {
///         _ = self.0.send(conn.sender());
///     }
///
///     fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
///         data.len()
///     }
/// }
///
/// let pool = punctual::Pool::new(1)?;
/// let (joined, viewers) = mpsc::channel();
/// let server = TcpServer::bind("127.0.0.1:0")?.serve(&pool, move || Viewer(joined.clone()))?;
/// let mut client = std::net::TcpStream::connect(server.local_addr())?;
/// # client.set_read_timeout(Some(Duration::from_secs(30)))?;
///
/// let viewer = viewers.recv_timeout(Duration::from_secs(30)).unwrap();
/// viewer.send(b"news")?;
/// viewer.close();
/// assert_eq!(viewer.send(b"too late"), Err(SendError::Closed));
///
/// let mut received = String::new();
/// client.read_to_string(&mut received)?;
/// assert_eq!(received, "news");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Sender {
    mailbox: Arc<Mailbox>,
    session_type: TypeId,
}

impl Sender {
    pub(super) fn new(driver: &mut Driver<'_>) -> Sender {
        let mailbox = Arc::clone(driver.mailbox());
        Sender { mailbox, session_type: driver.conn.owner.session_type().id }
    }

    /// Whether the session has had `on_open`.
    pub(in crate::net::tcp) fn has_opened(&self) -> bool {
        self.mailbox.session_state() == SessionState::Open
    }

    /// The connection's id.
    pub fn id(&self) -> ConnectionId {
        self.mailbox.id
    }

    /// Sends a copy of `bytes`.
    ///
    /// # Errors
    ///
    /// See [`SendError`].
    pub fn send(&self, bytes: &[u8]) -> Result<(), SendError> {
        self.send_bytes(Bytes::copy_from_slice(bytes))
    }

    /// Like [`send`](Self::send), but `bytes` is shared, not copied.
    ///
    /// # Errors
    ///
    /// As for `send`.
    pub fn send_bytes(&self, bytes: Bytes) -> Result<(), SendError> {
        self.mailbox.send(bytes)
    }

    /// Runs `f` on the connection's loop, unless the connection closes first. A panic in `f`
    /// closes the connection.
    ///
    /// # Errors
    ///
    /// See [`SendError`].
    pub fn post(
        &self,
        f: impl FnOnce(&mut Connection<'_>) + Send + 'static,
    ) -> Result<(), SendError> {
        self.mailbox.post(Box::new(|_, conn| f(conn)))
    }

    /// Like [`post`](Self::post), but `f` is lent the session too. `S` must be the session's type.
    ///
    /// # Errors
    ///
    /// As for `post`, and `WrongSession` if the session is not an `S`.
    pub fn post_session<S: Session>(
        &self,
        f: impl FnOnce(&mut S, &mut Connection<'_>) + Send + 'static,
    ) -> Result<(), SendError> {
        if self.session_type != TypeId::of::<S>() {
            return Err(SendError::WrongSession);
        }
        self.mailbox.post(Box::new(|session, conn| {
            // The type was checked above, but an orphan has only a stand-in for its session.
            if let Some(session) = (session as &mut dyn Any).downcast_mut() {
                f(session, conn);
            }
        }))
    }

    /// Closes the connection as [`Connection::close`] does, after the requests made before this
    /// one. Later requests are refused.
    pub fn close(&self) {
        self.mailbox.ask_to_close();
    }

    /// Whether sends are refused.
    pub fn is_closed(&self) -> bool {
        !self.mailbox.accepts_data()
    }

    /// About how many bytes are waiting for the peer. Hold back while this is high, to stay clear
    /// of the send limit.
    pub fn queued_bytes(&self) -> usize {
        self.mailbox.queued_bytes()
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sender").field(&self.id()).finish()
    }
}
