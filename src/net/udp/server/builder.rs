//! Making a UDP server: its options, a socket for each loop, and starting the shards.

use std::any::TypeId;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::directory::{Directory, SessionRules};
use super::dispatch::collect_mail;
use super::handle::UdpServer;
use super::id::{LoopIndex, PeerId, ServerId};
use super::key::SessionKey;
use super::mailbox::PostOffice;
use super::overflows::OverflowCount;
use super::session::UdpSession;
use super::shard::SocketRole;
use super::start::{PendingShard, start_receiving};
use super::steering::Requests;
use super::steering_rounds::handle_request;
use crate::net::sessions::{Done, LocalSessionFactory, SessionFactory};
use crate::net::udp::datagram::Datagram;
use crate::net::udp::socket::{
    PreparedSocket, SharedPort, UdpSocket, UdpSocketBuilder, too_late_to_reuse_address,
};
use crate::net::{ToAddresses, explain};
use crate::platform::Socket;
use crate::{Closed, Context, Handle, LoopGroup};

/// A bound socket and the options of a [`UdpServer`]. Finish with one of the `serve` methods.
#[derive(Debug)]
#[must_use = "nothing is received until it is told to serve"]
pub struct UdpServerBuilder {
    socket: Socket,
    options: UdpSocketBuilder,
    idle_timeout: Duration,
    max_sessions: usize,
    rules: SessionRules,
}

impl UdpServer {
    /// Binds the first of `addresses` that can be bound. A host name is resolved on this thread,
    /// which blocks.
    ///
    /// # Errors
    ///
    /// The system's, such as `AddrInUse`.
    pub fn bind(addresses: impl ToAddresses) -> io::Result<UdpServerBuilder> {
        Ok(UdpServerBuilder::new(UdpSocketBuilder::default().open(addresses)?))
    }
}

impl UdpServerBuilder {
    pub(super) fn new(socket: Socket) -> UdpServerBuilder {
        UdpServerBuilder {
            socket,
            options: UdpSocketBuilder::default(),
            idle_timeout: Duration::from_secs(60),
            max_sessions: 100_000,
            rules: SessionRules::default(),
        }
    }

    /// Ends a session whose peer has sent nothing for this long. The default is 60 s.
    ///
    /// With [`key_by`](Self::key_by), a datagram can come from an address that is neither the
    /// session's standing route nor one of its keys. It counts as the peer's only if `on_datagram`
    /// makes it one of those, or replies with [`Peer::send`](crate::net::Peer::send) or `send_bytes`. So a
    /// stranger whom the session ignores cannot keep it open.
    pub fn idle_timeout(self, idle_timeout: Duration) -> UdpServerBuilder {
        UdpServerBuilder { idle_timeout, ..self }
    }

    /// Past this many sessions, datagrams from new peers are refused. The default is 100,000.
    pub fn max_sessions(self, max_sessions: usize) -> UdpServerBuilder {
        UdpServerBuilder { max_sessions, ..self }
    }

    /// Chooses each datagram's session by calling `key`, instead of by the peer's address, so that
    /// a session survives a change of address. If `key` returns `None`, the datagram is dropped and
    /// counted as [`refused`](crate::net::UdpStats::refused).
    ///
    /// A reply from `on_datagram` goes to that datagram's source. The session's other output moves to
    /// a new address when it calls [`set_route`](crate::net::Peer::set_route). A session can have [more
    /// keys](crate::net::Peer::add_key).
    ///
    /// ```
    /// use punctual::net::{SessionKey, UdpServer};
    ///
    /// // Each datagram starts with a connection id of eight bytes.
    /// let builder = UdpServer::bind("127.0.0.1:0")?
    ///     .key_by(|datagram| SessionKey::new(datagram.data.get(..8)?))
    ///     .admit(|_socket, first| first.data.len() >= 1_200);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn key_by(
        mut self,
        key: impl Fn(Datagram<'_>) -> Option<SessionKey> + Send + Sync + 'static,
    ) -> UdpServerBuilder {
        self.rules.key_by = Some(Box::new(key));
        self
    }

    /// Calls `admit` with each datagram that would start a session, before any state is kept for
    /// it.
    ///
    /// If it returns `false`, the datagram is dropped and counted as
    /// [`refused`](crate::net::UdpStats::refused). It may answer through the socket, for example with a cookie
    /// that the peer must send back.
    pub fn admit(
        mut self,
        admit: impl Fn(&UdpSocket, Datagram<'_>) -> bool + Send + Sync + 'static,
    ) -> UdpServerBuilder {
        self.rules.admit = Some(Box::new(admit));
        self
    }

    /// Chooses each new session's loop, by calling `place` with its first datagram once that has been
    /// [admitted](Self::admit). The session is made on that loop, so it need not be `Send`.
    ///
    /// If `place` returns `None`, or a loop that is not one of the server's, the server chooses as usual.
    ///
    /// ```
    /// use punctual::net::UdpServer;
    ///
    /// // The first byte names a room, and each room is on one loop.
    /// let pool = punctual::Pool::new(2)?;
    /// let loops = pool.handles().to_vec();
    /// let builder = UdpServer::bind("127.0.0.1:0")?.place_by(move |first| {
    ///     let room = usize::from(*first.data.first()?);
    ///     Some(loops[room % loops.len()].clone())
    /// });
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn place_by(
        mut self,
        place: impl Fn(Datagram<'_>) -> Option<Handle> + Send + Sync + 'static,
    ) -> UdpServerBuilder {
        self.rules.place_by = Some(Box::new(place));
        self
    }

    /// Sets the options, limits and buffer sizes of each loop's socket.
    ///
    /// The server's port is bound already, so serving fails with `InvalidInput` if they include
    /// [`reuse_address`](UdpSocketBuilder::reuse_address).
    pub fn socket_options(self, options: UdpSocketBuilder) -> UdpServerBuilder {
        UdpServerBuilder { options, ..self }
    }

    /// Starts serving on a `&Pool`, a [`LoopGroup`] or one loop's `Handle`, and returns at once.
    /// `make_session` is called on the new peer's loop. It may take the session's [`PeerId`].
    ///
    /// # Errors
    ///
    /// Fails if a socket cannot be set up, or if every loop has shut down.
    pub fn serve<S: UdpSession, Args>(
        self,
        loops: impl Into<LoopGroup>,
        make_session: impl SessionFactory<PeerId, Args, Session = S> + Send + Sync + 'static,
    ) -> io::Result<UdpServer> {
        let loops = open_loops_of(&loops.into())?;
        let (server, shards) = self.prepare::<S>(loops)?;
        let make_session = Arc::new(make_session);
        let handles = server.directory.loops.handles();
        for (handle, shard) in handles.iter().zip(shards) {
            let make_session = Arc::clone(&make_session);
            let register =
                move |cx: &mut Context| shard.register(cx, move |id| make_session.make(id));
            if handle.post(register).is_err() {
                // A loop that has closed since drops its socket, and the others take its peers.
                server.directory.end_steering();
            }
        }
        // Any loop may forward to any other, so none receives until all have been sent their shards.
        let id = server.directory.server;
        for handle in handles {
            _ = handle.post(move |cx| {
                if let Err(error) = start_receiving(cx, id) {
                    tracing::error!(%error, "a loop cannot watch its UDP server's socket");
                }
            });
        }
        Ok(server)
    }

    /// Serves on this loop alone, so `make_session` need not be `Send`.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn serve_local<S: UdpSession, Args>(
        self,
        cx: &mut Context,
        mut make_session: impl LocalSessionFactory<PeerId, Args, Session = S> + 'static,
    ) -> io::Result<UdpServer> {
        let (server, mut shards) = self.prepare::<S>(cx.handle().into())?;
        shards.remove(0).register(cx, move |id| make_session.make(id));
        start_receiving(cx, server.directory.server)?;
        Ok(server)
    }

    /// Makes the server's handle, and a shard for each of `loops`, in their order.
    fn prepare<S: UdpSession>(
        self,
        loops: LoopGroup,
    ) -> io::Result<(UdpServer, Vec<PendingShard>)> {
        for handle in loops.handles() {
            handle.check_suits(self.socket.target())?;
        }
        let sockets = sockets_for(loops.handles().len(), self.socket, &self.options)?;
        let overflows = sockets
            .iter()
            .filter(|socket| socket.role != SocketRole::SendsOnly)
            .map(|socket| OverflowCount::of(&socket.prepared.socket))
            .collect();
        let id = ServerId::next();
        let office = PostOffice::new(loops.clone(), TypeId::of::<S>(), collect_mail);
        let can_steer = sockets.len() > 1 && sockets[0].role == SocketRole::ReceivesShare;
        let steering = can_steer.then(|| Requests::new(id, &loops, handle_request));
        let directory = Arc::new(Directory::new(
            id,
            office,
            steering,
            self.idle_timeout,
            self.max_sessions,
            self.rules,
            overflows,
        ));
        let (done, busy) = Done::new();
        let (all_received, receiving) = Done::new();
        let server = UdpServer {
            address: sockets[0].prepared.address,
            directory: Arc::clone(&directory),
            all_received,
            done,
        };
        let shards = sockets.into_iter().enumerate().map(|(index, socket)| PendingShard {
            index: LoopIndex(index),
            socket: socket.prepared,
            role: socket.role,
            directory: Arc::clone(&directory),
            receiving: receiving.clone(),
            busy: busy.clone(),
        });
        Ok((server, shards.collect()))
    }
}

/// Those of `loops` that have not shut down.
fn open_loops_of(loops: &LoopGroup) -> Result<LoopGroup, Closed> {
    let open = loops.handles().iter().filter(|handle| !handle.is_closed());
    LoopGroup::new(open.cloned()).map_err(|_| Closed)
}

struct ShardSocket {
    prepared: PreparedSocket,
    role: SocketRole,
}

/// Makes a socket for each of `loop_count` loops, all on the port that `first` is bound to.
fn sockets_for(
    loop_count: usize,
    first: Socket,
    options: &UdpSocketBuilder,
) -> io::Result<Vec<ShardSocket>> {
    if options.reuse_address {
        return Err(too_late_to_reuse_address("a UDP server has bound its port for itself alone"));
    }
    let receivers = first
        .share_port(loop_count)
        .map_err(|error| explain(error, "share a UDP port between loops"))?;
    let role = if receivers.len() == loop_count {
        SocketRole::ReceivesShare
    } else {
        SocketRole::ReceivesAll
    };
    let mut sockets = Vec::with_capacity(loop_count);
    for socket in receivers {
        sockets.push(ShardSocket { prepared: options.prepare(socket)?, role });
    }
    if sockets.len() > 1 {
        let shared_port = SharedPort::of(sockets.iter().map(|socket| &socket.prepared.socket));
        for socket in &mut sockets {
            socket.prepared.shared_port = shared_port.clone();
        }
    }
    // Where the system cannot share a port, the other loops send through duplicates of the one socket.
    while sockets.len() < loop_count {
        let duplicate = sockets[0].prepared.socket.system()?.try_clone();
        let duplicate =
            duplicate.map_err(|error| explain(error, "share a UDP socket between loops"))?;
        let prepared = options.prepare(Socket::adopt(duplicate))?;
        sockets.push(ShardSocket { prepared, role: SocketRole::SendsOnly });
    }
    Ok(sockets)
}
