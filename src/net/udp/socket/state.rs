//! The `UdpSocket` type, and the state that its clones share.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};
use std::{fmt, io};

use bytes::{Bytes, BytesMut};

use super::awaited_stamps::AwaitedStamps;
use super::callback_slot::CallbackSlot;
use super::prepared::PreparedSocket;
use super::queue::{Progress, QueueMark, SendQueue, Stamping};
use super::receiver::Receiver;
use super::stamp_clock::StampClock;
use super::warmer::Warmer;
use crate::collections::Deque;
use crate::event_loop::layer::DrainRegistration;
use crate::event_loop::layer::drain_waiters::DrainWaiters;
use crate::net::BorrowedSocket;
use crate::net::sessions::Busy;
use crate::net::udp::datagram::{Sent, TooLarge};
use crate::net::udp::stats::{Counters, UdpStats};
use crate::platform::Socket;
use crate::sys::Process;
use crate::{Batch, Context, Interest, LocalHandle, TimerId, WatchId, sys};

/// Copies of payloads are cut from blocks of this size, to spare each an allocation.
const COPY_BLOCK_SIZE: usize = 16 << 10;

/// A UDP socket on one loop, which sends and receives in batches.
///
/// [`send`](Self::send) never blocks: it queues the datagram. Those queued by one batch of
/// callbacks, or one timer pass, go out together when it ends, so **nothing is sent unless the loop
/// runs**. Datagrams for the same peer stay in order. One that cannot be sent is dropped, and
/// counted in [`stats`](Self::stats).
///
/// [`send_at`](Self::send_at) sends at a given time, and [`on_sent`](Self::on_sent) says when each
/// datagram really left.
///
/// Clones share the socket, and none is `Send`. The socket closes when no clone, receiving callback
/// or queued datagram is left. So to close one that is receiving, call
/// [`stop_receiving`](Self::stop_receiving) before dropping it.
///
/// For a session for each peer, or to use several loops, see [`UdpServer`](crate::net::UdpServer).
///
/// # Platforms
///
/// Linux sends and receives many datagrams in each system call, with segmentation offload (GSO and
/// GRO). Other systems make one call for each datagram.
///
/// # Examples
///
/// ```
/// use punctual::net::UdpSocket;
///
/// let mut event_loop = punctual::EventLoop::new()?;
/// let server = UdpSocket::bind(&mut event_loop, "127.0.0.1:0")?;
/// server.receive(&mut event_loop, |_cx, socket, datagram| {
///     socket.send(&datagram.data.to_ascii_uppercase(), datagram.route);
/// })?;
///
/// let (replies, received) = std::sync::mpsc::channel();
/// let client = UdpSocket::bind(&mut event_loop, "127.0.0.1:0")?;
/// client.receive(&mut event_loop, move |cx, _socket, datagram| {
///     _ = replies.send(datagram.data.to_vec());
///     cx.stop();
/// })?;
/// client.send(b"ping", server.local_addr());
/// # event_loop.run_after(std::time::Duration::from_secs(30), |cx| cx.stop());
/// event_loop.run()?;
///
/// assert_eq!(received.try_recv().unwrap(), b"PING");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct UdpSocket {
    pub(super) state: Rc<SocketState>,
}

type OnTooLarge = dyn FnMut(&mut Context, &UdpSocket, TooLarge);
type OnSent = dyn FnMut(&mut Context, &UdpSocket, Sent);

pub(super) struct SocketState {
    /// The socket's key in the loop's tables of callbacks.
    pub(super) id: u64,
    /// The process that made the socket, which tells a forked child that it is one.
    process: Process,
    pub(super) socket: Arc<Socket>,
    address: SocketAddr,
    pub(super) receiver: Rc<Receiver>,
    pub(super) local: LocalHandle,
    pub(super) counters: Arc<Counters>,
    pub(super) queue: RefCell<SendQueue>,
    /// This socket's part of `counters.queued_bytes`, which a server's sockets share.
    reported_bytes: Cell<usize>,
    /// The unused rest of the block that copies are cut from.
    copy_block: RefCell<BytesMut>,
    /// The batch of callbacks at whose end a deferred flush will run.
    pub(super) flush_due: Cell<Option<Batch>>,
    /// Whether `run_in_steps` is sending the queue, one system call a step.
    pub(super) is_flushing: Cell<bool>,
    /// There is a watch only while the socket is receiving, is blocked or awaits timestamps. Its
    /// callback holds a clone of the socket, which keeps that open.
    pub(super) watch: Cell<Option<(WatchId, Interest)>>,
    pub(super) is_receiving: Cell<bool>,
    /// Whether the last flush ended because the socket had no room.
    pub(super) is_blocked: Cell<bool>,
    /// Set if the last flush ended because a network interface had no room.
    pub(super) retry: Cell<Option<Retry>>,
    /// Keeps a server that has stopped from being done, until this socket has finished sending.
    pub(super) server_busy: Cell<Option<Busy>>,
    /// Their levels are in bytes.
    pub(super) drain_waiters: DrainWaiters,
    pub(super) output_waiters: RefCell<Deque<OutputWaiter>>,
    pub(super) on_too_large: CallbackSlot<OnTooLarge>,
    pub(super) warmer: Rc<Warmer>,
    /// Made by the first `send_at` that has to wait.
    pub(super) schedule_timer: OnceCell<ScheduleTimer>,
    /// The next system call must wait for this time, because it has timed datagrams that were released
    /// just ahead of it.
    pub(super) not_before: Cell<Option<Instant>>,
    /// Made by the first `on_sent`.
    pub(super) stamps: OnceCell<Box<SendStamps>>,
    _drain_registration: DrainRegistration,
}

/// A callback that waits until the datagrams before `mark` have been sent.
pub(super) struct OutputWaiter {
    pub(super) mark: QueueMark,
    pub(super) callback: Box<dyn FnOnce(&mut Context)>,
}

/// The timer for the next flush. Its callback holds a clone of the socket, which keeps that open.
#[derive(Clone, Copy)]
pub(super) struct Retry {
    pub(super) timer: TimerId,
    pub(super) when: Instant,
}

/// What a socket has once it has been asked for send timestamps.
pub(super) struct SendStamps {
    pub(super) awaited: RefCell<AwaitedStamps>,
    pub(super) clock: RefCell<StampClock>,
    pub(super) on_sent: CallbackSlot<OnSent>,
    /// Whether `run_in_steps` is reading the rest of the error queue, which is where stamps arrive.
    pub(super) is_reading: Cell<bool>,
    pub(super) has_expiry_timer: Cell<bool>,
}

/// The timer that sends the datagrams of `send_at`. It lasts as long as the socket, so that the loop
/// keeps what it has learnt of how long the warm-up takes.
pub(super) struct ScheduleTimer {
    pub(super) id: TimerId,
    /// The send time that the timer is set for.
    pub(super) set_for: Cell<Option<Instant>>,
    /// Whether `run_in_steps` is sending what is due. Its last step sets the timer.
    pub(super) is_sending: Cell<bool>,
    /// How long before a send time the timer fires. The rest is spun out, which would never end in
    /// virtual time. So this is zero until the loop has run the warm-up hook, which shows that its clock
    /// moves by itself.
    pub(super) fires_early_by: Cell<Duration>,
    pub(super) holder: Weak<SocketHolder>,
}

/// Holds a clone of the socket while datagrams wait for their times, so that they go even if the user
/// drops it. The timer's callbacks own this, so it ends with the loop.
#[derive(Default)]
pub(super) struct SocketHolder {
    pub(super) socket: RefCell<Option<UdpSocket>>,
}

impl UdpSocket {
    /// The address that the socket is bound to. If it was bound to port 0, this has the port that
    /// the system chose.
    pub fn local_addr(&self) -> SocketAddr {
        self.state.address
    }

    /// Lends the underlying socket, for options that are not offered here. Do not read from it or
    /// make it blocking.
    ///
    /// The library empties the socket's error queue.
    ///
    /// # Errors
    ///
    /// `Unsupported` in a simulation.
    pub fn socket(&self) -> io::Result<BorrowedSocket<'_>> {
        self.state.socket.system().map(sys::borrow)
    }

    /// Takes a snapshot of the socket's counters.
    pub fn stats(&self) -> UdpStats {
        self.state.counters.snapshot(self.state.socket.drops())
    }

    pub(in crate::net::udp) fn platform_socket(&self) -> &Arc<Socket> {
        &self.state.socket
    }
}

impl SocketState {
    pub(super) fn new(
        cx: &mut Context,
        prepared: PreparedSocket,
        counters: Arc<Counters>,
        drain_registration: DrainRegistration,
    ) -> SocketState {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let receiver = Receiver::new(cx, &prepared, Arc::clone(&counters));
        let id = crate::platform::next_id(&NEXT_ID);
        SocketState {
            id,
            process: Process::current(),
            socket: prepared.socket,
            address: prepared.address,
            receiver,
            local: cx.local_handle(),
            counters,
            queue: RefCell::new(SendQueue::new(prepared.send_limit, prepared.capabilities)),
            reported_bytes: Cell::new(0),
            copy_block: RefCell::default(),
            flush_due: Cell::new(None),
            is_flushing: Cell::new(false),
            watch: Cell::new(None),
            is_receiving: Cell::new(false),
            is_blocked: Cell::new(false),
            retry: Cell::new(None),
            server_busy: Cell::new(None),
            drain_waiters: DrainWaiters::default(),
            output_waiters: RefCell::default(),
            on_too_large: CallbackSlot::new(id),
            warmer: cx.layer(),
            schedule_timer: OnceCell::new(),
            not_before: Cell::new(None),
            stamps: OnceCell::new(),
            _drain_registration: drain_registration,
        }
    }

    pub(super) fn copy_payload(&self, data: &[u8]) -> Bytes {
        let mut block = self.copy_block.borrow_mut();
        if !block.try_reclaim(data.len()) {
            *block = BytesMut::with_capacity(COPY_BLOCK_SIZE.max(data.len()));
        }
        block.extend_from_slice(data);
        block.split().freeze()
    }

    /// Tells the stats and the drain waiters how much is queued now.
    #[inline]
    pub(super) fn announce_queue_level(&self) {
        let queued = self.queue.borrow().bytes();
        self.set_queued_bytes_stat(queued);
        self.drain_waiters.notify(queued);
    }

    #[inline]
    pub(super) fn set_queued_bytes_stat(&self, queued: usize) {
        let before = self.reported_bytes.replace(queued);
        self.counters.queued_bytes.replace_part(before, queued);
    }

    /// Makes one system call with the front of the queue. `before_call` runs once the messages are
    /// packed, straight before that call.
    pub(super) fn send_front(
        &self,
        time_available: Duration,
        stamping: Option<Stamping<'_>>,
        before_call: impl Fn(),
    ) -> Progress {
        let mut queue = self.queue.borrow_mut();
        queue.send_front(time_available, &self.counters, stamping, &mut |messages, payloads| {
            before_call();
            self.socket.send_messages(messages, payloads)
        })
    }

    #[inline]
    pub(super) fn awaits_stamps(&self) -> bool {
        self.stamps.get().is_some_and(|stamps| stamps.awaited.borrow().deadline().is_some())
    }

    /// Counts every datagram that awaits a send timestamp as having missed it.
    pub(super) fn give_up_on_stamps(&self) {
        if let Some(stamps) = self.stamps.get() {
            let mut awaited = stamps.awaited.borrow_mut();
            awaited.give_up_on_all();
            self.counters.timestamps_missed.add(awaited.take_missed());
        }
    }
}

impl Drop for SocketState {
    fn drop(&mut self) {
        // Datagrams are left only if the loop has shut down, and they get one last chance. In a forked
        // child they are the parent's to send.
        while self.process.is_current()
            && self.send_front(Duration::MAX, None, || ()) == Progress::More
        {}
        self.counters.send_dropped.add(self.queue.get_mut().clear_ready());
        self.set_queued_bytes_stat(0);
        self.give_up_on_stamps();
        if let Some(timer) = self.schedule_timer.take() {
            // An error means that the loop is gone, and the timer with it.
            _ = self.local.defer(move |cx| {
                cx.cancel(timer.id);
            });
        }
    }
}

impl Drop for SocketHolder {
    /// If this still holds the socket, the loop is ending, and the waiting datagrams will never go. They
    /// are counted now, because the user may hold the socket too, and ask for its stats.
    fn drop(&mut self) {
        if let Some(UdpSocket { state }) = self.socket.take() {
            let mut queue = state.queue.borrow_mut();
            state.counters.send_dropped.add(queue.clear_schedule());
            state.set_queued_bytes_stat(queue.bytes());
        }
    }
}

impl fmt::Debug for UdpSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UdpSocket").field("address", &self.state.address).finish_non_exhaustive()
    }
}
