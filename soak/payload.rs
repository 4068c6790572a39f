//! The bytes that follow from a stream's seed.

use std::sync::LazyLock;

use fastrand::Rng;

/// A piece of a stream. The pieces are slices of one table, because under a sanitizer a client that
/// made each byte would be too slow to fill a connection's buffers within a round.
pub(crate) fn bytes(seed: u64, from: usize, len: usize) -> &'static [u8] {
    /// A prime, longer than any piece.
    const PERIOD: usize = 1_000_003;
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; PERIOD];
        Rng::with_seed(0).fill(&mut noise);
        noise.repeat(2)
    });
    &NOISE[(seed as usize % PERIOD + from) % PERIOD..][..len]
}

pub(crate) fn assert_follow(seed: u64, from: usize, data: &[u8]) {
    assert!(data == bytes(seed, from, data.len()), "a stream slipped");
}
