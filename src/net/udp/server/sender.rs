//! Reaching a session from any thread.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::id::PeerId;
use super::mailbox::{Mail, Mailbox, Request};
use super::parcel::Room;
use super::peer::Peer;
use super::session::UdpSession;
use super::shard::Shard;
use crate::Context;
use crate::net::SendError;

/// Reaches one UDP session from any thread, even after it has moved to another loop.
///
/// Get one from [`Peer::sender`]. It is cheap to clone, and its methods never wait for the loop. It does
/// not keep the session open, and dropping it does not close the session.
///
/// Requests made through a session's senders are carried out in the order they were made, so a close
/// waits behind the data. They are carried out after the call returns, even on the session's own loop, so
/// what the session sends directly can overtake them.
///
/// # Errors
///
/// A request fails with [`Closed`](SendError::Closed) once the session has closed. It fails with
/// [`Limit`](SendError::Limit) while 16 MiB are waiting in all of the server's senders together. The
/// session then stays open, and a later request may succeed.
///
/// # Examples
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
/// use punctual::net::{Peer, PeerSender, UdpServer, UdpSession};
///
/// struct Viewer(mpsc::Sender<PeerSender>);
///
/// impl UdpSession for Viewer {
///     fn on_datagram(&mut self, peer: &mut Peer<'_>, _: &[u8]) {
///         _ = self.0.send(peer.sender());
///     }
/// }
///
/// let pool = punctual::Pool::new(1)?;
/// let (joined, viewers) = mpsc::channel();
/// let server = UdpServer::bind("127.0.0.1:0")?.serve(&pool, move || Viewer(joined.clone()))?;
/// let client = std::net::UdpSocket::bind("127.0.0.1:0")?;
/// # client.set_read_timeout(Some(Duration::from_secs(30)))?;
/// client.send_to(b"join", server.local_addr())?;
///
/// let viewer = viewers.recv_timeout(Duration::from_secs(30)).unwrap();
/// viewer.send(b"news")?;
///
/// let mut received = [0; 4];
/// client.recv(&mut received)?;
/// assert_eq!(&received, b"news");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct PeerSender {
    pub(super) mailbox: Arc<Mailbox>,
}

impl Peer<'_> {
    /// Returns a handle that reaches this session from any thread.
    pub fn sender(&self) -> PeerSender {
        PeerSender { mailbox: Arc::clone(&self.state.mailbox) }
    }
}

impl PeerSender {
    /// The session's id.
    pub fn id(&self) -> PeerId {
        self.mailbox.id
    }

    /// Sends a copy of `data` as one datagram, by the session's standing route.
    ///
    /// # Errors
    ///
    /// `Closed` or `Limit`.
    pub fn send(&self, data: &[u8]) -> Result<(), SendError> {
        let room = self.reserve(data.len())?;
        self.push(Request::Send(Bytes::copy_from_slice(data), room))
    }

    /// Like [`send`](Self::send), but `data` is shared, not copied.
    ///
    /// # Errors
    ///
    /// As for `send`.
    pub fn send_bytes(&self, data: Bytes) -> Result<(), SendError> {
        let room = self.reserve(data.len())?;
        self.push(Request::Send(data, room))
    }

    /// Runs `f` on the session's loop, unless the session closes first. A panic in `f` ends the session.
    ///
    /// # Errors
    ///
    /// As for `send`.
    pub fn post(&self, f: impl FnOnce(&mut Peer<'_>) + Send + 'static) -> Result<(), SendError> {
        self.post_call(|_, peer| f(peer))
    }

    /// Like [`post`](Self::post), but `f` is lent the session too. `S` must be the session's type.
    ///
    /// # Errors
    ///
    /// As for `send`, and `WrongSession` if the session is not an `S`.
    pub fn post_session<S: UdpSession>(
        &self,
        f: impl FnOnce(&mut S, &mut Peer<'_>) + Send + 'static,
    ) -> Result<(), SendError> {
        if self.mailbox.office.session_type != TypeId::of::<S>() {
            return Err(SendError::WrongSession);
        }
        self.post_call(|session, peer| {
            let session = (session as &mut dyn Any).downcast_mut();
            f(session.expect("its type was checked when this was posted"), peer);
        })
    }

    /// Ends the session as [`Peer::close`] does, after the requests made before this one. Later requests
    /// are refused.
    pub fn close(&self) {
        // An error means that it is closing already.
        _ = self.push(Request::Close);
    }

    /// Whether requests are refused for good.
    pub fn is_closed(&self) -> bool {
        !self.mailbox.accepts_requests()
    }

    fn post_call(
        &self,
        f: impl FnOnce(&mut dyn UdpSession, &mut Peer<'_>) + Send + 'static,
    ) -> Result<(), SendError> {
        let room = self.reserve(size_of_val(&f))?;
        let id = self.id();
        let call = move |cx: &mut Context| {
            if let Some((shard, entry)) = Shard::find_session(cx, id) {
                shard.call(cx, &entry, None, f);
            }
        };
        self.push(Request::Post(Box::new(call), room))
    }

    fn reserve(&self, len: usize) -> Result<Room, SendError> {
        match self.mailbox.office.request_budget.reserve(len) {
            Some(room) => Ok(room),
            None if self.is_closed() => Err(SendError::Closed),
            None => Err(SendError::Limit),
        }
    }

    fn push(&self, request: Request) -> Result<(), SendError> {
        self.mailbox.push(Mail::Request(request)).map_err(|_| SendError::Closed)
    }
}

impl fmt::Debug for PeerSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PeerSender").field(&self.id()).finish()
    }
}
