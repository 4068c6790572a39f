//! The sending half of a stream.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};

use crate::sim::network::options::Options;
use crate::sim::network::wire::{Ack, Segment};

#[derive(Default)]
pub(super) struct Output {
    /// The bytes that the program has written, and that are in no segment yet.
    unsent: VecDeque<u8>,
    /// Everything before this offset has been sent.
    sent: u64,
    /// Everything before this offset has reached the peer.
    acknowledged: u64,
    /// The peer has room for everything before this offset.
    window_end: u64,
    fin: Fin,
}

/// How far the end of the stream has got.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Fin {
    #[default]
    NotAsked,
    /// The program has ended its writing, and the FIN waits behind the unsent bytes.
    Queued,
    Sent,
}

impl Output {
    /// Whether the program can write no more.
    pub(super) fn is_shut_down(&self) -> bool {
        self.fin != Fin::NotAsked
    }

    pub(super) fn has_sent_fin(&self) -> bool {
        self.fin == Fin::Sent
    }

    /// Whether anything has been sent and not acknowledged.
    pub(super) fn has_in_flight(&self) -> bool {
        self.sent != self.acknowledged
    }

    /// The bytes that the peer has not acknowledged, sent or not. The FIN counts as one.
    pub(super) fn unacknowledged(&self) -> usize {
        let in_flight = (self.sent - self.acknowledged) as usize;
        self.unsent.len() + in_flight + usize::from(self.fin == Fin::Queued)
    }

    /// Whether there is enough room to be worth reporting, by Linux's rules.
    pub(super) fn is_writable(&self, options: &Options) -> bool {
        self.unacknowledged() <= options.send_buffer / 3 * 2
            && self.unsent.len() < options.unsent_limit.div_ceil(2)
    }

    /// Queues as many bytes as the send buffer and the limit on unsent bytes have room for.
    pub(super) fn write(
        &mut self,
        buffers: &[IoSlice<'_>],
        options: &Options,
    ) -> io::Result<usize> {
        let most_unsent = options.unsent_limit.saturating_add(self.window());
        let in_buffer = options.send_buffer.saturating_sub(self.unacknowledged());
        let room = in_buffer.min(most_unsent.saturating_sub(self.unsent.len()));
        if room == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        let mut written = 0;
        for buffer in buffers {
            let len = buffer.len().min(room - written);
            self.unsent.extend(&buffer[..len]);
            written += len;
        }
        Ok(written)
    }

    pub(super) fn shut_down(&mut self) {
        if self.fin == Fin::NotAsked {
            self.fin = Fin::Queued;
        }
    }

    /// Forgets all that is unsent or in flight, because the connection has broken.
    pub(super) fn discard(&mut self) {
        self.unsent = VecDeque::new();
        self.acknowledged = self.sent;
        self.fin = Fin::Sent;
    }

    /// Takes in the peer's acknowledgement. Returns whether it says anything new.
    pub(super) fn acknowledge(&mut self, received: u64, window_end: u64) -> bool {
        debug_assert!(received <= self.sent, "the peer acknowledges only what was sent");
        let is_new = received > self.acknowledged || window_end > self.window_end;
        self.acknowledged = self.acknowledged.max(received);
        self.window_end = self.window_end.max(window_end);
        is_new
    }

    /// How many bytes the window lets out now. `Some(0)` means that the FIN is next.
    pub(super) fn sendable(&self) -> Option<usize> {
        if self.unsent.is_empty() {
            return (self.fin == Fin::Queued).then_some(0);
        }
        let window = self.window();
        (window > 0).then_some(self.unsent.len().min(window))
    }

    /// How many more bytes the peer has room for.
    fn window(&self) -> usize {
        self.window_end.saturating_sub(self.sent).try_into().unwrap_or(usize::MAX)
    }

    /// Makes a segment of the next `len` bytes, or the FIN if `len` is zero.
    pub(super) fn take_segment(&mut self, len: usize, ack: Ack) -> Segment {
        debug_assert!(self.sendable() >= Some(len), "a segment fits in the window");
        if len == 0 {
            self.fin = Fin::Sent;
        }
        let offset = self.sent;
        self.sent += len.max(1) as u64;
        Segment::Data { offset, bytes: self.unsent.drain(..len).collect(), ack }
    }
}
