//! What a user writes for each peer of a UDP server.

use std::any::Any;
use std::io;

use super::key::SessionKey;
use super::peer::Peer;
use crate::Context;
use crate::net::CloseReason;

/// The protocol and state for one peer of a [`UdpServer`](crate::net::UdpServer), or for the server of a
/// [`UdpClient`](crate::net::UdpClient). Only [`on_datagram`](Self::on_datagram) is required.
///
/// A peer's first datagram makes the session, which gets [`on_open`](Self::on_open) and then that
/// datagram. UDP has no close, so the session lasts until it calls [`Peer::close`], the peer is
/// silent for the [idle timeout](crate::net::UdpServerBuilder::idle_timeout), or the server shuts down.
/// It then gets [`on_close`](Self::on_close) and is dropped. If the peer sends again, a new session
/// starts.
///
/// A session's methods run on its loop, and never inside one another. So it needs no locks, and need not
/// be `Send` unless it [moves](Peer::move_to). A panic in a method ends this session only.
///
/// # Examples
///
/// ```
/// use punctual::net::{Peer, UdpServer, UdpSession};
///
/// /// Tells each peer how many datagrams it has sent.
/// struct Count(u8);
///
/// impl UdpSession for Count {
///     fn on_datagram(&mut self, peer: &mut Peer<'_>, _: &[u8]) {
///         self.0 = self.0.wrapping_add(1);
///         peer.send(&[self.0]);
///     }
/// }
///
/// let pool = punctual::Pool::new(1)?;
/// let server = UdpServer::bind("127.0.0.1:0")?.serve(&pool, || Count(0))?;
///
/// let ask = |client: &std::net::UdpSocket| {
/// #   client.set_read_timeout(Some(std::time::Duration::from_secs(30)))?;
///     let mut count = [0];
///     client.send_to(b"?", server.local_addr())?;
///     client.recv(&mut count).map(|_| count[0])
/// };
/// let ann = std::net::UdpSocket::bind("127.0.0.1:0")?;
/// let bob = std::net::UdpSocket::bind("127.0.0.1:0")?;
/// assert_eq!([ask(&ann)?, ask(&ann)?, ask(&bob)?], [1, 2, 1]);
/// # Ok::<(), std::io::Error>(())
/// ```
#[allow(unused_variables)]
pub trait UdpSession: Any {
    /// The peer's first datagram has arrived, and is delivered next. For a client, the socket is ready.
    fn on_open(&mut self, peer: &mut Peer<'_>) {}

    /// A datagram has arrived. What `peer` sends during this call goes to that datagram's source.
    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]);

    /// A datagram of this size was not sent, because it is too large for the standing route's path. See
    /// [`dont_fragment`](crate::net::UdpSocketBuilder::dont_fragment).
    fn on_too_large(&mut self, peer: &mut Peer<'_>, size: usize) {}

    /// Another session has [taken](Peer::take_key) one of this one's keys, and now gets its datagrams.
    /// This session stays open, and keeps its standing route.
    fn on_key_taken(&mut self, peer: &mut Peer<'_>, key: SessionKey) {}

    /// The session is about to [move](Peer::move_to) to another loop, or to be handed to another process.
    /// Release here whatever it has on this loop apart from its own timers, such as a clone of [the
    /// socket](Peer::socket).
    fn on_leave(&mut self, peer: &mut Peer<'_>) {}

    /// The session has come to its new loop or process, or is back because that refused it.
    fn on_arrive(&mut self, peer: &mut Peer<'_>) {}

    /// A new process wants the session, in a handover. This works as [`Session::save`](crate::net::Session::save)
    /// does, and by default keeps the session here.
    fn save(&self, peer: &mut Peer<'_>) -> Option<Vec<u8>> {
        None
    }

    /// Gives a newly made session the state that the old process [saved](Self::save), as
    /// [`Session::restore`](crate::net::Session::restore) does.
    ///
    /// # Errors
    ///
    /// An error, which is the default, leaves the session with the old process.
    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        Err(crate::net::sessions::cannot_restore())
    }

    /// A [restored](Self::restore) session is now this process's. This takes the place of `on_open`, so set
    /// the session's timers again here. `on_arrive` follows.
    fn on_restored(&mut self, peer: &mut Peer<'_>) {}

    /// The server or its loop is shutting down, and `on_close` is next. What is sent here still goes.
    fn on_shutdown(&mut self, peer: &mut Peer<'_>) {}

    /// The session is over. This is called exactly once and last, even after a panic or at
    /// shutdown.
    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {}
}
