//! The receiving half of a stream.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};

#[derive(Default)]
pub(super) struct Input {
    /// The bytes that have arrived in order, and that the program has not read.
    unread: VecDeque<u8>,
    /// The segments that have overtaken a lost one, by offset.
    out_of_order: BTreeMap<u64, Vec<u8>>,
    /// Everything before this offset has arrived.
    received: u64,
    /// The peer's FIN has arrived, and so has everything before it.
    has_ended: bool,
    /// The furthest end of the window that the peer has been told of.
    advertised_end: u64,
}

impl Input {
    pub(super) fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(super) fn received(&self) -> u64 {
        self.received
    }

    /// Takes in a data segment. One with no bytes is the FIN.
    pub(super) fn insert(&mut self, offset: u64, bytes: Vec<u8>) {
        self.out_of_order.insert(offset, bytes);
        while let Some(bytes) = self.out_of_order.remove(&self.received) {
            self.received += bytes.len().max(1) as u64;
            self.has_ended = bytes.is_empty();
            self.unread.extend(bytes);
        }
    }

    /// Copies as many unread bytes as fit, and leaves them unread.
    pub(super) fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let (mut front, mut back) = self.unread.as_slices();
        let len = front.read(buffer)?;
        Ok(len + back.read(&mut buffer[len..])?)
    }

    pub(super) fn consume(&mut self, len: usize) {
        self.unread.drain(..len);
    }

    pub(super) fn discard_out_of_order(&mut self) {
        self.out_of_order.clear();
    }

    /// Returns the end of the window to tell the peer, and remembers it. It never moves back.
    pub(super) fn advertise_window(&mut self, buffer_size: usize) -> u64 {
        self.advertised_end = self.advertised_end.max(self.window_end(buffer_size));
        self.advertised_end
    }

    /// Whether reading has freed over half of the buffer since the peer was last told of the
    /// window.
    pub(super) fn needs_window_update(&self, buffer_size: usize) -> bool {
        let gain = self.window_end(buffer_size).saturating_sub(self.advertised_end);
        !self.has_ended && gain > buffer_size as u64 / 2
    }

    fn window_end(&self, buffer_size: usize) -> u64 {
        self.received - self.unread.len() as u64 + buffer_size as u64
    }
}
