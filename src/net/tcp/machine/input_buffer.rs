//! A buffer for input that has been read and not yet used, which never takes long to grow or shrink.
//!
//! When the input outgrows its buffer, or the session has used most of it, the rest is copied to a new
//! buffer in steps. That has room for as much again. Filling new memory is slow, so while the input is
//! large and a timer is near, reads are shorter too.

use std::mem;

use crate::sys::note_heap_growth;

/// Copying this much takes less than making the loop a new buffer.
pub(super) const QUICK_COPY: usize = 2 << 10;
/// Past this size, input takes too long to copy in passing, and its buffer too long to free.
const LARGE: usize = 128 << 10;
/// A large buffer grows by this factor. More would spare copies, but the budget counts what is reserved.
const LARGE_GROWTH: usize = 2;
/// A filter's input cannot be relocated in steps, since the filter changes it. So past this size it grows
/// by up to `HUGE_GROWTH` at once, and seldom moves again.
const HUGE: usize = 4 * LARGE;
const HUGE_GROWTH: usize = 64;

/// Large buffers that are no longer needed. The driver frees them in steps.
pub(super) type SpentBuffers = Vec<Vec<u8>>;

/// Bytes that are used from the front, and added at the back.
#[derive(Default)]
pub(super) struct InputBuffer {
    bytes: Vec<u8>,
    /// How many bytes at the front have been used.
    used: usize,
    relocation: Option<Box<Relocation>>,
}

/// A new buffer for large input, which is filled a piece at a time. Until the copy is complete, the old
/// buffer is used as usual.
struct Relocation {
    bytes: Vec<u8>,
    /// Where the new buffer's first byte is in the old buffer.
    start: usize,
}

impl InputBuffer {
    #[inline]
    pub(super) fn new(bytes: Vec<u8>, used: usize) -> InputBuffer {
        debug_assert!(used <= bytes.len(), "more is used than the buffer holds");
        InputBuffer { bytes, used, relocation: None }
    }

    #[inline]
    pub(super) fn unused(&self) -> &[u8] {
        &self.bytes[self.used..]
    }

    #[inline]
    pub(super) fn unused_mut(&mut self) -> &mut [u8] {
        debug_assert!(self.relocation.is_none(), "a relocation would miss the changes");
        &mut self.bytes[self.used..]
    }

    #[inline]
    pub(super) fn consume(&mut self, len: usize) {
        debug_assert!(len <= self.unused().len(), "more is used than the buffer holds");
        self.used += len;
    }

    /// Appends `fresh` to a session's input, which `compact` moves to larger buffers.
    pub(super) fn append(&mut self, fresh: &[u8]) {
        self.extend(fresh, (self.bytes.len() + fresh.len()).saturating_mul(LARGE_GROWTH));
    }

    /// Appends `fresh` to a filter's input. `limit` is about the most that it will be asked to hold.
    pub(super) fn extend(&mut self, fresh: &[u8], limit: usize) {
        let needed = self.bytes.len() + fresh.len();
        if needed > self.bytes.capacity().max(LARGE) {
            let growth = if needed > HUGE { HUGE_GROWTH } else { LARGE_GROWTH };
            let room = needed.saturating_mul(growth).min(limit).max(needed);
            self.bytes.reserve_exact(with_headroom(room) - self.bytes.len());
        }
        self.bytes.extend_from_slice(fresh);
        if self.is_large() {
            note_heap_growth(fresh.len());
        }
    }

    /// The memory that is reserved, including that for a relocation.
    pub(super) fn memory(&self) -> usize {
        self.bytes.capacity() + self.relocation.as_ref().map_or(0, |new| new.bytes.capacity())
    }

    /// Frees the used part, if that is the larger part. So each byte is copied at most once more. Also
    /// frees a buffer that is far too large for small input, as one that was taken over from the loop may be.
    #[inline]
    pub(super) fn trim(&mut self, spent: &mut SpentBuffers) {
        let is_oversized = self.bytes.len() + QUICK_COPY < self.bytes.capacity() / 4;
        if self.is_mostly_used() || (is_oversized && !self.is_large()) {
            let rest = InputBuffer::new(self.unused().to_vec(), 0);
            mem::replace(self, rest).retire(spent);
        }
    }

    /// Trims small input. Large input starts a relocation instead, as it does when its buffer is
    /// nearly full. Returns whether it started one, which `relocate` must then carry out.
    pub(super) fn compact(&mut self, limit: usize, spent: &mut SpentBuffers) -> bool {
        let len = self.unused().len();
        if len <= LARGE {
            self.trim(spent);
            return false;
        }
        let is_nearly_full = self.bytes.capacity() - self.bytes.len() < headroom(len);
        if self.relocation.is_some() || !(is_nearly_full || self.is_mostly_used()) {
            return false;
        }
        // Room for as much again keeps the copying in proportion to the input. Only a session that uses
        // some, and stays just under its limit, needs room beyond that limit.
        let mut room = len.saturating_mul(LARGE_GROWTH);
        if self.used == 0 {
            room = room.min(limit.max(len));
        }
        let bytes = Vec::with_capacity(with_headroom(room));
        self.relocation = Some(Box::new(Relocation { bytes, start: self.used }));
        true
    }

    /// Copies up to `most` more bytes to the new buffer. Returns whether any are left to copy.
    pub(super) fn relocate(&mut self, most: usize, spent: &mut SpentBuffers) -> bool {
        let Some(mut new) = self.relocation.take() else { return false };
        let rest = &self.bytes[new.start + new.bytes.len()..];
        let piece = &rest[..rest.len().min(most)];
        new.bytes.extend_from_slice(piece);
        note_heap_growth(piece.len());
        if rest.len() > most {
            self.relocation = Some(new);
            return true;
        }
        let relocated = InputBuffer::new(new.bytes, self.used - new.start);
        mem::replace(self, relocated).retire(spent);
        false
    }

    pub(super) fn cancel_relocation(&mut self, spent: &mut SpentBuffers) {
        if let Some(new) = self.relocation.take() {
            spent.push(new.bytes);
        }
    }

    #[inline]
    pub(super) fn is_large(&self) -> bool {
        self.bytes.len() > LARGE
    }

    /// Drops the input. Buffers that would take long to free go to `spent` instead.
    #[inline]
    pub(super) fn retire(mut self, spent: &mut SpentBuffers) {
        if self.is_large() {
            self.cancel_relocation(spent);
            spent.push(self.bytes);
        }
    }

    pub(super) fn into_vec(mut self) -> Vec<u8> {
        self.bytes.drain(..self.used);
        self.bytes
    }

    #[inline]
    fn is_mostly_used(&self) -> bool {
        self.used >= self.unused().len().max(1)
    }
}

/// The size of a new buffer that is to hold `len` bytes.
fn with_headroom(len: usize) -> usize {
    len.saturating_add(headroom(len))
}

/// Room for what can arrive while `len` bytes are relocated. Each turn of the loop copies up to
/// 32 MiB, and reads up to 64 KiB.
fn headroom(len: usize) -> usize {
    LARGE + len / 256
}

#[cfg(test)]
mod tests {
    use super::*;

    const READ: usize = 64 << 10;

    fn relocated(input: &InputBuffer) -> Option<usize> {
        input.relocation.as_ref().map(|new| new.bytes.len())
    }

    #[test]
    fn large_input_moves_to_a_larger_buffer_only_a_piece_at_a_time() {
        let mut input = InputBuffer::default();
        let mut spent = SpentBuffers::new();
        let mut relocations = 0;
        while input.unused().len() < 20 << 20 {
            let capacity = input.bytes.capacity();
            input.append(&[7; READ]);
            assert!(capacity <= LARGE || input.bytes.capacity() == capacity);
            if input.compact(usize::MAX, &mut spent) {
                relocations += 1;
                let mut pieces = 0;
                while input.relocate(READ, &mut spent) {
                    pieces += 1;
                    assert_eq!(relocated(&input), Some(pieces * READ));
                }
            }
        }
        assert_eq!((relocations, spent.len()), (6, 6));
    }

    #[test]
    fn large_input_moves_before_its_buffer_is_full() {
        for (room, moves) in [(LARGE + 4_095, true), (LARGE + 4_096, false)] {
            let mut bytes = Vec::with_capacity((1 << 20) + room);
            bytes.resize(1 << 20, 7);
            assert_eq!(InputBuffer::new(bytes, 0).compact(usize::MAX, &mut Vec::new()), moves);
        }
    }

    #[test]
    fn input_that_only_grows_reserves_no_more_than_its_limit() {
        const LIMIT: usize = 3 << 20;
        let mut input = InputBuffer::default();
        let mut spent = SpentBuffers::new();
        while input.unused().len() < LIMIT {
            input.append(&[7; READ]);
            input.compact(LIMIT, &mut spent);
            while input.relocate(READ, &mut spent) {}
        }
        assert_eq!(input.memory(), with_headroom(LIMIT));
    }

    #[test]
    fn a_large_rest_is_not_copied_at_once() {
        let mut input = InputBuffer::new(vec![7; 4 << 20], 3 << 20);
        let mut spent = SpentBuffers::new();
        assert!(input.compact(usize::MAX, &mut spent));
        let new = (2 << 20) + headroom(2 << 20);
        assert_eq!((relocated(&input), input.memory()), (Some(0), (4 << 20) + new));
        while input.relocate(READ, &mut spent) {}
        assert_eq!((spent.len(), input.memory()), (1, new));
    }

    #[test]
    fn a_session_that_stays_at_its_limit_has_each_byte_copied_about_once() {
        const LIMIT: usize = 1 << 20;
        let mut input = InputBuffer::new(vec![7; LIMIT], 0);
        let mut spent = SpentBuffers::new();
        for _ in 0..10 * LIMIT / READ {
            input.append(&[7; READ]);
            input.consume(READ);
            input.compact(LIMIT, &mut spent);
            while input.relocate(READ, &mut spent) {}
        }
        assert!((9..=11).contains(&spent.len()), "{} relocations", spent.len());
    }

    #[test]
    fn input_can_arrive_and_be_used_during_a_relocation() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut stream = vec![0; 16 << 20];
        random.fill(&mut stream);
        let mut input = InputBuffer::default();
        let mut spent = SpentBuffers::new();
        let mut unused = 0..0;
        let mut changes_in_mid_relocation = 0;
        while unused.end + READ < stream.len() {
            changes_in_mid_relocation += usize::from(input.relocation.is_some());
            let arrived = random.usize(..READ);
            input.append(&stream[unused.end..][..arrived]);
            unused.end += arrived;
            if random.u8(..12) == 0 {
                let used = random.usize(..=unused.len());
                input.consume(used);
                unused.start += used;
            }
            input.compact(usize::MAX, &mut spent);
            input.relocate(random.usize(..2 * READ), &mut spent);
            assert!(input.unused() == &stream[unused.clone()]);
        }
        assert!(changes_in_mid_relocation > 20);
    }
}
