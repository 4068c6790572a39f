//! Counting a server's connections by where they come from.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use crate::net::Address;

/// `64:ff9b::/96`, under which a NAT64 translator presents IPv4 hosts (RFC 6052).
const NAT64_PREFIX: u128 = 0x0064_ff9b << 96;

/// The addresses that count as one peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Ipv4(Ipv4Addr),
    /// The first 64 bits of an address. A host can choose the rest freely.
    Ipv6Network(u64),
}

/// How many connections each source has. A source that has none has no entry, so there are never more
/// entries than connections. A tree grows a node at a time, and no choice of addresses can slow it.
#[derive(Default)]
pub(super) struct SourceCounts(BTreeMap<Source, usize>);

impl Source {
    /// `None` for the peer of a Unix socket.
    pub(super) fn of(peer: &Address) -> Option<Source> {
        let source = match peer.as_ip()?.ip().to_canonical() {
            IpAddr::V4(ip) => Source::Ipv4(ip),
            IpAddr::V6(ip) if ip.to_bits() >> 32 == NAT64_PREFIX >> 32 => {
                Source::Ipv4(Ipv4Addr::from_bits(ip.to_bits() as u32))
            }
            IpAddr::V6(ip) => Source::Ipv6Network((ip.to_bits() >> 64) as u64),
        };
        Some(source)
    }
}

impl SourceCounts {
    pub(super) fn get(&self, source: Source) -> usize {
        self.0.get(&source).copied().unwrap_or(0)
    }

    pub(super) fn add(&mut self, source: Source) {
        *self.0.entry(source).or_default() += 1;
    }

    pub(super) fn remove(&mut self, source: Source) {
        match self.0.get_mut(&source) {
            Some(1) => _ = self.0.remove(&source),
            Some(count) => *count -= 1,
            None => debug_assert!(false, "only a connection that was added is removed"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_forgotten_with_its_last_connection() {
        let mut counts = SourceCounts::default();
        let source = Source::Ipv6Network(1);
        counts.add(source);
        counts.add(source);
        counts.remove(source);
        assert_eq!(counts.get(source), 1);
        counts.remove(source);
        assert!(counts.0.is_empty());
    }
}
