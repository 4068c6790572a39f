//! Telling the system which of a port's sockets is to receive a peer's datagrams.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

/// An odd number whose bits look random: 2³² divided by the golden ratio.
pub(super) const MULTIPLIER: u32 = 0x9e37_79b1;

/// A hash of a peer's address and port, which is simple enough for the kernel to compute too.
///
/// Two peers that have the same one are steered together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint(pub(super) u32);

/// The socket for each peer, by its place in the list that `share_port` returned. The system chooses for
/// any other peer, as it does without a table.
pub(crate) type SteeringTable = BTreeMap<Fingerprint, usize>;

impl Fingerprint {
    pub(crate) fn of(peer: SocketAddr) -> Fingerprint {
        let mix = |hash: u32, word: u32| (hash ^ word).wrapping_mul(MULTIPLIER);
        let hash = match peer.ip().to_canonical() {
            IpAddr::V4(ip) => mix(0, ip.to_bits()),
            IpAddr::V6(ip) => {
                let words = [96, 64, 32, 0].map(|shift| (ip.to_bits() >> shift) as u32);
                words.into_iter().fold(0, mix)
            }
        };
        // Linux needs an extra instruction to compare with a number whose top bit is set.
        Fingerprint(mix(hash, peer.port().into()) >> 1)
    }
}
