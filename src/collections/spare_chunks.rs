//! Emptied chunks, kept for reuse.

/// Keeps the `N` chunks that lie highest in memory, and frees any other.
///
/// An allocator that grows a heap upwards, as glibc's does, returns the free memory at the top to
/// the system all at once, which takes milliseconds after a large burst. While a collection keeps
/// its highest chunk, nothing that it frees is at the top.
pub(super) struct SpareChunks<T, const N: usize> {
    kept: Vec<Vec<T>>,
}

impl<T, const N: usize> SpareChunks<T, N> {
    /// An empty chunk with room for `len` items: a kept one if there is any, or else a new one.
    pub(super) fn take(&mut self, len: usize) -> Vec<T> {
        let mut chunk = self.kept.pop().unwrap_or_default();
        chunk.reserve_exact(len);
        chunk
    }

    /// Empties `chunk` and keeps it. If that makes more than `N`, the lowest is returned, to be freed.
    pub(super) fn keep(&mut self, chunk: impl Into<Vec<T>>) -> Option<Vec<T>> {
        let mut chunk = chunk.into();
        chunk.clear();
        if self.kept.len() < N {
            self.kept.push(chunk);
            return None;
        }
        let lowest = self.kept.iter_mut().min_by_key(|kept| kept.as_ptr());
        if let Some(lowest) = lowest
            && lowest.as_ptr() < chunk.as_ptr()
        {
            std::mem::swap(lowest, &mut chunk);
        }
        crate::sys::merge_freed_blocks();
        Some(chunk)
    }
}

impl<T, const N: usize> Default for SpareChunks<T, N> {
    fn default() -> Self {
        SpareChunks { kept: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_chunks_are_the_ones_kept() {
        let mut spare = SpareChunks::<u8, 2>::default();
        let chunks: Vec<_> = (0..9).map(|_| spare.take(100)).collect();
        let mut addresses: Vec<_> = chunks.iter().map(|chunk| chunk.as_ptr()).collect();
        for chunk in chunks {
            spare.keep(chunk);
        }

        let mut kept: Vec<_> = spare.kept.iter().map(|chunk| chunk.as_ptr()).collect();
        addresses.sort();
        kept.sort();
        assert_eq!(kept, addresses[7..]);
    }
}
