//! Which indexes of a [`ChunkedArray`](super::ChunkedArray) are in use.
//!
//! It is a bitmap with a summary above it, so one word of the summary skips 4,096 used indexes:
//!
//! ```text
//! full_words   1         1         0         0        a bit for each word of `used`
//! used         11111111  11111111  11101001  00000000 a bit for each index (64 to a word)
//!                                     ▲ the lowest free index
//! ```

const WORD_BITS: usize = u64::BITS as usize;
/// A table with more items than this prompts the allocator to merge freed blocks as it shrinks, because
/// the items' owners may be freeing memory by the megabyte.
const LARGE_TABLE: usize = 2_048;

/// Hands out the lowest free index, so that the high chunks empty once a burst is over.
#[derive(Default)]
pub(crate) struct IndexAllocator<const CHUNK_LEN: usize> {
    /// A bit for each index.
    used: Vec<u64>,
    /// A bit for each word of `used` that is full.
    full_words: Vec<u64>,
    /// Where the search for a free index starts: all words of `full_words` before this one are full.
    search_from: usize,
    /// The first index of the chunk that emptied last. That chunk is kept until another empties, or else
    /// a table whose size hovers at a chunk's edge would make and free it again and again.
    last_emptied: Option<u32>,
    len: usize,
    /// Counts the frees of a large table. Each time that it wraps, the allocator merges freed blocks.
    frees_since_merge: u8,
}

impl<const CHUNK_LEN: usize> IndexAllocator<CHUNK_LEN> {
    const WORDS_PER_CHUNK: usize = {
        assert!(CHUNK_LEN.is_multiple_of(WORD_BITS), "a chunk is a whole number of words");
        CHUNK_LEN / WORD_BITS
    };

    /// The number of indexes in use.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn allocate(&mut self) -> u32 {
        while self.full_words.get(self.search_from) == Some(&u64::MAX) {
            self.search_from += 1;
        }
        let summary = self.full_words.get(self.search_from).copied().unwrap_or(0);
        let word = self.search_from * WORD_BITS + summary.trailing_ones() as usize;
        if word == self.used.len() {
            self.grow();
        }
        debug_assert_ne!(self.used[word], u64::MAX, "the summary shows every full word");
        let bit = self.used[word].trailing_ones();
        self.used[word] |= 1 << bit;
        if self.used[word] == u64::MAX {
            self.full_words[self.search_from] |= 1 << (word % WORD_BITS);
        }
        self.len += 1;
        (word * WORD_BITS) as u32 + bit
    }

    /// Frees an index that is in use. Returns the first index of an empty chunk that the caller should now
    /// remove, if there is one. That is never the chunk of `index`.
    #[inline(always)]
    pub(crate) fn free(&mut self, index: u32) -> Option<u32> {
        let word = index as usize / WORD_BITS;
        let before = self.used[word];
        self.used[word] = before & !(1 << (index as usize % WORD_BITS));
        debug_assert_ne!(self.used[word], before, "an index is freed once");
        if before == u64::MAX {
            self.full_words[word / WORD_BITS] &= !(1 << (word % WORD_BITS));
            self.search_from = self.search_from.min(word / WORD_BITS);
        }
        self.len -= 1;
        if self.len > LARGE_TABLE {
            self.frees_since_merge = self.frees_since_merge.wrapping_add(1);
            if self.frees_since_merge == 0 {
                crate::sys::merge_freed_blocks();
            }
        }
        if self.used[word] == 0 {
            let chunk_start = index - index % CHUNK_LEN as u32;
            self.keep_chunk_if_empty(chunk_start)
        } else {
            None
        }
    }

    /// If this chunk is empty, it becomes the one that is kept. Returns the one that was kept before,
    /// unless that is in use again.
    #[inline(never)]
    fn keep_chunk_if_empty(&mut self, chunk_start: u32) -> Option<u32> {
        if self.last_emptied == Some(chunk_start) || !self.is_chunk_empty(chunk_start) {
            return None;
        }
        let kept_before = self.last_emptied.replace(chunk_start)?;
        self.is_chunk_empty(kept_before).then_some(kept_before)
    }

    fn is_chunk_empty(&self, chunk_start: u32) -> bool {
        let words = &self.used[chunk_start as usize / WORD_BITS..][..Self::WORDS_PER_CHUNK];
        words.iter().all(|&word| word == 0)
    }

    /// Adds the bits for one more chunk.
    #[cold]
    fn grow(&mut self) {
        let words = self.used.len() + Self::WORDS_PER_CHUNK;
        assert!(u32::try_from(words * WORD_BITS).is_ok(), "a table holds fewer than 2³² items");
        self.used.resize(words, 0);
        self.full_words.resize(words.div_ceil(WORD_BITS), 0);
    }
}
