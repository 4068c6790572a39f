//! Setting up a server, and shutting it down.

mod accept;
mod distribute;
mod gate;
#[cfg(all(feature = "handover", unix))]
mod handover;
mod listener;
mod proxy;
mod rebalance;

use std::any::Any;
use std::cell::RefCell;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use self::accept::Accepted;
use self::distribute::MakeSession;
use self::gate::{Gate, GateOptions};
#[cfg(all(feature = "handover", unix))]
use self::handover::Factory;
#[cfg(all(feature = "handover", unix))]
pub(in crate::net) use self::handover::{EnrolledTcp, Outgoing, TcpDeparture, TcpSlot};
use self::listener::{Listener, Ownership};
use super::connection::{self, Connection, Session, Visit};
use super::id::ConnectionId;
use super::options::{Options, option_setters};
use super::owner::{Budget, ServerRegistry, SessionType, TcpStats};
use crate::net::open::SocketFile;
use crate::net::sessions::{Done, LocalSessionFactory, SessionFactory};
use crate::net::stream_options::ListenerOptions;
use crate::net::{Address, ToAddresses, open};
use crate::platform::Socket;
use crate::sys::ForkMark;
use crate::util::Hook;
use crate::{CallError, Context, LoopGroup};

/// A listening socket and the options of a [`TcpServer`]. Finish with one of the `serve` methods.
///
/// The socket is already listening, so peers that connect early wait in the system's backlog.
/// Dropping the builder closes the socket.
///
/// If the socket refuses an option that you have set, serving fails: with `Unsupported` if this system or
/// this kind of socket lacks the option, and with `InvalidInput` if it contradicts another. A default that
/// the system refuses is left out.
#[derive(Debug)]
#[must_use = "nothing is accepted until it is told to serve"]
pub struct TcpServerBuilder {
    file: Option<SocketFile>,
    socket: Socket,
    /// Tells whether the process has forked since the socket was bound. `None` for a listener of the user's.
    bound: Option<ForkMark>,
    backlog: Option<usize>,
    gate: GateOptions,
    memory_budget: Option<usize>,
    options: Options,
    #[cfg(all(feature = "handover", unix))]
    slot: Option<TcpSlot>,
}

/// A running TCP or Unix socket server, with one [`Session`] for each connection.
///
/// Start with [`bind`](Self::bind), set options on the builder, and then call
/// [`serve`](TcpServerBuilder::serve). One loop accepts, and hands each connection to the least
/// loaded loop, where its session is made and runs.
///
/// This value is only a handle, which can be cloned and sent to any thread. **Dropping it does not
/// stop the server.** The server runs until [`shutdown`](Self::shutdown) is called or its loops are
/// dropped, so keep the [`Pool`](crate::Pool) alive.
///
/// [Keep-alive](TcpServerBuilder::keepalive) closes the connection of a peer that has vanished. One
/// that is there but silent may stay, unless you set an
/// [`idle_timeout`](TcpServerBuilder::idle_timeout).
///
/// # Platforms
///
/// Unix sockets are not available on Windows.
///
/// # Examples
///
/// ```
/// use std::io::{Read, Write};
/// use std::net::{Shutdown, TcpStream};
/// use std::time::Duration;
/// use punctual::net::{Connection, Session, TcpServer};
///
/// struct Echo;
///
/// impl Session for Echo {
///     fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
///         conn.send(data);
///         data.len()
///     }
/// }
///
/// let pool = punctual::Pool::new(2)?;
/// let server = TcpServer::bind("127.0.0.1:0")?
///     .idle_timeout(Duration::from_secs(60))
///     .serve(&pool, || Echo)?;
///
/// let mut client = TcpStream::connect(server.local_addr())?;
/// # client.set_read_timeout(Some(Duration::from_secs(30)))?;
/// client.write_all(b"hello")?;
/// client.shutdown(Shutdown::Write)?;
/// let mut reply = String::new();
/// client.read_to_string(&mut reply)?;
/// assert_eq!(reply, "hello");
///
/// server.shutdown(Duration::from_secs(5));
/// server.wait()?;
/// assert_eq!(server.stats().accepted, 1);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct TcpServer {
    registry: Arc<ServerRegistry>,
    /// The handle never calls the user's closures in this, so a panic cannot show it them half changed.
    #[cfg(unix)]
    listener: Arc<std::panic::AssertUnwindSafe<std::sync::Weak<Listener>>>,
    address: Address,
    loops: LoopGroup,
    done: Done,
}

impl TcpServerBuilder {
    /// Past this many connections, new ones are closed at once. The default is 100,000.
    pub fn max_connections(mut self, max_connections: usize) -> TcpServerBuilder {
        self.gate.limits.total = max_connections;
        self
    }

    /// Past this many connections from one address, its new ones are closed at once. By default
    /// there is no limit. A connection counts until its socket has closed.
    ///
    /// With the [PROXY protocol](Self::proxy_protocol), the address is the client's. All of an IPv6
    /// /64 counts as one address. An IPv4 address counts as itself, even if it is mapped or is under
    /// NAT64's `64:ff9b::/96`.
    ///
    /// A Unix listener refuses this with `Unsupported`, unless it uses the PROXY protocol.
    ///
    /// The server forgets an address when its last connection closes. Refusals are counted in both
    /// [`refused`](TcpStats::refused) and [`refused_at_address_limit`](TcpStats::refused_at_address_limit).
    pub fn max_connections_per_address(mut self, max_connections: usize) -> TcpServerBuilder {
        self.gate.limits.per_address = Some(max_connections);
        self
    }

    /// Calls `admit` with each new peer's address, before any filter or session is made for it.
    ///
    /// If it returns `false` or panics, the connection is closed and counted as
    /// [`refused`](TcpStats::refused). It runs on one of the server's loops, so it must not block.
    /// A peer that it admits may still be refused by a limit.
    ///
    /// With the [PROXY protocol](Self::proxy_protocol), the address is the client's. An IPv4-mapped
    /// address is given as IPv4, so that one rule covers both forms.
    ///
    /// ```
    /// use punctual::net::TcpServer;
    ///
    /// let builder = TcpServer::bind("127.0.0.1:0")?
    ///     .admit(|peer| peer.as_ip().is_some_and(|peer| peer.ip().is_loopback()));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn admit(
        mut self,
        admit: impl Fn(&Address) -> bool + Send + Sync + 'static,
    ) -> TcpServerBuilder {
        self.gate.admit = Some(Hook(Arc::new(admit)));
        self
    }

    /// Expects a PROXY protocol header, of version 1 or 2, at the start of each connection from one
    /// of `proxies`. [`Connection::peer_addr`] is then the client that the header names, or the proxy
    /// if it names none, as in a health check. The header comes before any filter, such as TLS.
    ///
    /// Each entry is an IP address, a network such as `10.0.0.0/8`, or `unix` for every peer of a
    /// Unix listener. Any other peer is an ordinary client, whose bytes are never taken as a header.
    /// **A listed peer can claim any address**, so list only your own proxies.
    ///
    /// A proxy has the [`handshake_timeout`](Self::handshake_timeout) to send a valid header of up
    /// to 4 KiB. Otherwise its connection is reset, gets no session, and is counted in
    /// [`bad_proxy_headers`](TcpStats::bad_proxy_headers). Meanwhile it counts against
    /// [`max_connections`](Self::max_connections).
    ///
    /// Serving fails with `InvalidInput` if an entry is invalid, or if none is of the listener's
    /// kind, IP or Unix. An empty list, the default, turns the protocol off.
    ///
    /// A network with bits set beyond its prefix is invalid. An IPv4 entry also matches mapped addresses on
    /// an IPv6 listener, and `::/0` matches no IPv4 peer. With `unix`, the file's permissions decide who
    /// can be a proxy.
    ///
    /// A header names no client if it is `LOCAL` or `UNKNOWN`, or names a Unix socket.
    /// [`admit`](Self::admit) and the limit for each address then see the proxy. TLVs are skipped, and a
    /// checksum is not verified. A header of version 1 may have at most 107 bytes. A filter's handshake has
    /// the whole `handshake_timeout` again, after the header. If the loop is dropped before the header is
    /// read, the connection is reset.
    ///
    /// ```
    /// use punctual::net::TcpServer;
    ///
    /// let builder = TcpServer::bind("127.0.0.1:0")?.proxy_protocol(["10.0.0.0/8", "2001:db8::7"]);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn proxy_protocol(
        mut self,
        proxies: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> TcpServerBuilder {
        self.gate.proxies = proxies.into_iter().map(|proxy| proxy.as_ref().to_owned()).collect();
        self
    }

    /// Sets how many connections may wait in the system to be accepted, from when serving starts.
    /// By default that is as many as the system allows, and an adopted listener keeps its own.
    ///
    /// The number is clamped to between 1 and 65,535, and the system may adjust it: Linux holds one
    /// more, and allows up to `net.core.somaxconn`. Windows cannot change the backlog of a socket
    /// that is listening, so there serving fails with `Unsupported`.
    ///
    /// In a simulation, `somaxconn` is 4,096. On Windows, adopt a listener that has the backlog you want.
    pub fn backlog(self, connections: usize) -> TcpServerBuilder {
        TcpServerBuilder { backlog: Some(connections), ..self }
    }

    /// Limits the memory that all the server's connections hold together: unused input, queued
    /// output, and data waiting in their [`Sender`](super::Sender)s. It counts the whole of each
    /// buffer, including room that is not used yet.
    ///
    /// Past the limit, the connections that hold the most are closed first, with
    /// [`MemoryBudget`](crate::net::CloseReason::MemoryBudget). A shared buffer counts once for
    /// each connection that has it queued, and a connection that holds less than 1 KiB is not
    /// counted.
    ///
    /// The default is a quarter of the memory that the process may use: the least of the machine's
    /// memory, the limits of its control groups on Linux, and `RLIMIT_AS` and `RLIMIT_DATA` on Unix.
    /// Those are read once in a process. In a simulation it is 4 GiB. The default is never less
    /// than one connection needs to reach its send and input limits.
    ///
    /// Sizes within 3% of each other are treated as equal. On Windows, a job object's limit is not seen.
    ///
    /// # What counts
    ///
    /// A buffer of output, whether queued or waiting to share a write, counts in full until all of it has
    /// been sent. Unused input counts for up to twice its size, plus 128 KiB once it is larger than that,
    /// and three times while it moves to a larger buffer. A filter that leaves over 512 KiB unused may
    /// reserve the whole input limit.
    ///
    /// The budget cannot see the session and its timers, heap memory that a posted closure owns, or the
    /// rest of a large buffer of which you send a slice. To have such memory counted, call
    /// [`Connection::set_session_memory`].
    ///
    /// # Memory beyond the budget
    ///
    /// A server holds at most these amounts more:
    ///
    /// | for | bytes |
    /// | --- | --- |
    /// | each connection | 4 KiB, or 16 KiB with TLS, and the peer's certificates |
    /// | each loop | 320 KiB, or 1 MiB more if it has timers |
    /// | each broadcast channel, on each loop | 160 KiB, for the subscriber that is being served |
    /// | reading files, in the whole process | 4 MiB |
    /// | a moment, until closed connections have been freed | the budget again, and two sends on each loop |
    /// | each closed connection whose filter is waiting for a thread | what the filter holds, until its job has run: with TLS, twice the peer's unfinished hello |
    ///
    /// A closed connection's memory is freed in steps, between timers. If such memory passes the budget
    /// too, as it can in one long callback, the loop frees its buffers at once, even if that makes a timer
    /// late. Posted closures and shared `Bytes` still wait, since their destructors are your code.
    pub fn memory_budget(self, bytes: usize) -> TcpServerBuilder {
        TcpServerBuilder { memory_budget: Some(bytes), ..self }
    }

    option_setters!();

    /// Starts serving on a `&Pool`, a [`LoopGroup`] or one loop's `Handle`, and returns at once.
    ///
    /// Each connection goes to the least loaded loop. `make_session` is called on that loop, so the
    /// session need not be `Send`. It takes no argument, or the new connection's id.
    ///
    /// # Errors
    ///
    /// Fails if an option is invalid or the socket refuses it, or if every loop has shut down.
    pub fn serve<S: Session, Args>(
        self,
        loops: impl Into<LoopGroup>,
        make_session: impl SessionFactory<ConnectionId, Args, Session = S> + Send + Sync + 'static,
    ) -> io::Result<TcpServer> {
        #[cfg(all(feature = "handover", unix))]
        let slot = self.slot.clone();
        let (server, listener) = self.prepare::<S>(loops.into())?;
        let make_session: Arc<MakeSession> = Arc::new(move |id| Box::new(make_session.make(id)));
        distribute::start(&server.loops, &listener, &make_session)?;
        #[cfg(all(feature = "handover", unix))]
        if let Some(slot) = slot {
            Factory::Shared(Arc::downgrade(&make_session)).enrol(&slot, &server);
        }
        Ok(server)
    }

    /// Like [`serve`](Self::serve), and also [moves](super::Connection::move_to) connections off a
    /// loop whose [load](crate::Handle::load) stays more than 0.1 above another loop's.
    ///
    /// Once the gap has lasted for 250 ms, the loop hands over connections that account for about half of
    /// it, measured by the time spent in their callbacks. It keeps one that is so heavy that the gap would
    /// only be reversed. Neither loop is then rebalanced for one second, because measured load lags by that
    /// long.
    ///
    /// # Errors
    ///
    /// As for `serve`.
    pub fn serve_balanced<S: Session + Send, Args>(
        self,
        loops: impl Into<LoopGroup>,
        make_session: impl SessionFactory<ConnectionId, Args, Session = S> + Send + Sync + 'static,
    ) -> io::Result<TcpServer> {
        let server = self.serve(loops, make_session)?;
        rebalance::start::<S>(&server.loops, &server.registry);
        Ok(server)
    }

    /// Serves on this loop alone, so `make_session` need not be `Send`.
    ///
    /// # Errors
    ///
    /// An option is invalid, or the socket refuses it.
    pub fn serve_local<S: Session, Args>(
        self,
        cx: &mut Context,
        make_session: impl LocalSessionFactory<ConnectionId, Args, Session = S> + 'static,
    ) -> io::Result<TcpServer> {
        #[cfg(all(feature = "handover", unix))]
        let slot = self.slot.clone();
        let (server, listener) = self.prepare::<S>(cx.handle().into())?;
        let make_session = RefCell::new(make_session);
        let make_session: Rc<dyn Fn(ConnectionId) -> Box<dyn Session>> =
            Rc::new(move |id| Box::new(make_session.borrow_mut().make(id)));
        #[cfg(all(feature = "handover", unix))]
        if let Some(slot) = slot {
            Factory::local(cx, &make_session).enrol(&slot, &server);
        }
        let place = move |cx: &mut Context, accepted: Accepted| {
            let make_session = Rc::clone(&make_session);
            cx.defer(move |cx| accepted.open(cx, move |id| make_session(id)));
        };
        accept::start(cx, listener, Box::new(place));
        Ok(server)
    }

    fn of(socket: Socket) -> TcpServerBuilder {
        TcpServerBuilder {
            socket,
            file: None,
            bound: None,
            backlog: None,
            gate: GateOptions::default(),
            memory_budget: None,
            options: Options::default(),
            #[cfg(all(feature = "handover", unix))]
            slot: None,
        }
    }

    /// Notes that the socket is one that this process has only now bound.
    fn just_bound(self) -> TcpServerBuilder {
        TcpServerBuilder { bound: Some(ForkMark::now()), ..self }
    }

    /// Applies the options, and makes the server's handle and its listener. Nothing is accepted yet.
    fn prepare<S: Session>(self, loops: LoopGroup) -> io::Result<(TcpServer, Arc<Listener>)> {
        self.options.check()?;
        for handle in loops.handles() {
            handle.check_suits(self.socket.target())?;
        }
        let address = Address::of(&self.socket.local_addr()?);
        let socket_options = ListenerOptions::set(&self.socket, self.options.socket)?;
        self.socket.set_nonblocking()?;
        let TcpServerBuilder { file, socket, bound, backlog, gate, memory_budget, options, .. } =
            self;
        let limits = gate.limits;
        let gate = Arc::new(Gate::new(gate, &address)?);
        if let Some(backlog) = backlog {
            open::set_backlog(&socket, backlog)?;
        }
        let budget =
            memory_budget.unwrap_or_else(|| Budget::default_limit(&socket, &options.limits));
        let (done, busy) = Done::new();
        let listener = Arc::new(Listener {
            ownership: Mutex::new(Ownership::new(file, bound)),
            socket: Arc::new(socket),
            options: socket_options,
            limits: Arc::new(options.limits),
            filters: options.filters,
            gate,
            is_paused: AtomicBool::new(false),
            on_drop: Mutex::new(None),
            listening: ServerRegistry::open(limits, budget, SessionType::of::<S>(), busy),
        });
        let server = TcpServer {
            registry: Arc::clone(&listener.listening.registry),
            #[cfg(unix)]
            listener: Arc::new(std::panic::AssertUnwindSafe(Arc::downgrade(&listener))),
            address,
            loops,
            done,
        };
        Ok((server, listener))
    }
}

impl TcpServer {
    /// Listens on the first of `addresses` that can be bound. Port 0 asks for any free port.
    ///
    /// A host name is resolved on this thread, which blocks.
    ///
    /// It waits for the system's whole answer, as [`resolve`](fn@crate::net::resolve) does.
    ///
    /// # Errors
    ///
    /// The system's, such as `AddrInUse`.
    pub fn bind(addresses: impl ToAddresses) -> io::Result<TcpServerBuilder> {
        open::listener(addresses).map(TcpServerBuilder::of).map(TcpServerBuilder::just_bound)
    }

    /// Listens on a new Unix socket at `path`. The file is removed when the server stops listening,
    /// unless another file has replaced it.
    ///
    /// # Errors
    ///
    /// The system's, such as `AddrInUse` if the file exists.
    #[cfg(unix)]
    pub fn bind_unix(path: impl AsRef<std::path::Path>) -> io::Result<TcpServerBuilder> {
        let (listener, file) = open::unix_listener(path.as_ref())?;
        Ok(TcpServerBuilder { file: Some(file), ..TcpServer::adopt_unix(listener).just_bound() })
    }

    /// Takes a listener of your own, such as one with a socket option that is not offered here.
    pub fn adopt(listener: TcpListener) -> TcpServerBuilder {
        TcpServerBuilder::of(Socket::adopt(listener))
    }

    /// Takes a Unix listener of your own. Its file is left in place.
    #[cfg(unix)]
    pub fn adopt_unix(listener: std::os::unix::net::UnixListener) -> TcpServerBuilder {
        TcpServerBuilder::of(Socket::adopt(listener))
    }

    /// The address that the server listens on. If it was bound to port 0, this has the port that
    /// the system chose.
    pub fn local_addr(&self) -> &Address {
        &self.address
    }

    /// How many connections it has, counting those still closing, and those that wait for a PROXY
    /// header.
    pub fn connections(&self) -> usize {
        self.registry.connections()
    }

    /// Takes a snapshot of the server's counters, without waiting for its loops.
    pub fn stats(&self) -> TcpStats {
        self.registry.stats()
    }

    /// Calls `f` once with each session that is open now, on that session's loop, and returns at once.
    ///
    /// Each loop makes one call in each step, so timers fire in between. A session that is moving gets its
    /// call when it arrives, and one that closes first gets none. `f` is dropped after the last call, so
    /// to learn the results, give it the sending end of a channel.
    ///
    /// `S` must be the sessions' type. If it is not, `f` is never called. A panic in `f` closes that
    /// connection.
    ///
    /// ```
    /// use punctual::net::{Connection, Session, TcpServer};
    ///
    /// struct Member {
    ///     name: String,
    /// }
    /// # impl Session for Member {
    /// #     fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize { data.len() }
    /// # }
    ///
    /// /// This blocks, so do not call it on a loop.
    /// fn names(server: &TcpServer) -> Vec<String> {
    ///     let (found, names) = std::sync::mpsc::channel();
    ///     server.for_each_session(move |member: &mut Member, _conn| _ = found.send(member.name.clone()));
    ///     names.iter().collect()
    /// }
    /// ```
    pub fn for_each_session<S: Session>(
        &self,
        f: impl Fn(&mut S, &mut Connection<'_>) + Send + Sync + 'static,
    ) {
        let visit = Visit(Box::new(move |session, conn| {
            if let Some(session) = (session as &mut dyn Any).downcast_mut() {
                f(session, conn);
            }
        }));
        for handle in self.registry.add_visit(Arc::new(visit)) {
            let registry = Arc::clone(&self.registry);
            // A loop that refuses is closing all the connections that it has.
            _ = handle.post(move |cx| connection::visit_sessions(cx, registry));
        }
    }

    /// Stops accepting, and gives the listener back, still listening and with its backlog untouched. The
    /// connections go on, and the server is done when the last has closed.
    ///
    /// This returns at once. `then` runs on one of the server's loops when no more will be accepted. It can
    /// make a `TcpListener` or a `UnixListener` from the descriptor, which is in non-blocking mode. A Unix
    /// socket's file is left in place.
    ///
    /// ```
    /// # use punctual::net::{Connection, Session, TcpServer};
    /// # struct Echo;
    /// # impl Session for Echo {
    /// #     fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize { data.len() }
    /// # }
    /// let pool = punctual::Pool::new(1)?;
    /// let server = TcpServer::bind("127.0.0.1:0")?.serve(&pool, || Echo)?;
    ///
    /// let (give, take) = std::sync::mpsc::channel();
    /// server.stop_accepting(move |_cx, listener| _ = give.send(listener))?;
    /// let next = TcpServer::adopt(take.recv().unwrap().into()).serve(&pool, || Echo)?;
    /// assert_eq!(next.local_addr(), server.local_addr());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `NotConnected` if it has been told to stop already, `Unsupported` in a simulation, or the system's if
    /// no descriptor is free. The server is then as it was.
    #[cfg(unix)]
    pub fn stop_accepting(
        &self,
        then: impl FnOnce(&mut Context, std::os::fd::OwnedFd) + Send + 'static,
    ) -> io::Result<()> {
        let has_stopped =
            || io::Error::new(io::ErrorKind::NotConnected, "the server has stopped accepting");
        let listener = self.listener().ok_or_else(has_stopped)?;
        let copy = listener.socket.system()?.try_clone()?.into();
        let mut on_drop = crate::util::lock(&listener.on_drop);
        if on_drop.is_some() {
            return Err(has_stopped());
        }
        let loops = self.loops.clone();
        // If every loop has ended, the copy is closed.
        *on_drop = Some(Box::new(move || _ = loops.pick().post(move |cx| then(cx, copy))));
        drop(on_drop);
        listener.disown();
        self.registry.stop_accepting();
        Ok(())
    }

    /// Begins a graceful shutdown, and returns at once.
    ///
    /// The server accepts the connections that are waiting in the backlog, and stops listening. If another
    /// process may share the listener, as with an adopted one, it leaves the backlog to that process. It
    /// offers each session the input that has already arrived, and then calls its
    /// [`on_shutdown`](Session::on_shutdown), which by default waits for the session's work, sends
    /// what is queued and closes. Connections that are still open after `grace` are cut off. A proxy's
    /// connection whose [header](TcpServerBuilder::proxy_protocol) has not arrived is reset at once.
    ///
    /// To learn when it has finished, use [`wait`](Self::wait) or [`on_done`](Self::on_done).
    ///
    /// A paused session is offered its input when it resumes. The end of `grace` also closes sockets that
    /// are lingering, and a peer whose reply is still queued or being worked on gets a reset. What the
    /// kernel has accepted still goes out, unless the peer sends more.
    pub fn shutdown(&self, grace: Duration) {
        let deadline = self.loops.handles()[0].now().checked_add(grace);
        for handle in self.registry.begin_shutdown(deadline) {
            let registry = Arc::clone(&self.registry);
            // A loop that refuses has closed all the connections that it had.
            _ = handle.post(move |cx| {
                proxy::shut_down_server(cx, &registry);
                connection::shut_down_server(cx, registry);
            });
        }
    }

    /// Blocks until the server has stopped listening and its last connection has closed.
    ///
    /// # Errors
    ///
    /// Returns `WouldDeadlock` on a thread that is running any loop, or that owns one of the
    /// loops of a server that is not done. Use [`on_done`](Self::on_done) there. Returns `Closed` in a forked child, for a
    /// server of its parent's.
    pub fn wait(&self) -> Result<(), CallError> {
        self.done.wait(&self.loops)
    }

    /// Runs `f` on the loop of `cx` when [`wait`](Self::wait) would return, or when that loop
    /// shuts down.
    pub fn on_done(&self, cx: &mut Context, f: impl FnOnce(&mut Context) + 'static) {
        self.done.then(cx, f);
    }

    /// `None` once the server has been told to stop accepting.
    #[cfg(unix)]
    fn listener(&self) -> Option<Arc<Listener>> {
        self.listener.upgrade().filter(|_| self.registry.is_accepting())
    }
}

impl fmt::Debug for TcpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpServer").field("address", &self.address).finish_non_exhaustive()
    }
}
