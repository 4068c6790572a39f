//! Passing the session's bytes, and the filters' own, down through the filters to the wire.

use std::{io, mem};

use super::FilterStack;
use super::slot::RECORD;
use super::spare::Spare;
use crate::sys::stream::PIECE;

/// The wire is longer than this only if a peer asks for a filter's replies, and does not take them.
const LONG_WIRE: usize = 2 * PIECE;

impl FilterStack {
    /// Whether the filters can take the session's next byte.
    pub(in crate::net::tcp::machine) fn can_encode(&self) -> bool {
        self.encoding_depth().is_some()
    }

    /// Encodes up to a record of the session's bytes, and returns how many it took.
    #[inline]
    pub(in crate::net::tcp::machine) fn encode(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(depth) = self.encoding_depth() else { return Ok(0) };
        let before_next_filter = self.slots.get(depth).map_or(u64::MAX, |slot| slot.bypass);
        let len = before_next_filter.min(bytes.len().min(RECORD) as u64);
        self.encode_replies()?;
        self.pass_down(depth, &bytes[..len as usize])?;
        if depth < self.slots.len() {
            for slot in &mut self.slots[depth..] {
                slot.bypass -= len;
            }
            // A filter's replies wait behind the bytes that bypass it, which may all have gone now.
            self.encode_replies()?;
        }
        Ok(len as usize)
    }

    /// Whether `encode_replies` has anything to do.
    #[inline]
    pub(in crate::net::tcp::machine) fn has_replies(&self) -> bool {
        !self.is_offloaded()
            && self.slots.iter().any(|slot| slot.bypass == 0 && !slot.replies.is_empty())
    }

    /// Passes the filters' own replies to the peer down to the wire.
    #[inline]
    pub(in crate::net::tcp::machine) fn encode_replies(&mut self) -> io::Result<()> {
        if !self.has_replies() {
            return Ok(());
        }
        for index in 0..self.slots.len() {
            if self.slots[index].bypass == 0 {
                let replies = mem::take(&mut self.slots[index].replies);
                self.pass_down(index, &replies)?;
            }
        }
        Ok(())
    }

    /// Encodes each filter's end marker. All of the session's bytes must have been encoded.
    pub(in crate::net::tcp::machine) fn finish(&mut self) -> io::Result<()> {
        debug_assert!(self.can_encode(), "the filters are not ready for their end markers");
        self.is_finished = true;
        self.encode_replies()?;
        for index in (0..self.slots.len()).rev() {
            let mut marker = Vec::new();
            self.slots[index].finish(&mut marker)?;
            self.pass_down(index, &marker)?;
        }
        Ok(())
    }

    /// The filters are not to be asked for their end markers.
    pub(in crate::net::tcp::machine) fn skip_finish(&mut self) {
        self.is_finished = true;
    }

    /// The encoded bytes that wait for the socket.
    #[inline]
    pub(in crate::net::tcp::machine) fn wire(&self) -> &[u8] {
        &self.wire[self.wire_written..]
    }

    /// Removes `len` bytes from the front of the wire.
    #[inline]
    pub(in crate::net::tcp::machine) fn consume_wire(&mut self, len: usize) {
        self.wire_written += len;
        // Copying a long rest after every write would take quadratic time.
        if self.wire().len() > LONG_WIRE.max(self.wire_written) {
            return;
        }
        let rest = self.wire().to_vec();
        self.wire_written = 0;
        Spare::Encoded.keep(mem::replace(&mut self.wire, rest));
    }

    /// How many slots, counted from the peer, the session's next byte goes through. `None` if they cannot
    /// take it yet.
    #[inline]
    fn encoding_depth(&self) -> Option<usize> {
        let on_the_way = self.slots.iter().take_while(|slot| slot.bypass == 0);
        let has_failed = self.end.as_ref().is_some_and(|end| end.result.is_err());
        let is_clear =
            !self.is_offloaded() && !has_failed && on_the_way.clone().all(|slot| slot.is_ready);
        is_clear.then(|| on_the_way.count())
    }

    /// Encodes `bytes` with the first `depth` slots, and appends the result to the wire.
    #[inline]
    fn pass_down(&mut self, depth: usize, bytes: &[u8]) -> io::Result<()> {
        Spare::Encoded.lend_to(&mut self.wire);
        match depth {
            0 => self.wire.extend_from_slice(bytes),
            1 => self.slots[0].encode(bytes, &mut self.wire)?,
            _ => self.pass_down_from(depth - 1, bytes)?,
        }
        Ok(())
    }

    /// The recursive case of `pass_down`, kept apart so that the common cases can be inlined.
    fn pass_down_from(&mut self, index: usize, bytes: &[u8]) -> io::Result<()> {
        let mut encoded = Vec::new();
        self.slots[index].encode(bytes, &mut encoded)?;
        self.pass_down(index, &encoded)
    }
}
