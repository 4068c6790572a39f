//! The user's handle to a running UDP server.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use super::directory::Directory;
use super::peer::Peer;
use super::session::UdpSession;
use super::shutdown::shut_down_shard;
use super::visits::visit_sessions;
use crate::net::sessions::Done;
use crate::net::udp::stats::UdpStats;
use crate::{CallError, Context};

/// A running UDP server, with one [`UdpSession`](crate::net::UdpSession) for each peer.
///
/// Peers are told apart by their addresses, or by a [key](crate::net::UdpServerBuilder::key_by) in their
/// datagrams. Each has its session on one of the server's loops, and all its datagrams are
/// delivered there. [`place_by`](crate::net::UdpServerBuilder::place_by) chooses that loop, and
/// [`move_to`](crate::net::Peer::move_to) changes it.
///
/// Any datagram from a stranger starts a session, and its source address may be forged. For a
/// server that faces the internet, screen them with [`admit`](crate::net::UdpServerBuilder::admit).
///
/// This value is only a handle, which can be cloned and sent to any thread. **Dropping it does not
/// stop the server.** The server runs until [`shutdown`](Self::shutdown) is called or its loops are
/// dropped.
///
/// A peer has one session at a time, whichever loop's socket receives its datagrams, and a broadcast
/// datagram is delivered once.
///
/// # Steering
///
/// On Linux and in a simulation, the server *steers* a peer whose datagrams are forwarded between loops: it
/// has the kernel give datagrams from the session's standing route to the socket of the session's loop.
/// That needs no privilege and no more descriptors, and only saves work.
///
/// - Up to 3,000 addresses are steered. A peer that reaches the right loop anyway needs no place, so with
///   two loops that covers about 6,000 sessions. The rest are forwarded, and take the places of sessions
///   that close.
/// - With over 14 loops, or if `net.core.optmem_max` is only 20 KiB, fewer fit.
/// - The first datagram to reach the new socket waits until the other loops have read theirs, so that it
///   overtakes none. If one of those loops has just stalled, that peer waits with it.
/// - A session that is placed by a forged datagram keeps its address steered until it times out.
/// - If several sessions have one address, it is steered for the first that needs it.
/// - Once one of the server's loops has closed, the kernel renumbers the sockets, and steering is no longer
///   updated. Some peers are then forwarded, and datagrams that arrive at that moment may be reordered.
///
/// # Platforms
///
/// On Linux each loop receives on a socket of its own, and the kernel is told which peers belong to
/// which. Elsewhere one loop receives everything, and
/// forwards datagrams to the others.
///
/// # Examples
///
/// ```
/// use punctual::net::{Peer, UdpServer, UdpSession};
///
/// struct Echo;
///
/// impl UdpSession for Echo {
///     fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
///         peer.send(data);
///     }
/// }
///
/// let pool = punctual::Pool::new(2)?;
/// let server = UdpServer::bind("127.0.0.1:0")?.max_sessions(1_000).serve(&pool, || Echo)?;
///
/// let client = std::net::UdpSocket::bind("127.0.0.1:0")?;
/// # client.set_read_timeout(Some(std::time::Duration::from_secs(30)))?;
/// client.send_to(b"ping", server.local_addr())?;
/// let mut reply = [0; 16];
/// let len = client.recv(&mut reply)?;
/// assert_eq!(&reply[..len], b"ping");
/// assert_eq!(server.sessions(), 1);
///
/// server.shutdown();
/// server.wait()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct UdpServer {
    pub(super) address: SocketAddr,
    pub(super) directory: Arc<Directory>,
    /// Comes true when no loop can receive any more, and the sessions' work has finished.
    pub(super) all_received: Done,
    /// Comes true when every loop has closed its sessions, and sent what they queued.
    pub(super) done: Done,
}

impl UdpServer {
    /// The address that the server is bound to. If it was bound to port 0, this has the port that
    /// the system chose.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// How many sessions it has.
    pub fn sessions(&self) -> usize {
        self.directory.session_count()
    }

    /// Takes a snapshot of the server's counters, over all its loops, without waiting for them.
    pub fn stats(&self) -> UdpStats {
        self.directory.stats()
    }

    /// Calls `f` once with each session that is open now, on that session's loop, and returns at once.
    ///
    /// Each loop makes one call in each step, so timers fire in between. A session that is moving gets its
    /// call when it arrives, and one that closes first gets none. `f` is dropped after the last call, so
    /// to learn the results, give it the sending end of a channel.
    ///
    /// `S` must be the sessions' type. If it is not, `f` is never called. A panic in `f` ends that session.
    pub fn for_each_session<S: UdpSession>(
        &self,
        f: impl Fn(&mut S, &mut Peer<'_>) + Send + Sync + 'static,
    ) {
        self.directory.add_visit(Arc::new(move |cx, id| _ = id.with_session(cx, &f)));
        let id = self.directory.server;
        for handle in self.directory.loops.handles() {
            // A loop that refuses the post is closing all the sessions that it has.
            _ = handle.post(move |cx| visit_sessions(cx, id));
        }
    }

    /// Begins a shutdown, and returns at once.
    ///
    /// The server delivers the datagrams that have already arrived, and stops receiving. It waits
    /// up to 30 s for the callbacks of work that sessions have started through
    /// [`Peer::context`](crate::net::Peer::context). Each loop then calls its sessions'
    /// [`on_shutdown`](crate::net::UdpSession::on_shutdown), closes them, and sends what
    /// they queued. To learn when that has finished, use [`wait`](Self::wait) or
    /// [`on_done`](Self::on_done).
    ///
    /// What the sessions' senders have accepted is carried out before `on_shutdown`.
    pub fn shutdown(&self) {
        let id = self.directory.server;
        for handle in self.directory.loops.handles() {
            let all_received = self.all_received.clone();
            // A loop that refuses the post is shutting down, which stops its shard anyway.
            _ = handle.post(move |cx| shut_down_shard(cx, id, all_received));
        }
    }

    /// Blocks until the server has stopped on every loop, and has sent all that was queued.
    ///
    /// # Errors
    ///
    /// Returns `WouldDeadlock` on a thread that is running any loop, or that owns one of the
    /// loops of a server that is not done. Use [`on_done`](Self::on_done) there. Returns `Closed` in a forked child, for a
    /// server of its parent's.
    pub fn wait(&self) -> Result<(), CallError> {
        self.done.wait(&self.directory.loops)
    }

    /// Runs `f` on the loop of `cx` when [`wait`](Self::wait) would return, or when that loop
    /// shuts down.
    pub fn on_done(&self, cx: &mut Context, f: impl FnOnce(&mut Context) + 'static) {
        self.done.then(cx, f);
    }
}

impl fmt::Debug for UdpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UdpServer").field("address", &self.address).finish_non_exhaustive()
    }
}
