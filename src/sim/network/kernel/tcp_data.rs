//! Cuts streams' output into segments, and shares each link between the streams that use it.
//!
//! While a link's queue has room, a stream sends all that it can. Once one has found it full, every
//! stream with data joins a line, and they take turns of one segment. Otherwise the streams that hear
//! acknowledgements would take all the room as it appeared, and the others would never get any.

use std::collections::VecDeque;

use super::socket_state::StreamParts;
use super::{Event, Kernel};
use crate::platform::simulated::SocketId;
use crate::sim::network::hosts::HostId;
use crate::sim::network::wire::{TCP_HEADER, ip_header};

/// The share of segments that are cut short at a random byte, so that programs see input in pieces.
const SHARE_CUT_SHORT: f64 = 0.25;

/// The data segment that a stream could send now.
#[derive(Clone, Copy)]
struct NextSegment {
    from: HostId,
    /// `None` if no host has the peer's address.
    to: Option<HostId>,
    /// Zero for the FIN.
    len: usize,
    headers: usize,
}

impl Kernel {
    /// Sends as much of a stream's data as it may. If more is left, the stream waits for its turn.
    pub(super) fn send_data(&mut self, id: SocketId) {
        while let Some(next) = self.next_segment(id) {
            if let Some(to) = next.to
                && self.must_wait(to, next)
            {
                self.join_line(id, next.from, to);
                return;
            }
            self.send_data_segment(id, next.len);
        }
    }

    /// Gives the waiting streams turns, until the link's queue is full again.
    pub(super) fn on_link_room(&mut self, from: HostId, to: HostId) {
        let mut has_sent = false;
        while let Some(&id) = self.line(from, to).front() {
            let next = self.next_segment(id);
            // One segment goes even if datagrams have taken the room, so that they cannot stop a
            // stream altogether.
            if has_sent && next.is_some_and(|next| self.schedule_link_room_if_full(to, next)) {
                return;
            }
            self.line(from, to).pop_front();
            if let Some(socket) = self.sockets.get_mut(&id) {
                socket.is_waiting_for_link = false;
            }
            if let Some(next) = next {
                self.send_data_segment(id, next.len);
                has_sent = true;
                self.update_stream(id);
            }
        }
        self.paths.get_mut(from, to).waiting_streams = None;
    }

    /// `None` if the stream has nothing that it can send.
    fn next_segment(&self, id: SocketId) -> Option<NextSegment> {
        let socket = self.sockets.get(&id)?;
        let stream = socket.as_stream()?;
        let sendable = stream.sendable()?;
        let to = self.hosts.find(socket.host, stream.peer_addr.ip());
        let headers = ip_header(stream.peer_addr) + TCP_HEADER;
        let len = sendable.min(self.paths.link(socket.host, to).mtu - headers);
        Some(NextSegment { from: socket.host, to, len, headers })
    }

    /// Whether the link has a line, or needs one now.
    fn must_wait(&mut self, to: HostId, next: NextSegment) -> bool {
        self.paths.get_mut(next.from, to).waiting_streams.is_some()
            || self.schedule_link_room_if_full(to, next)
    }

    /// Returns whether the link's queue is too full for that segment.
    fn schedule_link_room_if_full(&mut self, to: HostId, next: NextSegment) -> bool {
        let room_at = self.paths.full_until(next.from, to, next.len + next.headers, self.now);
        if let Some(time) = room_at {
            self.events.add(time, Event::LinkRoom { from: next.from, to });
        }
        room_at.is_some()
    }

    fn join_line(&mut self, id: SocketId, from: HostId, to: HostId) {
        if let Some(socket) = self.sockets.get_mut(&id)
            && !socket.is_waiting_for_link
        {
            socket.is_waiting_for_link = true;
            self.line(from, to).push_back(id);
        }
    }

    fn line(&mut self, from: HostId, to: HostId) -> &mut VecDeque<SocketId> {
        self.paths.get_mut(from, to).waiting_streams.get_or_insert_default()
    }

    fn send_data_segment(&mut self, id: SocketId, mut len: usize) {
        if len > 1 && self.draw_chance(SHARE_CUT_SHORT) {
            len = self.random.u32(1..len as u32) as usize;
        }
        let now = self.now;
        let Ok(StreamParts { stream, options, .. }) = self.stream_parts(id) else { return };
        let segment = stream.take_data(len, options, now);
        self.send_segment(id, segment);
    }
}
