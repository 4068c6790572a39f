//! A connection on its loop, and the public types through which a user reaches it.
//!
//! These types are in one module because each needs the others. A [`Session`] is lent a [`Connection`]. A
//! `Connection` is a view of the `driver`, which calls the session. A [`Sender`] comes from a `Connection`,
//! and posts closures that are lent one. The rules, which need none of them, are below in `machine`.
//!
//! The methods of the public types only forward to the driver, which is private to this module.

mod driver;
mod keep_open;
mod sender;
mod session;
mod timers;

use std::any::Any;
use std::cell::Ref;
use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use bytes::Bytes;

#[cfg(feature = "broadcast")]
pub(crate) use self::driver::Attachment;
#[cfg(all(feature = "broadcast", feature = "handover", unix))]
pub(crate) use self::driver::CatchUp;
#[cfg(all(feature = "handover", unix))]
pub(super) use self::driver::handover;
pub use self::driver::{ConnectionTimer, SendError};
pub(super) use self::driver::{
    Detached, Profile, Profiling, Visit, shut_down_server, start_profiling, visit_sessions,
};
use self::driver::{Driver, HoldKind};
pub use self::keep_open::KeepOpen;
pub use self::sender::Sender;
pub use self::session::Session;
pub use self::timers::ConnectionTimerBuilder;
use super::filter::Filter;
use super::framing::Framing;
use super::id::ConnectionId;
use super::machine::{FilePart, Machine};
use super::owner::ServerRegistry;
use crate::net::{Address, BorrowedSocket, CloseReason, Rate};
use crate::{Context, Handle, Period, sys};

/// An open connection, lent to a [`Session`]'s method together with its loop.
///
/// Sending never blocks and returns no error. What the socket cannot take at once is queued, and a
/// failure closes the connection, with the reason given to [`on_close`](Session::on_close). A queue
/// that passes the [send limit](super::TcpServerBuilder::send_limit) closes it too, so hold back
/// while it [is backed up](Self::is_backed_up).
///
/// The loan lasts for one call. To reach the connection later, use one of its own timers, such as
/// [`run_after`](Self::run_after); its [`id`](Self::id), from the same loop; or a
/// [`sender`](Self::sender), from any thread.
///
/// | to end it | queued output | then |
/// | --- | --- | --- |
/// | [`finish_sending`](Self::finish_sending) | is sent | reading goes on until the peer finishes too |
/// | [`close`](Self::close) | is sent | further input is discarded |
/// | [`close_when_done`](Self::close_when_done) | is sent | as for `close`, but after the session's work has replied |
/// | [`abort`](Self::abort) | is dropped | the peer gets a reset |
///
/// # Platforms
///
/// When the peer resets the connection, Linux still delivers the input that came before the reset.
/// Windows discards it.
///
/// # Examples
///
/// An echo server that stops reading from a peer which does not read its replies:
///
/// ```
/// use std::io::{Read, Write};
/// use punctual::net::{Connection, Session, TcpServer};
///
/// struct Echo;
///
/// impl Session for Echo {
///     fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
///         conn.send(data);
///         if conn.is_backed_up() {
///             conn.pause_reading();
///         }
///         data.len()
///     }
///
///     fn on_drain(&mut self, conn: &mut Connection<'_>) {
///         conn.resume_reading();
///     }
/// }
///
/// let pool = punctual::Pool::new(1)?;
/// let server = TcpServer::bind("127.0.0.1:0")?.serve(&pool, || Echo)?;
///
/// let mut client = std::net::TcpStream::connect(server.local_addr())?;
/// # client.set_read_timeout(Some(std::time::Duration::from_secs(30)))?;
/// client.write_all(b"hello")?;
/// let mut reply = [0; 5];
/// client.read_exact(&mut reply)?;
/// assert_eq!(&reply, b"hello");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Connection<'a>(Driver<'a>);

impl Connection<'_> {
    /// The id with which other callbacks reach this connection.
    pub fn id(&self) -> ConnectionId {
        self.0.conn.id
    }

    /// The loop that the connection is on.
    ///
    /// Work with a completion callback that is started through this counts as the session's, for
    /// [`close_when_done`](Self::close_when_done).
    #[inline]
    pub fn context(&mut self) -> &mut Context {
        self.0.cx.set_requester(keep_open::requester(self.0.conn.id));
        self.0.cx
    }

    /// Returns a handle through which any thread reaches this connection.
    pub fn sender(&mut self) -> Sender {
        Sender::new(&mut self.0)
    }

    /// The peer's address.
    pub fn peer_addr(&self) -> &Address {
        &self.0.conn.peer
    }

    /// The address of this end of the connection.
    ///
    /// # Errors
    ///
    /// The system's.
    pub fn local_addr(&self) -> io::Result<Address> {
        self.0.conn.stream.local_addr()
    }

    /// Lends the underlying socket, for options that are not offered here. Do not read from it,
    /// write to it or make it blocking.
    ///
    /// ```
    /// fn hops(conn: &punctual::net::Connection<'_>) -> std::io::Result<u32> {
    ///     socket2::SockRef::from(&conn.socket()?).ttl_v4()
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// `Unsupported` in a simulation.
    pub fn socket(&self) -> io::Result<BorrowedSocket<'_>> {
        self.0.conn.stream.socket.system().map(sys::borrow)
    }

    /// Sends `bytes`. What the socket cannot take at once is copied and queued.
    ///
    /// Returns `false` if they will not all be sent, because sending has ended or has just failed.
    /// `true` does not mean that the peer has received them.
    ///
    /// A lone send leaves at once. Further sends in the same batch of callbacks are gathered, and
    /// leave in one write when the batch ends. Where more is known to be coming, as with pipelined
    /// requests or a subscriber's waiting items, the first send is gathered too.
    ///
    /// Copying takes time, during which no timer can fire. For more than a few hundred kilobytes,
    /// use [`send_bytes`](Self::send_bytes).
    #[inline]
    pub fn send(&mut self, bytes: &[u8]) -> bool {
        self.0.send(bytes)
    }

    /// Like [`send`](Self::send), but queues the `Bytes` without copying. A small slice of a large
    /// buffer keeps all of that buffer in memory until it is sent.
    pub fn send_bytes(&mut self, bytes: Bytes) -> bool {
        self.0.send_bytes(bytes)
    }

    /// Like [`send_bytes`](Self::send_bytes) for each buffer, but in one vectored write where they
    /// fit. It stops taking buffers from the iterator once sending has ended, as it does at the
    /// send limit.
    pub fn send_all(&mut self, buffers: impl IntoIterator<Item = Bytes>) -> bool {
        self.0.send_all(buffers)
    }

    /// Sends the bytes of `file` in `range`, in order with other sends. Returns `false` if sending
    /// has ended.
    ///
    /// The file is read on another thread, a little ahead of what the peer takes. Each read names
    /// its own offset, so one open file can serve many connections. If a read fails, or the file
    /// ends before the range does, the connection closes with that error. A range that ends at or
    /// before its start is empty.
    ///
    /// The bytes count in [`queued_bytes`](Self::queued_bytes) and for the water marks, but not
    /// against the send limit. Up to 512 KiB that has been read ahead counts against the server's
    /// memory budget.
    pub fn send_file(&mut self, file: impl Into<Arc<File>>, range: Range<u64>) -> bool {
        let len = range.end.saturating_sub(range.start);
        self.0.send_file(FilePart { file: file.into(), start: range.start, len })
    }

    /// Writes at once what has been gathered, or is waiting for the [merge
    /// delay](Self::set_merge_delay). A rate limit still applies.
    pub fn flush(&mut self) {
        self.0.write_now();
    }

    /// Holds output for up to `delay`, so that many sends share one write. With thousands of viewers
    /// of a live stream, that saves most of the CPU. Zero turns it off, and the most is a day.
    ///
    /// Each connection writes at times of its own, about `delay` apart, so that they do not all write
    /// together. Output leaves sooner when 64 KiB is waiting, and
    /// when you [`flush`](Self::flush), close or move the connection, or call this again.
    ///
    /// The delay applies to every send of up to 64 KiB, including replies. The first send after a lull
    /// waits for only some part of it. Output also leaves sooner when a quarter of the send limit is
    /// waiting, or when the server has used half of its memory budget.
    pub fn set_merge_delay(&mut self, delay: Duration) {
        self.0.set_merge_delay(delay);
    }

    /// Limits how fast the connection writes, counting bytes after any filter has encoded them.
    /// [`Rate::UNLIMITED`] lifts the limit, and so does dropping the loop.
    ///
    /// Nothing is dropped. Output waits in the queue, so hold back while the connection [is backed
    /// up](Self::is_backed_up). It leaves in even pieces, usually from 1 to 20 ms apart, and a quiet
    /// spell earns no burst. A rate of zero holds all output, until the send timeout.
    ///
    /// Each write is 1,448 bytes, or the size that keeps writes in that range, down to one byte. TCP's own
    /// overhead is not counted, and time that a stall has lost is not made up. With a merge delay as well,
    /// each merged write is paced, and the output pauses between them.
    ///
    /// Waiting for a rate above zero does not count towards the send timeout. A close sends the queue at
    /// the rate, and so does a shutdown, within its grace period.
    pub fn set_rate_limit(&mut self, rate: Rate) {
        self.0.set_rate_limit(rate);
    }

    /// How many bytes the connection has written to its socket, after any filter has encoded them.
    pub fn bytes_sent(&self) -> u64 {
        self.0.conn.counts.sent.get()
    }

    /// How many bytes the connection has read from its socket, before any filter has decoded them.
    pub fn bytes_received(&self) -> u64 {
        self.0.conn.counts.received.get()
    }

    /// How many bytes are waiting for the peer to take them, or for the rate limit. Bytes that only
    /// wait to share a write do not count.
    pub fn queued_bytes(&self) -> usize {
        self.0.machine().queued_bytes()
    }

    /// Whether queued output has passed the high [water
    /// mark](super::TcpServerBuilder::water_marks), and has not yet fallen to the low one. If so,
    /// stop sending until [`on_drain`](Session::on_drain).
    #[inline]
    pub fn is_backed_up(&self) -> bool {
        self.0.machine().is_backed_up()
    }

    /// Stops calls of `on_data` and `on_eof`. The peer is held back once the system's buffers fill.
    ///
    /// The idle timeout goes on counting meanwhile, but the receive timeout starts afresh afterwards.
    /// If the peer resets, see
    /// [`TimeoutKind::PausedAfterReset`](super::TimeoutKind::PausedAfterReset).
    ///
    /// A paused connection still notices a reset, and closes. If it has unread input, the session first
    /// gets one second to resume.
    pub fn pause_reading(&mut self) {
        self.0.pause_reading();
    }

    /// Undoes [`pause_reading`](Self::pause_reading). Unused input is offered again.
    pub fn resume_reading(&mut self) {
        self.0.resume_reading();
    }

    /// Takes the bytes that `on_data` has left unused. Inside `on_data` there are none.
    pub fn take_input(&mut self) -> Vec<u8> {
        self.0.take_input()
    }

    /// Says how much memory the session holds on the peer's behalf, such as a message that it is putting
    /// together. That counts against the server's [memory budget](super::TcpServerBuilder::memory_budget)
    /// until the next call, so this may close the connection, or others.
    pub fn set_session_memory(&mut self, bytes: usize) {
        self.0.set_session_memory(bytes);
    }

    /// Changes how the input is cut into messages, from the next byte that the session has not used.
    /// With `None`, `on_data` is given bytes as they come.
    pub fn set_framing(&mut self, framing: Option<Framing>) {
        self.0.set_framing(framing);
    }

    /// Puts `filter` between the session and the peer, or any earlier filters, as STARTTLS does.
    ///
    /// What the session has sent so far goes without it. Later sends go through it, after its
    /// handshake, and so does whatever still waits in a [`Sender`].
    ///
    /// Input that the session has not used goes to the filter, as if it had only now arrived. In
    /// `on_data`, that is all that follows the bytes which this call uses. So a command that a peer
    /// slips in behind its STARTTLS fails the handshake, and never reaches the session.
    ///
    /// The session hears of success in [`on_handshake`](Session::on_handshake).
    pub fn add_filter(&mut self, filter: impl Filter) {
        self.0.add_filter(Box::new(filter));
    }

    /// The connection's filter of type `F`, for reading what it negotiated.
    ///
    /// If there are several, this is the one nearest the session. Returns `None` if there is none,
    /// or while it is [running on another thread](Filter::offload).
    pub fn filter<F: Filter>(&self) -> Option<impl Deref<Target = F>> {
        Ref::filter_map(self.0.machine(), Machine::filter).ok()
    }

    /// Changes this connection's idle timeout, counting from now. `Duration::MAX` means never.
    pub fn set_idle_timeout(&mut self, timeout: Duration) {
        self.0.set_idle_timeout(timeout);
    }

    /// Calls `f` with the session at `when`, and never before, at the loop's default precision.
    ///
    /// The timer belongs to the connection, and is cancelled when that closes. It also moves with
    /// the connection, which is why `f` must be `Send`.
    ///
    /// `S` must be the session's type. If it is not, or if `f` panics, the connection closes with
    /// [`Panicked`](CloseReason::Panicked) when the timer fires.
    pub fn run_at<S: Session>(
        &mut self,
        when: Instant,
        f: impl FnOnce(&mut S, &mut Connection<'_>) + Send + 'static,
    ) -> ConnectionTimer {
        self.timer().at(when, f)
    }

    /// Like [`run_at`](Self::run_at), once `delay` has passed.
    pub fn run_after<S: Session>(
        &mut self,
        delay: Duration,
        f: impl FnOnce(&mut S, &mut Connection<'_>) + Send + 'static,
    ) -> ConnectionTimer {
        self.timer().after(delay, f)
    }

    /// Like [`run_at`](Self::run_at), but fires every `period`, starting one period from now. It
    /// does not drift, and after a stall it fires only once. With a zero period it fires in every
    /// timer pass.
    ///
    /// ```
    /// use std::time::Duration;
    /// use punctual::net::{Connection, Session};
    ///
    /// struct Heartbeat(u64);
    ///
    /// impl Session for Heartbeat {
    ///     fn on_open(&mut self, conn: &mut Connection<'_>) {
    ///         conn.run_every(Duration::from_secs(5), |session: &mut Self, conn| {
    ///             session.0 += 1;
    ///             conn.send(format!("beat {}\n", session.0).as_bytes());
    ///         });
    ///     }
    ///
    ///     fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
    ///         data.len()
    ///     }
    /// }
    /// ```
    pub fn run_every<S: Session>(
        &mut self,
        period: impl Into<Period>,
        mut f: impl FnMut(&mut S, &mut Connection<'_>) + Send + 'static,
    ) -> ConnectionTimer {
        self.timer().every(period, move |session, conn, _| f(session, conn))
    }

    /// Starts on one of the connection's timers with options: a precision, or a [`Tick`](crate::Tick).
    pub fn timer(&mut self) -> ConnectionTimerBuilder<'_> {
        ConnectionTimerBuilder::new(Driver { cx: self.0.cx, conn: self.0.conn })
    }

    /// Moves one of this connection's timers to `when`, as [`Context::reschedule`] does. Returns `false`
    /// in the same cases as [`cancel`](Self::cancel).
    pub fn reschedule(&mut self, timer: ConnectionTimer, when: Instant) -> bool {
        self.0.reschedule_timer(timer, when)
    }

    /// Cancels one of this connection's timers. Returns `false` if it has already fired for the
    /// last time, has been cancelled, or belongs to another connection.
    pub fn cancel(&mut self, timer: ConnectionTimer) -> bool {
        self.0.cancel_timer(timer)
    }

    /// Moves the connection to another loop, with its session, its buffers, its timers and its
    /// timeouts. No byte is lost, doubled or reordered, and the next message is delivered there.
    ///
    /// `S` is the session's type, which must be `Send`: in a session, write `move_to::<Self>`. The
    /// session hears of it in [`on_leave`](Session::on_leave) and [`on_arrive`](Session::on_arrive),
    /// even if `to` is this loop. The connection stays if `to` has shut down or is at its task limit.
    /// This does nothing to a connection that is [joined](Self::join).
    ///
    /// The callback of work that was started before the move still runs on the old loop, so have it reach
    /// the session through a [`Sender`].
    ///
    /// ```compile_fail,E0277
    /// # use punctual::net::{Connection, Session};
    /// struct Local(std::rc::Rc<punctual::Handle>);
    ///
    /// impl Session for Local {
    ///     fn on_data(&mut self, conn: &mut Connection<'_>, _: &[u8]) -> usize {
    ///         conn.move_to::<Self>(&self.0);
    ///         0
    ///     }
    /// }
    /// ```
    ///
    /// # Panics
    ///
    /// If the session is not an `S`, that counts as its panic, at the time of the move.
    pub fn move_to<S: Session + Send>(&mut self, to: &Handle) {
        self.0.move_to::<S>(to);
    }

    /// Sets whether a [balanced](super::TcpServerBuilder::serve_balanced) server may move this
    /// connection. By default it may. Forbid it to keep related connections, such as those of one
    /// chat room, on one loop. [`move_to`](Self::move_to) works either way.
    pub fn set_rebalancing(&mut self, allowed: bool) {
        self.0.set_rebalancing(allowed);
    }

    /// Joins this connection to another on the same loop, as a proxy does. From now on each sends what the
    /// other receives, starting with any input that its session has left unused.
    ///
    /// | when one side | the other |
    /// | --- | --- |
    /// | is [backed up](Self::is_backed_up) | is not read until that drains |
    /// | hears its peer finish sending | [finishes sending](Self::finish_sending) |
    /// | closes in order | closes |
    /// | is reset, or ends in any other way | sends what it was given, and then resets its peer. Its reason is `Aborted` |
    ///
    /// The sessions get no more calls of `on_data`, `on_drain` or `on_eof`, but all the others. A pause and a
    /// framing are undone, while filters, timeouts and rate limits still apply. Neither connection moves
    /// to another loop any more.
    ///
    /// [`close_when_done`](Self::close_when_done) waits for both streams to end, so by default the pair runs
    /// on through a shutdown's grace period. A side that is cut off with more to come resets its peer.
    ///
    /// # Errors
    ///
    /// `NotFound` if `other` has closed or is on another loop. `NotConnected` if either is closing, or has
    /// not opened. `InvalidInput` if either is moving or joined already, or if they are the same.
    pub fn join(&mut self, other: ConnectionId) -> io::Result<()> {
        self.0.join(other)
    }

    /// Sends what is queued, then tells the peer that no more will come. Reading goes on, and the
    /// connection closes when the peer has finished too.
    pub fn finish_sending(&mut self) {
        self.0.finish_sending();
    }

    /// Sends what is queued, then closes. No more input is delivered, and `on_close` comes later,
    /// never from inside this call.
    ///
    /// The socket outlives the session until the peer has everything.
    ///
    /// The socket lingers, and discards its input, because closing it with input unread would reset the
    /// peer. It closes when the peer closes too, when the peer has acknowledged everything and been silent
    /// for 2 s, or after 30 s in which the peer acknowledges nothing more.
    pub fn close(&mut self) {
        self.0.close();
    }

    /// Like [`close`](Self::close), once the session's work is done. Until then the connection stays
    /// open, and input is still delivered. It waits for:
    ///
    /// - the callbacks of work that was started through [`context`](Self::context) with
    ///   [`BlockingPool::run`](crate::BlockingPool::run), [`Handle::call_then`],
    ///   [`Context::on_reply`] or [`resolve`](crate::net::resolve()), and of work that those callbacks start;
    /// - every [`KeepOpen`] to be dropped;
    /// - the requests that such work has made through a [`Sender`];
    /// - in a shutdown, a paused session to resume and be offered the input that had arrived.
    ///
    /// If callbacks are all that it waits for, and nothing is sent for 30 s, that is a timeout of the kind
    /// [`Work`](super::TimeoutKind::Work). In a shutdown, the grace period is the limit instead.
    ///
    /// A `KeepOpen` has no time limit of its own, but the other timeouts still apply.
    pub fn close_when_done(&mut self) {
        self.0.close_when_done();
    }

    /// Returns a guard for which [`close_when_done`](Self::close_when_done) waits. Give it to work that
    /// has no completion callback, such as a timer, a future or a thread of your own.
    pub fn keep_open(&mut self) -> KeepOpen {
        KeepOpen::new(&mut self.0, HoldKind::Guard)
    }

    /// Closes at once. What is queued is dropped, and the peer gets a reset.
    pub fn abort(&mut self) {
        self.0.end(CloseReason::Aborted);
    }

    /// Whether the rebalancer of the server with this registry may move the connection.
    pub(super) fn may_be_rebalanced_by(&self, registry: &Arc<ServerRegistry>) -> bool {
        self.0.conn.owner.is_server(registry) && self.0.allows_rebalancing()
    }
}

// What a feed needs of its connection.
#[cfg(feature = "broadcast")]
impl Connection<'_> {
    /// The loop, for work that is not the session's, and that a close does not wait for.
    pub(crate) fn event_loop(&mut self) -> &mut Context {
        self.0.cx
    }

    /// Runs the user's `f`. A panic in it closes the connection, as the session's would.
    #[inline]
    pub(crate) fn contain<F: FnOnce(&mut Connection<'_>)>(&mut self, f: F) {
        let conn = self.0.conn;
        if self.0.cx.contain(|cx| f(&mut Connection(Driver { cx, conn }))).is_none() {
            self.0.end(CloseReason::Panicked);
        }
    }

    pub(crate) fn can_send(&self) -> bool {
        self.0.machine().can_send()
    }

    pub(crate) fn attach(&mut self, attachment: Box<dyn Attachment>) {
        self.0.attach(attachment);
    }

    pub(crate) fn detach(&mut self, key: u64) {
        self.0.detach(key);
    }
}

impl ConnectionId {
    /// Lends the connection to `f`, from a timer or any other callback on its loop.
    ///
    /// Returns `None` if it has closed or is on another loop. A [`Sender`]
    /// reaches it anywhere.
    pub fn with<R>(self, cx: &mut Context, f: impl FnOnce(&mut Connection<'_>) -> R) -> Option<R> {
        cx.requester_scope(|cx| {
            Driver::with(cx, self, |driver| {
                if driver.has_session() { Some(f(&mut Connection(driver))) } else { None }
            })?
        })
    }

    /// Like [`with`](Self::with), for work that moves with the connection, and so counts for the rebalancer.
    #[cfg(feature = "broadcast")]
    #[inline]
    pub(crate) fn with_profiled<R>(
        self,
        cx: &mut Context,
        f: impl FnOnce(&mut Connection<'_>) -> R,
    ) -> Option<R> {
        cx.requester_scope(|cx| Driver::with_profiled(cx, self, |it| f(&mut Connection(it))))
    }

    /// Like [`with`](Self::with), but lends the session too. A panic in `f` closes the connection.
    ///
    /// It also returns `None` if the session is not an `S`, or is the one that is running.
    pub fn with_session<S: Session, R>(
        self,
        cx: &mut Context,
        f: impl FnOnce(&mut S, &mut Connection<'_>) -> R,
    ) -> Option<R> {
        Driver::with(cx, self, |mut driver| {
            driver.call_session(|session, conn| {
                let session = (session as &mut dyn Any).downcast_mut()?;
                Some(f(session, conn))
            })?
        })?
    }
}

impl fmt::Debug for Connection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("id", &self.id())
            .field("peer", self.peer_addr())
            .finish_non_exhaustive()
    }
}
