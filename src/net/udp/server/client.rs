//! A UDP client: a server on a port of its own, which has one session and admits no other.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::builder::UdpServerBuilder;
use super::directory::Owner;
use super::dispatch::Incoming;
use super::handle::UdpServer;
use super::id::{LoopIndex, PeerId};
use super::key::SessionKey;
use super::mailbox::Mailbox;
use super::sender::PeerSender;
use super::session::UdpSession;
use super::shard::Shard;
use super::stop::stop_shard;
use crate::net::sessions::{Done, LocalSessionFactory};
use crate::net::target::Target;
use crate::net::udp::datagram::{Datagram, Ecn};
use crate::net::udp::socket::UdpSocketBuilder;
use crate::net::udp::stats::UdpStats;
use crate::net::{ToAddresses, open};
use crate::platform::{BindKind, Socket};
use crate::{CallError, Context};

/// One [`UdpSession`] that talks to one server, from a socket of its own.
///
/// The session gets `on_open` without waiting for a datagram, so it can speak first. It gets only the
/// datagrams that come from the server's address; others are counted as
/// [`refused`](UdpStats::refused). It stays on the loop that made it. When it closes, the client sends what
/// is queued, and closes its socket.
///
/// This value is only a handle, which can be cloned and sent to any thread. **Dropping it does not close
/// the session.**
///
/// # Examples
///
/// ```
/// use punctual::net::{Peer, UdpClient, UdpServer, UdpSession};
///
/// struct Echo;
///
/// impl UdpSession for Echo {
///     fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
///         peer.send(data);
///     }
/// }
///
/// struct Ping;
///
/// impl UdpSession for Ping {
///     fn on_open(&mut self, server: &mut Peer<'_>) {
///         server.send(b"ping");
///     }
///
///     fn on_datagram(&mut self, server: &mut Peer<'_>, _: &[u8]) {
///         server.close();
///     }
/// }
///
/// let mut event_loop = punctual::EventLoop::new()?;
/// let server = UdpServer::bind("127.0.0.1:0")?.serve_local(&mut event_loop, || Echo)?;
/// let client = UdpClient::to(server.local_addr()).connect(&mut event_loop, || Ping)?;
/// client.on_done(&mut event_loop, |cx| cx.stop());
/// # event_loop.run_after(std::time::Duration::from_secs(30), |cx| cx.stop());
/// event_loop.run()?;
/// assert_eq!(client.stats().received, 1);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct UdpClient {
    server: UdpServer,
    sender: PeerSender,
}

/// The options of a [`UdpClient`]. Finish with [`connect`](Self::connect).
#[derive(Clone, Debug)]
#[must_use = "nothing is sent until it is told to connect"]
pub struct UdpClientBuilder {
    target: Target,
    options: UdpSocketBuilder,
    idle_timeout: Duration,
}

impl UdpClient {
    /// Returns a builder for a client of the server at the first of `addresses` for which a socket can be
    /// made.
    pub fn to(addresses: impl ToAddresses) -> UdpClientBuilder {
        UdpClientBuilder {
            target: addresses.to_target(),
            options: UdpSocketBuilder::default(),
            idle_timeout: Duration::MAX,
        }
    }

    /// The address that the client's socket is bound to: the wildcard, and a port that the system chose.
    pub fn local_addr(&self) -> SocketAddr {
        self.server.local_addr()
    }

    /// Returns a handle that reaches the session from any thread. Its requests come after `on_open`.
    pub fn sender(&self) -> PeerSender {
        self.sender.clone()
    }

    /// Takes a snapshot of the client's counters.
    pub fn stats(&self) -> UdpStats {
        self.server.stats()
    }

    /// Closes the session, as [`PeerSender::close`] does, and returns at once.
    pub fn close(&self) {
        self.sender.close();
    }

    /// Blocks until the session has closed, and all that it queued has been sent.
    ///
    /// # Errors
    ///
    /// As for [`UdpServer::wait`].
    pub fn wait(&self) -> Result<(), CallError> {
        self.server.wait()
    }

    /// Runs `f` on the loop of `cx` when [`wait`](Self::wait) would return, or when that loop shuts down.
    pub fn on_done(&self, cx: &mut Context, f: impl FnOnce(&mut Context) + 'static) {
        self.server.on_done(cx, f);
    }
}

impl UdpClientBuilder {
    /// Ends the session once the server has sent nothing for this long. By default it never does, and UDP
    /// has no other way to tell that a server has gone.
    pub fn idle_timeout(self, idle_timeout: Duration) -> UdpClientBuilder {
        UdpClientBuilder { idle_timeout, ..self }
    }

    /// Sets the options, limits and buffer sizes of the socket, as
    /// [for a server](UdpServerBuilder::socket_options).
    pub fn socket_options(self, options: UdpSocketBuilder) -> UdpClientBuilder {
        UdpClientBuilder { options, ..self }
    }

    /// Makes the socket, and has the session made and opened on this loop soon. Nothing is sent until the
    /// session sends.
    ///
    /// A host name is resolved on this thread, which blocks. So on a running loop, pass
    /// [`to`](UdpClient::to) the result of [`resolve`](fn@crate::net::resolve).
    ///
    /// # Errors
    ///
    /// The system's, if the name has no address or no socket can be made.
    pub fn connect<S: UdpSession, Args>(
        self,
        cx: &mut Context,
        make_session: impl LocalSessionFactory<PeerId, Args, Session = S> + 'static,
    ) -> io::Result<UdpClient> {
        let addresses = self.target.look_up()?;
        let (socket, to) = open::try_each(&addresses[..], "make a socket for", socket_for)?;
        let key = SessionKey::from(to);
        let is_server = move |from: SocketAddr| from.ip() == to.ip() && from.port() == to.port();
        let server = UdpServerBuilder::new(socket)
            .socket_options(self.options)
            .idle_timeout(self.idle_timeout)
            .key_by(move |datagram| is_server(datagram.route.peer).then_some(key))
            .admit(|_, _| false)
            .serve_local(cx, make_session)?;

        let Some(Owner::New(mailbox, _)) = server.directory.add_session(key, LoopIndex(0)) else {
            unreachable!("a server that admits nobody has room for a session");
        };
        let id = server.directory.server;
        let (closed, open) = Done::new();
        mailbox.keep_while_open(open);
        closed.then(cx, move |cx| stop_shard(cx, id));
        open_soon(cx, &server, Arc::clone(&mailbox), to);
        Ok(UdpClient { server, sender: PeerSender { mailbox } })
    }
}

/// Opens the session as if an empty datagram had come from `to`, but does not deliver one.
fn open_soon(cx: &mut Context, server: &UdpServer, mailbox: Arc<Mailbox>, to: SocketAddr) {
    let directory = Arc::clone(&server.directory);
    cx.defer(move |cx| {
        let datagram =
            Datagram { data: &[], route: to.into(), ecn: Ecn::NotEct, arrived: cx.now() };
        let first = Incoming { datagram, key: to.into(), received_by: LoopIndex(0) };
        let shard = Shard::find(cx, directory.server);
        if shard.and_then(|shard| shard.open(cx, &mailbox, first)).is_none() {
            directory.remove_session(cx, &mailbox, [first.key]);
        }
    });
}

/// A socket that can send to `server`, and the address that the server's answers will come from.
fn socket_for(mut server: SocketAddr) -> io::Result<(Socket, SocketAddr)> {
    if server.port() == 0 {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "a server's port cannot be zero"));
    }
    let ip = server.ip().to_canonical();
    let (wildcard, loopback): (IpAddr, IpAddr) = match ip {
        IpAddr::V4(_) => (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(_) => (Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::LOCALHOST.into()),
    };
    // A wildcard stands for this host.
    server.set_ip(if ip == wildcard { loopback } else { ip });
    Ok((Socket::bind(SocketAddr::new(wildcard, 0), BindKind::Datagram)?, server))
}

impl fmt::Debug for UdpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UdpClient").field("address", &self.local_addr()).finish_non_exhaustive()
    }
}
