//! Making a UDP server: its options, a socket for each loop, and starting the shards.

use std::any::TypeId;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::directory::{Directory, SessionRules};
use super::dispatch::collect_mail;
use super::handle::UdpServer;
use super::id::{LoopIndex, PeerId, ServerId};
use super::key::SessionKey;
use super::mailbox::PostOffice;
use super::overflows::OverflowCount;
use super::session::UdpSession;
use super::sockets::{Group, Layout, Sockets};
use super::start::{PendingShard, start_receiving};
use super::steering::Requests;
use super::steering_rounds::handle_request;
use crate::net::ToAddresses;
use crate::net::sessions::{Done, LocalSessionFactory, SessionFactory};
use crate::net::udp::datagram::Datagram;
use crate::net::udp::socket::{UdpSocket, UdpSocketBuilder};
use crate::platform::Socket;
use crate::{Closed, Context, Handle, LoopGroup};

/// A bound socket and the options of a [`UdpServer`]. Finish with one of the `serve` methods.
#[derive(Debug)]
#[must_use = "nothing is received until it is told to serve"]
pub struct UdpServerBuilder {
    sockets: Sockets,
    options: UdpSocketBuilder,
    idle_timeout: Duration,
    max_sessions: usize,
    rules: SessionRules,
    reading: Reading,
    /// Where to leave the server, for a handover.
    slot: Option<UdpSlot>,
}

pub(in crate::net) type UdpSlot = Arc<OnceLock<UdpServer>>;

/// When a server begins to read its sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reading {
    AtOnce,
    #[cfg(all(feature = "handover", unix))]
    AfterHandover,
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

    /// Takes bound sockets of your own, such as those from a service manager. They must all have the same
    /// address, or serving fails with `InvalidInput`.
    ///
    /// The server makes no others. With one socket, one loop receives and passes datagrams to the rest. To have
    /// each loop receive, give it a socket for each, bound with `SO_REUSEPORT`.
    pub fn adopt(sockets: impl IntoIterator<Item = std::net::UdpSocket>) -> UdpServerBuilder {
        let sockets = sockets.into_iter().map(Socket::adopt).collect();
        UdpServerBuilder::of(Sockets::Given(sockets, Group::Unknown))
    }
}

impl UdpServerBuilder {
    pub(super) fn new(socket: Socket) -> UdpServerBuilder {
        UdpServerBuilder::of(Sockets::Bound(socket))
    }

    fn of(sockets: Sockets) -> UdpServerBuilder {
        UdpServerBuilder {
            sockets,
            options: UdpSocketBuilder::default(),
            idle_timeout: Duration::from_secs(60),
            max_sessions: 100_000,
            rules: SessionRules::default(),
            reading: Reading::AtOnce,
            slot: None,
        }
    }

    /// Takes the sockets of the old process's server, which goes on reading them for now.
    #[cfg(all(feature = "handover", unix))]
    pub(in crate::net) fn inherit(
        sockets: Vec<std::os::fd::OwnedFd>,
        offer: &crate::net::transit::format::Offer,
    ) -> UdpServerBuilder {
        let group = match offer {
            crate::net::transit::format::Offer::Udp { can_steer: true, .. } => Group::Whole,
            _ => Group::Unknown,
        };
        let sockets = Sockets::Given(sockets.into_iter().map(Socket::adopt).collect(), group);
        UdpServerBuilder { reading: Reading::AfterHandover, ..UdpServerBuilder::of(sockets) }
    }

    #[cfg(all(feature = "handover", unix))]
    pub(in crate::net) fn enrol(self, slot: UdpSlot) -> UdpServerBuilder {
        UdpServerBuilder { slot: Some(slot), ..self }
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
        let reading = self.reading;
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
        if reading != Reading::AtOnce {
            return Ok(server);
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
        let reading = self.reading;
        let (server, mut shards) = self.prepare::<S>(cx.handle().into())?;
        shards.remove(0).register(cx, move |id| make_session.make(id));
        if reading == Reading::AtOnce {
            start_receiving(cx, server.directory.server)?;
        }
        Ok(server)
    }

    /// Makes the server's handle, and a shard for each of `loops`, in their order.
    fn prepare<S: UdpSession>(
        self,
        loops: LoopGroup,
    ) -> io::Result<(UdpServer, Vec<PendingShard>)> {
        for handle in loops.handles() {
            for socket in self.sockets.all() {
                handle.check_suits(socket.target())?;
            }
        }
        let Layout { shards, receivers, can_steer } =
            self.sockets.lay_out(loops.handles().len(), &self.options)?;
        let overflows = receivers.iter().map(OverflowCount::of).collect();
        let id = ServerId::next();
        let office = PostOffice::new(loops.clone(), TypeId::of::<S>(), collect_mail);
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
            address: shards[0].own.address,
            directory: Arc::clone(&directory),
            all_received,
            done,
        };
        if let Some(slot) = self.slot {
            // A builder serves only once, so the slot is empty.
            _ = slot.set(server.clone());
        }
        let shards = shards.into_iter().enumerate().map(|(index, sockets)| PendingShard {
            index: LoopIndex(index),
            socket: sockets.own,
            role: sockets.role,
            extra_sockets: sockets.extra,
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
