//! What follows from a stream's seed: its bytes, and the filter that is added to it.

use std::sync::LazyLock;

use fastrand::Rng;

/// A piece of a stream. The pieces are slices of one table, because under a sanitizer a client that
/// made each byte would be too slow to fill a connection's buffers within a round.
pub(super) fn bytes(seed: u64, from: usize, len: usize) -> &'static [u8] {
    /// A prime, longer than any piece.
    const PERIOD: usize = 1_000_003;
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; PERIOD];
        Rng::with_seed(0).fill(&mut noise);
        noise.repeat(2)
    });
    &NOISE[(seed as usize % PERIOD + from) % PERIOD..][..len]
}

pub(super) fn assert_follow(seed: u64, from: usize, data: &[u8]) {
    assert!(data == bytes(seed, from, data.len()), "a stream slipped");
}

#[derive(Clone, Copy)]
pub(super) enum Upgrade {
    Mask,
    Tls,
}

/// The filter that is added to a stream, and how many bytes are echoed before that.
pub(super) fn upgrade_of(seed: u64) -> Option<(Upgrade, usize)> {
    let mut random = Rng::with_seed(seed);
    let upgrade = random.choice([None, None, Some(Upgrade::Mask), Some(Upgrade::Tls)]).unwrap();
    Some((upgrade?, random.usize(1..20_000)))
}
