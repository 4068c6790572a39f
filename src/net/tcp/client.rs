//! Connecting, and connecting again.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::TcpStream;
use std::rc::{Rc, Weak};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use super::connection::{Detached, Sender, Session};
use super::id::ConnectionId;
use super::options::{Options, option_setters};
use super::owner::{EndedBy, Ending, Owner, SessionType};
use super::transport::Stream;
use crate::event_loop::layer::LayerState;
use crate::net::dial::{BackOff, BeforeConnect, Dial, DialOptions, Failure, RecentFailures};
use crate::net::sessions::{Busy, Done, LocalSessionFactory};
use crate::net::target::Target;
use crate::net::{Address, BorrowedSocket, CloseReason, ToAddresses, explain};
use crate::platform::Socket;
use crate::util::{Hook, lock};
use crate::{Context, TimerId, platform};

/// The destination and options of a [`TcpClient`]. Finish with [`connect`](Self::connect).
#[derive(Clone, Debug)]
#[must_use = "nothing happens until `connect` is called"]
pub struct TcpClientBuilder {
    target: Target,
    connect_timeout: Duration,
    back_off: Option<BackOff>,
    options: Box<Options>,
    before_connect: Option<Hook<BeforeConnect>>,
    /// The first connection, if the user has made it.
    adopted: Option<Arc<Mutex<Option<Socket>>>>,
}

/// An outgoing TCP or Unix socket connection, which can reconnect by itself.
///
/// Start with [`to`](Self::to), set options on the builder, and then call
/// [`connect`](TcpClientBuilder::connect). That returns at once, and the outcome goes to a
/// [`Session`]: `on_open` if the attempt succeeds, or only `on_close` if it fails. With
/// [`reconnect`](TcpClientBuilder::reconnect), each attempt gets a new session.
///
/// This value is a handle for the client's own loop, and is not `Send`. Other threads use its
/// [`sender`](Self::sender). **Dropping it neither closes the connection nor stops the
/// reconnecting.** Call [`close`](Self::close) for that.
///
/// # Examples
///
/// ```
/// use std::io::Write;
/// use std::sync::mpsc;
/// use punctual::net::{Connection, Framing, Session, TcpClient};
///
/// struct Reader(mpsc::Sender<Vec<u8>>);
///
/// impl Session for Reader {
///     fn on_data(&mut self, _: &mut Connection<'_>, line: &[u8]) -> usize {
///         _ = self.0.send(line.to_vec());
///         line.len()
///     }
/// }
///
/// // A server that says one line and closes.
/// let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
/// let address = listener.local_addr()?;
/// std::thread::spawn(move || listener.accept()?.0.write_all(b"hello\n"));
///
/// let mut event_loop = punctual::EventLoop::new()?;
/// let (lines, received) = mpsc::channel();
/// let client = TcpClient::to(address)
///     .framing(Framing::lines(1024))
///     .connect(&mut event_loop, move || Reader(lines.clone()));
/// client.on_done(&mut event_loop, |cx| cx.stop());
/// # event_loop.run_after(std::time::Duration::from_secs(30), |cx| cx.stop());
/// event_loop.run()?;
///
/// assert_eq!(received.try_recv().unwrap(), b"hello");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct TcpClient(Rc<Inner>);

type MakeSession = dyn FnMut(ConnectionId) -> Box<dyn Session>;

struct Inner {
    builder: TcpClientBuilder,
    make_session: RefCell<Box<MakeSession>>,
    session_type: SessionType,
    state: RefCell<State>,
    /// `None` if the client does not reconnect.
    back_off: Cell<Option<BackOff>>,
    /// The addresses to try last.
    recent_failures: RefCell<RecentFailures>,
    done: Done,
    /// Keeps `done` waiting. `None` once the client will connect no more.
    busy: RefCell<Option<Busy>>,
}

enum State {
    /// An attempt is in progress. The id is that of its connection, and its key in [`DiallingClients`].
    Dialling(Rc<Dial>, ConnectionId),
    Connected(Sender),
    /// The timer starts the next attempt.
    BackingOff(TimerId),
    /// An attempt has just ended, and its session is being made, or told that it failed.
    AttemptEnded,
    Stopped,
}

impl TcpClientBuilder {
    /// Limits the wait for DNS, and each address separately. The default is 10 s.
    pub fn connect_timeout(self, connect_timeout: Duration) -> TcpClientBuilder {
        TcpClientBuilder { connect_timeout, ..self }
    }

    /// Connects again, with a new session, whenever an attempt fails or the connection closes.
    ///
    /// The delay starts at `first` and doubles up to `longest`. Each delay is shortened by up to a
    /// quarter, at random, so that clients do not all return together. It goes back to `first`
    /// after a connection that lasted longer than `longest`. That counts from the end of its latest
    /// [filter](super::Filter)'s handshake, so a handshake that fails, however slowly, is a failed
    /// attempt.
    ///
    /// With several addresses, one that accepts connections but does not serve them cannot hold the
    /// client. An address is tried last if this side ended its connection, as after a timeout or a
    /// failed handshake, or if that lasted no longer than `longest`. A longer connection that the
    /// peer ends restores the first order.
    ///
    /// The attempt before such an address gets a head start of 2 s, and so does a look-up that has not
    /// answered.
    pub fn reconnect(self, first: Duration, longest: Duration) -> TcpClientBuilder {
        TcpClientBuilder { back_off: Some(BackOff::new(first, longest)), ..self }
    }

    /// Calls `f` with each new socket and the address that it is about to connect to, so that `f`
    /// can bind it or set options on it. If `f` fails, the attempt on that address fails.
    ///
    /// An [adopted](TcpClient::adopt) stream is connected already, so its client refuses this
    /// option unless it reconnects.
    ///
    /// ```
    /// use punctual::net::TcpClient;
    ///
    /// let source = std::net::SocketAddr::from(([127, 0, 0, 1], 0));
    /// let client = TcpClient::to("localhost:7000")
    ///     .before_connect(move |socket, _to| socket2::SockRef::from(&socket).bind(&source.into()));
    /// ```
    pub fn before_connect(
        self,
        f: impl Fn(BorrowedSocket<'_>, &Address) -> io::Result<()> + Send + Sync + 'static,
    ) -> TcpClientBuilder {
        TcpClientBuilder { before_connect: Some(Hook(Arc::new(f))), ..self }
    }

    option_setters!();

    /// Starts connecting on this loop, and returns at once.
    ///
    /// `make_session` is called once for each attempt, with no argument or with the connection's id. If the attempt fails, that session gets only
    /// `on_close`, with [`ConnectFailed`](CloseReason::ConnectFailed).
    ///
    /// A malformed address, or an option that is invalid or that the socket refuses, is reported in
    /// the same way: once, and before anything is sent. The client then stops, even with
    /// [`reconnect`](Self::reconnect).
    pub fn connect<S: Session, Args>(
        self,
        cx: &mut Context,
        mut make_session: impl LocalSessionFactory<ConnectionId, Args, Session = S> + 'static,
    ) -> TcpClient {
        let (done, busy) = Done::new();
        let client = TcpClient(Rc::new(Inner {
            back_off: Cell::new(self.back_off),
            recent_failures: RefCell::default(),
            builder: self,
            session_type: SessionType::of::<S>(),
            make_session: RefCell::new(Box::new(move |id| Box::new(make_session.make(id)))),
            state: RefCell::new(State::Stopped),
            done,
            busy: RefCell::new(Some(busy)),
        }));
        client.dial(cx);
        client
    }

    fn of(target: Target) -> TcpClientBuilder {
        TcpClientBuilder {
            target,
            connect_timeout: Duration::from_secs(10),
            back_off: None,
            options: Box::default(),
            before_connect: None,
            adopted: None,
        }
    }

    /// Refuses options that could not take effect.
    fn check(&self, adopted: Option<&Socket>) -> io::Result<()> {
        self.options.check()?;
        if self.target.is_unix() {
            self.options.socket.check_for_unix()?;
        }
        if adopted.is_none() {
            return Ok(());
        }
        if self.back_off.is_none() && self.before_connect.is_some() {
            let message = "`before_connect` would never run, since the stream is connected already";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        if self.back_off.is_some() && self.target.is_unix() {
            self.target.check_connectable().map_err(|error| explain(error, "set `reconnect`"))?;
        }
        Ok(())
    }

    fn adopting(socket: Socket) -> TcpClientBuilder {
        let peer = socket.peer_addr().ok().map(|peer| Address::of(&peer));
        let adopted = Some(Arc::new(Mutex::new(Some(socket))));
        TcpClientBuilder { adopted, ..TcpClient::to_addresses(peer) }
    }
}

impl TcpClient {
    /// Returns a builder for a client of a [name or an address](ToAddresses), such as `"host:port"`.
    ///
    /// The name is resolved again for each attempt, on other threads. Its addresses are tried in the
    /// system's order, as [`to_addresses`](Self::to_addresses) describes. If the answer for IPv6 or for
    /// IPv4 is slow, the client starts with the other, and adds the late addresses when they come.
    ///
    /// A look-up cannot be interrupted, so one that gets no answer keeps its thread until the system gives
    /// up. Clients on one loop share a look-up of the same name and port, and those that hang for one
    /// family hold up none for the other. If every address has failed and an answer is missing, the client
    /// waits for that until its connect timeout.
    pub fn to(addresses: impl ToAddresses) -> TcpClientBuilder {
        TcpClientBuilder::of(addresses.to_target())
    }

    /// Returns a builder for a client that uses the first of these addresses to answer. They may be
    /// Unix sockets.
    ///
    /// They are tried in order, but with IPv6 and IPv4 taking turns. Each attempt starts when the
    /// one before has run for 250 ms, or has failed and began at least 10 ms ago (Happy Eyeballs, RFC
    /// 8305).
    ///
    /// If all fail, the error is the most telling of theirs: a refusal comes before a timeout, and
    /// both before an unreachable host or network.
    ///
    /// If an attempt has sent nothing, as when there is no route, the next starts at once. A Unix listener
    /// whose backlog is full is tried again every 10 ms, until the connect timeout.
    pub fn to_addresses(
        addresses: impl IntoIterator<Item = impl Into<Address>>,
    ) -> TcpClientBuilder {
        TcpClientBuilder::of(Target::Addresses(addresses.into_iter().map(Into::into).collect()))
    }

    /// Returns a builder for a client of a stream that is already connected. With
    /// [`reconnect`](TcpClientBuilder::reconnect), later connections go to the same address. That
    /// option is refused for a Unix stream whose peer has no path.
    pub fn adopt(stream: TcpStream) -> TcpClientBuilder {
        TcpClientBuilder::adopting(Socket::adopt(stream))
    }

    /// Like [`adopt`](Self::adopt), for a Unix socket.
    #[cfg(unix)]
    pub fn adopt_unix(stream: std::os::unix::net::UnixStream) -> TcpClientBuilder {
        TcpClientBuilder::adopting(Socket::adopt(stream))
    }

    /// Returns a [`Sender`] for the current connection, or `None` if none is open. After a
    /// reconnect, the old sender stays closed, so ask for a new one.
    pub fn sender(&self) -> Option<Sender> {
        match &*self.0.state.borrow() {
            State::Connected(sender) if sender.has_opened() => Some(sender.clone()),
            _ => None,
        }
    }

    /// Closes the client and stops it from reconnecting. `cx` must be the loop that it was started
    /// on.
    ///
    /// An open connection sends what is queued and then closes. An attempt in progress ends with
    /// [`Closed`](CloseReason::Closed).
    pub fn close(&self, cx: &mut Context) {
        self.stop(cx, CloseReason::Closed);
    }

    /// Runs `f` on the loop of `cx` once the client will connect no more and its last socket has
    /// closed, or when that loop shuts down.
    ///
    /// This can be later than the session's `on_close`, since the socket waits for the peer to
    /// take everything.
    pub fn on_done(&self, cx: &mut Context, f: impl FnOnce(&mut Context) + 'static) {
        self.0.done.then(cx, f);
    }

    /// Makes the client connect no more. The session of an attempt in progress is given `reason`.
    fn stop(&self, cx: &mut Context, reason: CloseReason) {
        let busy = self.0.busy.take();
        match self.0.state.replace(State::Stopped) {
            State::Dialling(dial, id) => {
                dial.cancel(cx);
                cx.layer::<DiallingClients>().remove(id);
                let this = self.clone();
                cx.defer(move |cx| {
                    this.report_failed_attempt(cx, id, reason);
                    drop(busy);
                });
            }
            State::Connected(sender) => sender.close(),
            State::BackingOff(timer) => _ = cx.cancel(timer),
            State::AttemptEnded | State::Stopped => {}
        }
    }

    /// Starts an attempt.
    fn dial(&self, cx: &mut Context) {
        let builder = &self.0.builder;
        let id = ConnectionId::next();
        let this = self.clone();
        let adopted = builder.adopted.as_ref().and_then(|socket| lock(socket).take());
        let on_outcome = move |cx: &mut Context, outcome: Result<_, Failure>| {
            cx.layer::<DiallingClients>().remove(id);
            this.0.state.replace(State::AttemptEnded);
            match outcome {
                Ok((socket, peer)) => this.on_connected(cx, id, Stream::new(socket), peer),
                Err(failure) => this.on_failed(cx, id, failure),
            }
        };
        let dial = match (builder.check(adopted.as_ref()), adopted) {
            (Err(error), _) => Dial::refuse(cx, error, on_outcome),
            (Ok(()), Some(socket)) => Dial::adopt(cx, socket, builder.options.socket, on_outcome),
            (Ok(()), None) => {
                Dial::start(cx, builder.target.clone(), self.next_attempt(), on_outcome)
            }
        };
        self.0.state.replace(State::Dialling(dial, id));
        cx.layer::<DiallingClients>().insert(id, self.clone());
    }

    fn next_attempt(&self) -> DialOptions {
        DialOptions {
            timeout: Some(self.0.builder.connect_timeout),
            options: self.0.builder.options.socket,
            before_connect: self.0.builder.before_connect.clone(),
            recent_failures: self.0.recent_failures.borrow().clone(),
        }
    }

    fn on_failed(&self, cx: &mut Context, id: ConnectionId, failure: Failure) {
        if matches!(failure, Failure::Permanent(_)) {
            self.0.back_off.set(None);
        }
        self.report_failed_attempt(cx, id, CloseReason::ConnectFailed(failure.into()));
        self.reconnect_or_stop(cx, Duration::ZERO);
    }

    fn on_connected(&self, cx: &mut Context, id: ConnectionId, stream: Stream, peer: Address) {
        // A `close` that was given another loop's `Context` could not cancel the attempt.
        let Some(busy) = self.0.busy.borrow().clone() else { return };
        let this = self.clone();
        let address = peer.clone();
        let opened = cx.now();
        let session_closed = cx.on_notice(move |cx, ending| {
            let unknown = Ending { ended_by: EndedBy::ThisSide, ready_since: None };
            let Ending { ended_by, ready_since } = ending.unwrap_or(unknown);
            let lasted = ready_since.map_or(Duration::ZERO, |since| cx.now() - since);
            this.update_recent_failures(address, ended_by, lasted);
            this.reconnect_or_stop(cx, lasted);
        });
        let owner = Owner::client(self.0.session_type, session_closed, busy, opened);
        let Options { limits, filters, .. } = &*self.0.builder.options;
        let detached =
            Detached::new(id, stream, peer, Arc::new(*limits), filters.make(), owner, opened);
        let session = self.0.make_session.borrow_mut()(id);
        detached.open(cx, session, |conn| {
            self.0.state.replace(State::Connected(conn.sender()));
        });
    }

    /// Decides from a connection that has ended whether its address is tried last from now on.
    fn update_recent_failures(&self, address: Address, ended_by: EndedBy, lasted: Duration) {
        let Some(back_off) = self.0.back_off.get() else { return };
        if ended_by == EndedBy::Peer && back_off.is_lasting(lasted) {
            self.0.recent_failures.take();
        } else {
            self.0.recent_failures.borrow_mut().add(address);
        }
    }

    /// Makes a session for an attempt that has no connection, only to tell it why.
    fn report_failed_attempt(&self, cx: &mut Context, id: ConnectionId, reason: CloseReason) {
        cx.contain(|cx| {
            let mut session = self.0.make_session.borrow_mut()(id);
            // `on_close` is contained apart from the destructor, so that a panic in each does not abort
            // the process.
            cx.run_as(self.0.session_type.name, |cx| cx.contain(|cx| session.on_close(cx, reason)));
        });
    }

    /// `lasted` is how long the connection that has just ended was open after its handshakes.
    fn reconnect_or_stop(&self, cx: &mut Context, lasted: Duration) {
        let was_stopped = matches!(self.0.state.replace(State::Stopped), State::Stopped);
        match self.0.back_off.get() {
            Some(mut back_off) if !was_stopped && !cx.handle().is_closed() => {
                let delay = back_off.next(lasted, &mut platform::random());
                self.0.back_off.set(Some(back_off));
                let this = self.clone();
                let timer = cx.run_after(delay, move |cx| this.dial(cx));
                self.0.state.replace(State::BackingOff(timer));
            }
            _ => drop(self.0.busy.take()),
        }
    }
}

/// A loop's clients that are in mid-attempt, whose sessions must hear of the loop's end.
#[derive(Default)]
struct DiallingClients(RefCell<BTreeMap<ConnectionId, TcpClient>>);

impl DiallingClients {
    fn insert(&self, id: ConnectionId, client: TcpClient) {
        self.0.borrow_mut().insert(id, client);
    }

    fn remove(&self, id: ConnectionId) {
        self.0.borrow_mut().remove(&id);
    }

    fn stop_all(&self, cx: &mut Context) {
        for client in self.0.take().into_values() {
            client.stop(cx, CloseReason::Shutdown);
        }
    }
}

impl LayerState for DiallingClients {
    fn new(_: &mut Context, _: &Weak<DiallingClients>) -> DiallingClients {
        DiallingClients::default()
    }

    fn on_shutdown(self: Rc<Self>, cx: &mut Context) {
        self.stop_all(cx);
    }

    fn on_abandon(self: Rc<Self>, cx: &mut Context) {
        self.stop_all(cx);
    }
}

impl fmt::Debug for TcpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpClient").field("target", &self.0.builder.target).finish_non_exhaustive()
    }
}
