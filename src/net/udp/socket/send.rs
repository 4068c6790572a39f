//! Queueing datagrams, and hearing how the queue is doing.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;

use super::state::{OutputWaiter, UdpSocket};
use crate::Context;
use crate::net::sessions::Busy;
use crate::net::udp::datagram::{Route, TooLarge};
use crate::sys::datagram::MAX_MESSAGES;

impl UdpSocket {
    /// Queues a copy of `data` for `to`, which is a `SocketAddr` or a datagram's [`Route`].
    ///
    /// Returns `false` if it was dropped, because the queue is full or the loop is gone. That, and
    /// any later failure, is counted in [`stats`](Self::stats).
    ///
    /// If the system refuses a datagram, the socket tries once more, because the error may come from an
    /// ICMP reply to an earlier one. It then drops the datagram.
    ///
    /// macOS and the BSDs refuse a datagram with `ENOBUFS` while the network interface's queue is full, and
    /// so does Linux if you set `IP_RECVERR`. The socket then keeps its queue, so
    /// [`on_drain`](Self::on_drain) waits, and tries again after a delay that grows from 250 µs to 8 ms. If
    /// the interface takes nothing for a second, the socket drops what is refused, so as not to hold up
    /// other peers. That lasts until a send to the peer that was refused last succeeds.
    pub fn send(&self, data: &[u8], to: impl Into<Route>) -> bool {
        self.enqueue(data.len(), to.into(), || self.state.copy_payload(data))
    }

    /// Like [`send`](Self::send), but queues the `Bytes` without copying.
    #[inline]
    pub fn send_bytes(&self, data: Bytes, to: impl Into<Route>) -> bool {
        self.enqueue(data.len(), to.into(), || data)
    }

    /// How many bytes are queued, including those that [wait for their times](Self::send_at).
    pub fn queued_bytes(&self) -> usize {
        self.state.queue.borrow().bytes()
    }

    /// Runs `f` once, soon after the send queue holds `bytes` or fewer. If it already does, `f`
    /// runs soon after this call. If the loop shuts down first, `f` is not run.
    ///
    /// This is backpressure: send until [`queued_bytes`](Self::queued_bytes) is high, and continue
    /// from `f`. The queue then never overflows.
    pub fn on_drain(&self, cx: &mut Context, bytes: usize, f: impl FnOnce(&mut Context) + 'static) {
        self.state.drain_waiters.add(cx, bytes, f);
        self.state.announce_queue_level();
    }

    /// Calls `f` for each datagram that the system refuses as too large for its peer's path, in place
    /// of any earlier callback. See [`dont_fragment`](crate::net::UdpSocketBuilder::dont_fragment).
    pub fn on_too_large(
        &self,
        cx: &mut Context,
        f: impl FnMut(&mut Context, &UdpSocket, TooLarge) + 'static,
    ) {
        self.state.on_too_large.set(cx, Rc::new(RefCell::new(f)));
    }

    /// Runs `f` once the datagrams that are ready to go now have been sent or dropped, which may be inline.
    pub(in crate::net::udp) fn after_queued_output(
        &self,
        cx: &mut Context,
        f: impl FnOnce(&mut Context) + 'static,
    ) {
        if self.state.queue.borrow().ready_len() == 0 {
            f(cx);
            return;
        }
        let waiter = OutputWaiter { mark: self.state.queue.borrow().mark(), callback: Box::new(f) };
        self.state.output_waiters.borrow_mut().push_back(waiter);
    }

    /// Flushes the queue, and keeps `busy` until the socket has finished sending.
    pub(in crate::net::udp) fn hold_until_flushed(&self, cx: &mut Context, busy: Busy) {
        self.state.server_busy.set(Some(busy));
        self.flush(cx);
    }

    /// Makes one system call to send, if a whole call's worth is queued. Returns whether it did, and
    /// more can be sent now.
    pub(in crate::net::udp) fn flush_full_batch(&self, cx: &mut Context) -> bool {
        if self.state.queue.borrow().ready_len() < MAX_MESSAGES {
            return false;
        }
        self.flush_once(cx).is_continue()
    }

    /// Queues a datagram of `len` bytes. `payload` is called only if it is accepted, so that one which
    /// is dropped is not copied first.
    #[inline]
    fn enqueue(&self, len: usize, route: Route, payload: impl FnOnce() -> Bytes) -> bool {
        let has_room = self.state.queue.borrow().has_room_for(len);
        if !has_room || !self.defer_flush() {
            self.state.counters.send_dropped.add(1);
            return false;
        }
        self.state.queue.borrow_mut().push(route, payload());
        true
    }
}
