//! One filter of a connection, with the bytes that wait on its side nearest the peer.

use std::{io, mem};

use crate::BlockingPool;
use crate::net::tcp::filter::{Decoded, Filter};
use crate::net::tcp::machine::input_buffer::{InputBuffer, SpentBuffers};

/// The most that is encoded in one call, and about the most that is decoded before it is passed on.
pub(in crate::net::tcp::machine) const RECORD: usize = 16 << 10;

pub(super) struct FilterSlot {
    pub(super) filter: Box<dyn Filter>,
    /// Bytes that the filter has yet to decode.
    pub(super) input: InputBuffer,
    /// The filter's own bytes for the peer, which the slots nearer the peer have yet to take.
    pub(super) replies: Vec<u8>,
    /// How many more of the session's bytes bypass the filter, because they were sent before it was added.
    pub(super) bypass: u64,
    /// The filter has made its handshake.
    pub(super) is_ready: bool,
    /// The filter can do nothing until it has more input.
    pub(super) needs_input: bool,
    /// What the filter last said that it holds in buffers of its own.
    held_input: usize,
    held_output: usize,
}

impl FilterSlot {
    pub(super) fn new(filter: Box<dyn Filter>, input: InputBuffer, bypass: u64) -> FilterSlot {
        FilterSlot {
            filter,
            input,
            replies: Vec::new(),
            bypass,
            is_ready: false,
            needs_input: false,
            held_input: 0,
            held_output: 0,
        }
    }

    /// Appends bytes to decode. `limit` is about the most input that the slot will be asked to hold.
    pub(super) fn push_input(&mut self, bytes: &[u8], limit: usize, spent: &mut SpentBuffers) {
        self.input.trim(spent);
        self.input.extend(bytes, limit);
        if !bytes.is_empty() {
            self.needs_input = false;
        }
    }

    /// Asks the filter where its next `decode` must run. The input is `fresh`, or the slot's own if that
    /// is empty.
    #[inline]
    pub(super) fn offload(&mut self, fresh: &[u8]) -> io::Result<Option<BlockingPool>> {
        self.filter.offload(if fresh.is_empty() { self.input.unused() } else { fresh })
    }

    /// Calls the filter's `decode` once. The input is as for `offload`, and loses what is used.
    #[inline]
    pub(super) fn decode(&mut self, fresh: &mut &mut [u8], out: &mut Decoded) -> io::Result<()> {
        let data_before = out.data.len();
        let reply_before = out.reply.len();
        let input = if fresh.is_empty() { self.input.unused_mut() } else { &mut **fresh };
        let used = self.filter.decode(input, out)?;
        assert!(used <= input.len(), "`decode` used more bytes than it was given");
        if fresh.is_empty() {
            self.input.consume(used);
        } else {
            *fresh = &mut mem::take(fresh)[used..];
        }
        self.needs_input =
            used == 0 && out.data.len() == data_before && out.reply.len() == reply_before;
        self.is_ready = self.is_ready || !self.filter.is_handshaking();
        self.update_held();
        Ok(())
    }

    /// Makes the call that was offloaded, and any that follow it and would be offloaded too.
    pub(super) fn decode_offloaded(&mut self, out: &mut Decoded) -> io::Result<()> {
        loop {
            self.decode(&mut &mut [][..], out)?;
            let is_done = self.needs_input || out.is_last || out.data.len() >= RECORD;
            if is_done || self.offload(&[])?.is_none() {
                return Ok(());
            }
        }
    }

    #[inline]
    pub(super) fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        for record in data.chunks(RECORD) {
            self.filter.encode(record, wire)?;
        }
        self.update_held();
        Ok(())
    }

    pub(super) fn finish(&mut self, wire: &mut Vec<u8>) -> io::Result<()> {
        self.filter.finish(wire)?;
        self.update_held();
        Ok(())
    }

    #[inline]
    pub(super) fn input_len(&self) -> usize {
        self.input.unused().len().saturating_add(self.held_input)
    }

    #[inline]
    pub(super) fn output_len(&self) -> usize {
        self.replies.len().saturating_add(self.held_output)
    }

    /// The input that the filter can do nothing about for now.
    pub(super) fn stuck_input_len(&self) -> usize {
        if self.needs_input { self.input_len() } else { self.held_input }
    }

    pub(super) fn memory(&self) -> usize {
        let own = self.input.memory() + self.replies.capacity();
        own.saturating_add(self.held_input).saturating_add(self.held_output)
    }

    #[inline]
    fn update_held(&mut self) {
        self.held_input = self.filter.held_input();
        self.held_output = self.filter.held_output();
    }
}
