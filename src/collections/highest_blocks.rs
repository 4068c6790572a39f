//! Freeing many byte buffers without the allocator returning them to the system all at once.
//!
//! [`SpareChunks`](super::spare_chunks::SpareChunks) does the same for a collection's chunks, and explains
//! why. These buffers may come from any thread, and so from several of the allocator's heaps.

use std::mem;

/// The size and alignment of the heaps that glibc makes for threads.
const REGION_SIZE: usize = 64 << 20;
const MOST_REGIONS: usize = 16;
/// The largest buffer that is kept. A larger one may have a mapping of its own, and then it is in no heap.
const LARGEST_KEPT: usize = 64 << 10;
/// The largest block that glibc leaves unmerged when it is freed.
const LARGEST_UNMERGED: usize = 128;
/// How many of those are freed between two merges.
const MERGE_EVERY: usize = 512;

/// Keeps the highest buffer that it is given in each heap, so that the buffers which are freed below
/// it do not go back to the system all at once. The allocator uses their memory again.
#[derive(Default)]
pub(crate) struct HighestBlocks {
    /// At most one buffer for each region.
    kept: Vec<Vec<u8>>,
    /// How many small buffers have been freed since the last merge.
    unmerged: usize,
}

impl HighestBlocks {
    pub(crate) fn keep_or_free(&mut self, mut buffer: Vec<u8>) {
        if !(1..=LARGEST_KEPT).contains(&buffer.capacity()) {
            return;
        }
        match self.kept.iter().position(|kept| region(kept) == region(&buffer)) {
            Some(index) if self.kept[index].as_ptr() < buffer.as_ptr() => {
                mem::swap(&mut self.kept[index], &mut buffer);
                self.free(buffer);
            }
            None if self.kept.len() < MOST_REGIONS => self.kept.push(buffer),
            _ => self.free(buffer),
        }
    }

    fn free(&mut self, buffer: Vec<u8>) {
        if buffer.capacity() > LARGEST_UNMERGED {
            return;
        }
        self.unmerged += 1;
        if self.unmerged == MERGE_EVERY {
            self.unmerged = 0;
            crate::sys::free_and_merge(buffer);
        }
    }
}

/// The number of the heap that `buffer` is in.
fn region(buffer: &[u8]) -> usize {
    buffer.as_ptr().addr() / REGION_SIZE
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn only_the_highest_small_buffer_of_each_region_is_kept() {
        let mut buffers: Vec<Vec<u8>> = (0..50).map(|_| Vec::with_capacity(LARGEST_KEPT)).collect();
        buffers.sort_by_key(|buffer| buffer.as_ptr());
        let expected: BTreeMap<_, _> =
            buffers.iter().map(|buffer| (region(buffer), buffer.as_ptr())).collect();
        buffers.extend([Vec::new(), Vec::with_capacity(LARGEST_KEPT + 1)]);
        fastrand::Rng::with_seed(1).shuffle(&mut buffers);

        let mut highest = HighestBlocks::default();
        for buffer in buffers {
            highest.keep_or_free(buffer);
        }

        let mut kept: Vec<_> = highest.kept.iter().map(|buffer| buffer.as_ptr()).collect();
        kept.sort();
        assert_eq!(kept, expected.into_values().collect::<Vec<_>>());
    }
}
