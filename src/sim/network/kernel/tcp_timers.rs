//! Each stream's one timer, for its next probe or for giving up.
//!
//! Keep-alive probes are sent only while they would go unanswered. Otherwise a simulation with one
//! quiet connection would never be idle, and idle time would cost work. So whatever can cut a
//! stream off from its peer must update that stream's timer.

use std::io::ErrorKind;

use super::socket_state::{SocketKind, StreamParts};
use super::{Event, Kernel};
use crate::platform::simulated::SocketId;
use crate::sim::network::hosts::HostId;
use crate::sim::network::tcp::{Phase, Verdict};

impl Kernel {
    pub(super) fn on_stream_timer(&mut self, id: SocketId) {
        let now = self.now;
        let Ok(StreamParts { stream, options, .. }) = self.stream_parts(id) else {
            debug_assert!(false, "a stream's timer is cancelled when the stream is removed");
            return;
        };
        match stream.on_timer(options, now) {
            Verdict::Continue => self.send_request(id),
            Verdict::Reset if stream.is_accepting() => self.break_stream(id, None),
            Verdict::Reset => self.abort_stream(id, Some(ErrorKind::TimedOut)),
        }
    }

    /// Sets, moves or cancels a stream's timer. Does nothing if `id` is not a stream that exists.
    pub(super) fn update_stream_timer(&mut self, id: SocketId) {
        let Some(socket) = self.sockets.get(&id) else { return };
        let Some(stream) = socket.as_stream() else { return };
        let retry_time = self.retry_time(socket.host, stream.peer_addr.ip());
        let would_answer =
            stream.peer_socket.is_some_and(|peer| self.would_answer_probe(peer, socket.host));

        let Some(socket) = self.sockets.get_mut(&id) else { return };
        let SocketKind::Stream(stream) = &mut socket.kind else { return };
        stream.set_peer_would_answer(would_answer, &socket.options, self.now);
        let due = stream.next_timer(&socket.options, retry_time).map(|time| time.max(self.now));
        if due == socket.timer_event.map(|key| key.time) {
            return;
        }
        if let Some(key) = socket.timer_event.take() {
            self.events.remove(key);
        }
        if let Some(time) = due {
            socket.timer_event = Some(self.events.add(time, Event::StreamTimer(id)));
        }
    }

    pub(super) fn update_all_stream_timers(&mut self) {
        let ids: Vec<SocketId> = self.sockets.keys().copied().collect();
        for id in ids {
            self.update_stream_timer(id);
        }
    }

    /// Whether a probe from the host `prober` would reach a stream, and its answer would get back.
    fn would_answer_probe(&self, id: SocketId, prober: HostId) -> bool {
        let Some(socket) = self.sockets.get(&id) else { return false };
        socket.as_stream().is_some_and(|stream| stream.phase() != Phase::Broken)
            && self.paths.is_open(prober, socket.host)
            && self.paths.is_open(socket.host, prober)
    }
}
