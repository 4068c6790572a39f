//! Rehearsing a send, so that the real one is quick.

use std::io::IoSlice;

use bytes::Bytes;

use super::state::UdpSocket;
use super::warmer::FILLER;
use crate::Context;
use crate::net::udp::datagram::Route;
use crate::sys::datagram::Message;

impl UdpSocket {
    /// Readies the system for a send to `to` that will come within some tens of microseconds.
    ///
    /// After the thread has slept, the kernel's send path has left the processor's caches, and a
    /// datagram takes several times as long to get through it. This runs that path, by sending between
    /// private sockets on the loopback device. Nothing reaches `to`, or shows in this socket's
    /// callbacks, stats or timestamps.
    ///
    /// Call it from the [warm-up hook](crate::TimerBuilder::warm_up) of a timer that sends.
    /// [`send_at`](Self::send_at) calls it for you. It does nothing if this loop has sent a datagram
    /// in the last 100 µs, if it fails, in a simulation, or on any system but Linux.
    ///
    /// Its time counts against the loop's spin budget. It fails while the loopback device is down, and
    /// before Linux 5.7 without `CAP_NET_RAW`. The datagram is then only later. A packet capture on `lo`
    /// and the host's UDP counters do see a warm-up.
    ///
    /// # Examples
    ///
    /// ```
    /// use std::net::SocketAddr;
    /// use std::time::Duration;
    /// use punctual::net::UdpSocket;
    /// use punctual::{Context, Precision};
    ///
    /// fn send_ticks(cx: &mut Context, socket: UdpSocket, player: SocketAddr) {
    ///     let to_warm = socket.clone();
    ///     cx.timer()
    ///         .precision(Precision::Exact)
    ///         .warm_up(move |cx| to_warm.warm_up(cx, player))
    ///         .every(Duration::from_secs(1) / 128, move |_, _| _ = socket.send(b"tick", player));
    /// }
    /// ```
    pub fn warm_up(&self, cx: &mut Context, to: impl Into<Route>) {
        // `send` copies its payload, so that is rehearsed too.
        self.warm_up_route(cx, to.into(), || self.state.copy_payload(&FILLER));
    }

    /// Warms the system's path and the queue's, with a dummy datagram that `payload` makes.
    pub(super) fn warm_up_route(
        &self,
        cx: &Context,
        route: Route,
        payload: impl FnOnce() -> Bytes,
    ) {
        let state = &self.state;
        let now = cx.now();
        if !state.socket.is_system() || state.warmer.is_warm(now) {
            return;
        }
        let Ok(socket) = state.socket.system() else { return };
        state.warmer.warm(route.peer, now, |loopback| {
            let mut probe = |messages: &[Message], payloads: &[IoSlice<'_>]| {
                loopback.probe(socket, messages, payloads)
            };
            state.queue.borrow_mut().rehearse(now, route, payload(), &mut probe);
        });
        state.warmer.note_send(cx.now());
    }
}
