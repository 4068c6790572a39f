//! The filter that follows from a stream's seed.

use fastrand::Rng;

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
