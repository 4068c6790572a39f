//! Setting up a server, and shutting it down.

mod accept;
mod distribute;
mod listener;
mod rebalance;

use std::any::Any;
use std::cell::RefCell;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use self::accept::Accepted;
use self::distribute::MakeSession;
use self::listener::{Listener, OnDrop};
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
use crate::{CallError, Context, LoopGroup};

/// A listening socket and the options of a [`TcpServer`]. Finish with one of the `serve` methods.
///
/// The socket is already listening, so peers that connect early wait in the system's backlog.
/// Dropping the builder closes the socket.
#[derive(Debug)]
#[must_use = "nothing is accepted until it is told to serve"]
pub struct TcpServerBuilder {
    file: Option<SocketFile>,
    socket: Socket,
    /// Tells whether the process has forked since the socket was bound. `None` for a listener of the user's.
    bound: Option<ForkMark>,
    max_connections: usize,
    memory_budget: Option<usize>,
    options: Options,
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
    address: Address,
    loops: LoopGroup,
    done: Done,
}

impl TcpServerBuilder {
    /// Past this many connections, new ones are closed at once. The default is 100,000.
    pub fn max_connections(self, max_connections: usize) -> TcpServerBuilder {
        TcpServerBuilder { max_connections, ..self }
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
        let (server, listener) = self.prepare::<S>(loops.into())?;
        let make_session: Arc<MakeSession> = Arc::new(move |id| Box::new(make_session.make(id)));
        distribute::start(&server.loops, &listener, &make_session)?;
        Ok(server)
    }

    /// Like [`serve`](Self::serve), and also [moves](super::Connection::move_to) connections off a
    /// loop whose [load](crate::Handle::load) stays more than 0.1 above another loop's.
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
        let (server, listener) = self.prepare::<S>(cx.handle().into())?;
        let make_session = Rc::new(RefCell::new(make_session));
        let place = move |cx: &mut Context, accepted: Accepted| {
            let make_session = Rc::clone(&make_session);
            cx.defer(move |cx| {
                accepted.open(cx, |id| Box::new(make_session.borrow_mut().make(id)))
            });
        };
        accept::start(cx, listener, Box::new(place));
        Ok(server)
    }

    fn of(socket: Socket) -> TcpServerBuilder {
        TcpServerBuilder {
            socket,
            file: None,
            bound: None,
            max_connections: 100_000,
            memory_budget: None,
            options: Options::default(),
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
        let TcpServerBuilder { file, socket, bound, max_connections, memory_budget, options } =
            self;
        let budget =
            memory_budget.unwrap_or_else(|| Budget::default_limit(&socket, &options.limits));
        let (done, busy) = Done::new();
        let listener = Listener {
            _file: file,
            socket: Arc::new(socket),
            options: socket_options,
            limits: Arc::new(options.limits),
            filters: options.filters,
            on_drop: OnDrop::of(bound),
            listening: ServerRegistry::open(max_connections, budget, SessionType::of::<S>(), busy),
        };
        let registry = Arc::clone(&listener.listening.registry);
        Ok((TcpServer { registry, address, loops, done }, Arc::new(listener)))
    }
}

impl TcpServer {
    /// Listens on the first of `addresses` that can be bound. Port 0 asks for any free port.
    ///
    /// A host name is resolved on this thread, which blocks.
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

    /// How many connections it has, counting those still closing.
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

    /// Begins a graceful shutdown, and returns at once.
    ///
    /// The server accepts the connections that are waiting in the backlog, and stops listening. It
    /// offers each session the input that has already arrived, and then calls its
    /// [`on_shutdown`](Session::on_shutdown), which by default waits for the session's work, sends
    /// what is queued and closes. Connections that are still open after `grace` are cut off.
    ///
    /// To learn when it has finished, use [`wait`](Self::wait) or [`on_done`](Self::on_done).
    pub fn shutdown(&self, grace: Duration) {
        let deadline = self.loops.handles()[0].now().checked_add(grace);
        for handle in self.registry.begin_shutdown(deadline) {
            let registry = Arc::clone(&self.registry);
            // A loop that refuses has closed all the connections that it had.
            _ = handle.post(move |cx| connection::shut_down_server(cx, registry));
        }
    }

    /// Blocks until the server has stopped listening and its last connection has closed.
    ///
    /// # Errors
    ///
    /// Returns `WouldDeadlock` on a thread that is running any loop, or that owns one of the
    /// server's loops. Use [`on_done`](Self::on_done) there. Returns `Closed` in a forked child, for a
    /// server of its parent's.
    pub fn wait(&self) -> Result<(), CallError> {
        self.done.wait(&self.loops)
    }

    /// Runs `f` on the loop of `cx` when [`wait`](Self::wait) would return, or when that loop
    /// shuts down.
    pub fn on_done(&self, cx: &mut Context, f: impl FnOnce(&mut Context) + 'static) {
        self.done.then(cx, f);
    }
}

impl fmt::Debug for TcpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpServer").field("address", &self.address).finish_non_exhaustive()
    }
}
