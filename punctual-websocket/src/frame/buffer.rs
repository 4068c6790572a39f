//! A buffer for a message that is arriving, which never takes long to grow.
//!
//! It reserves memory in proportion to what has arrived, not to the length that the peer has announced. A
//! large buffer is copied to a larger one a piece at a time, while its last quarter fills.

use std::mem;

/// The most that one call appends, or copies to a larger buffer. The page faults take most of the time.
pub(crate) const STEP: usize = 32 << 10;
/// The most that a call appends if it also copies a `STEP`. The copy then ends before the buffer is full.
const SHORT_STEP: usize = STEP / 8;
const GROWTH: usize = 4;

/// Buffers that are no longer needed, and may be too large to free at once.
pub(crate) type SpentBuffers = Vec<Vec<u8>>;

#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    /// The next buffer, with as much of `bytes` as has been copied so far.
    larger: Option<Vec<u8>>,
}

impl Buffer {
    /// Starts with `headroom` zeros, and has room for the `arrived` bytes that follow.
    #[inline]
    pub(super) fn new(headroom: usize, arrived: usize, ceiling: usize) -> Buffer {
        let needed = headroom + arrived.min(STEP);
        let mut bytes = Vec::with_capacity(ceiling.min(needed * GROWTH));
        bytes.resize(headroom, 0);
        Buffer { bytes, larger: None }
    }

    /// Appends the start of `data`, and returns the new bytes. There are some, unless `data` is empty.
    ///
    /// `ceiling` is the most that the buffer will ever hold. It may fall between calls, but not rise.
    #[inline]
    pub(super) fn append(
        &mut self,
        data: &[u8],
        ceiling: usize,
        spent: &mut SpentBuffers,
    ) -> &mut [u8] {
        let start = self.bytes.len();
        let capacity = self.bytes.capacity();
        let mut len = data.len().min(STEP);
        if capacity >= ceiling {
            // It will not need to grow.
        } else if start <= STEP {
            let needed = start + len;
            if capacity < 2 * needed {
                self.bytes.reserve_exact(ceiling.min(needed * GROWTH) - start);
            }
        } else if capacity - start < capacity / 4 + STEP {
            self.copy_a_step(ceiling, spent);
            len = len.min(SHORT_STEP);
        }
        debug_assert!(start + len <= self.bytes.capacity(), "the buffer would be copied at once");
        self.bytes.extend_from_slice(&data[..len]);
        &mut self.bytes[start..]
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The memory that is reserved.
    #[inline]
    pub(super) fn memory(&self) -> usize {
        self.bytes.capacity() + self.larger.as_ref().map_or(0, Vec::capacity)
    }

    #[inline]
    pub(super) fn into_vec(self, spent: &mut SpentBuffers) -> Vec<u8> {
        if let Some(larger) = self.larger {
            spent.push(larger);
        }
        self.bytes
    }

    #[cold]
    fn copy_a_step(&mut self, ceiling: usize, spent: &mut SpentBuffers) {
        let capacity = ceiling.min(self.bytes.capacity().saturating_mul(GROWTH));
        let mut larger = self.larger.take().unwrap_or_else(|| Vec::with_capacity(capacity));
        let rest = &self.bytes[larger.len()..];
        larger.extend_from_slice(&rest[..rest.len().min(STEP)]);
        if larger.len() == self.bytes.len() {
            spent.push(mem::replace(&mut self.bytes, larger));
        } else {
            self.larger = Some(larger);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_in_steps_and_in_proportion_to_its_contents() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut contents = vec![0; random.usize(1..3 << 20)];
            random.fill(&mut contents);
            let ceiling = if random.bool() { contents.len() } else { usize::MAX };
            let longest_piece = 1 << random.u32(8..18);
            let mut buffer = Buffer::new(0, 1, ceiling);
            let mut rest = &contents[..];
            while !rest.is_empty() {
                let piece = &rest[..random.usize(1..=longest_piece).min(rest.len())];
                let (len, capacity) = (buffer.bytes.len(), buffer.bytes.capacity());
                let copied = buffer.larger.as_ref().map_or(0, Vec::len);
                let taken = buffer.append(piece, ceiling, &mut Vec::new()).len();
                assert!((1..=STEP).contains(&taken));
                let has_moved = buffer.bytes.capacity() != capacity;
                assert!(!has_moved || len - copied <= STEP, "{len} bytes were copied at once");
                assert!(buffer.memory() <= 14 * (len + taken), "{len}: {}", buffer.memory());
                rest = &rest[taken..];
            }
            assert!(buffer.bytes == contents);
        }
    }
}
