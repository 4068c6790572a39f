//! The peers that a server trusts to name their clients.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr};

use crate::net::{Address, explain};

/// The entry that stands for every peer of a Unix socket.
const UNIX: &str = "unix";

/// The proxies that can reach one listener.
pub(in crate::net::tcp::server) struct ProxyList {
    networks: Vec<Network>,
    has_unix: bool,
}

/// A range of addresses. An IPv4 one is kept in its mapped form, so that it matches both forms of a peer's.
struct Network {
    first: Ipv6Addr,
    /// The bits in which the network's addresses differ.
    host_mask: u128,
}

impl ProxyList {
    /// Fails if an entry is invalid, or if there are entries and none is of the kind of `local`.
    pub(in crate::net::tcp::server) fn parse(
        entries: &[String],
        local: &Address,
    ) -> io::Result<ProxyList> {
        let mut list = ProxyList { networks: Vec::new(), has_unix: false };
        for entry in entries {
            if entry == UNIX {
                list.has_unix = true;
            } else {
                let network = Network::parse(entry)
                    .map_err(|error| explain(error, format_args!("trust the proxy {entry:?}")))?;
                list.networks.push(network);
            }
        }
        match local {
            Address::Ip(_) if list.has_unix && list.networks.is_empty() => {
                Err(invalid("a TCP listener's proxies must include an address or a network"))
            }
            Address::Unix(_) if !list.has_unix && !list.networks.is_empty() => {
                Err(invalid("a Unix listener's proxies must include \"unix\""))
            }
            _ => Ok(list),
        }
    }

    pub(in crate::net::tcp::server) fn contains(&self, peer: &Address) -> bool {
        match peer {
            Address::Ip(peer) => self.networks.iter().any(|network| network.contains(peer.ip())),
            Address::Unix(_) => self.has_unix,
        }
    }
}

impl Network {
    /// Takes an address, with or without a prefix length.
    fn parse(text: &str) -> io::Result<Network> {
        let (address, prefix) = match text.split_once('/') {
            Some((address, prefix)) => (address, Some(prefix)),
            None => (text, None),
        };
        let address: IpAddr =
            address.parse().map_err(|_| invalid("it is not an IP address or a network"))?;
        let width: u32 = if address.is_ipv4() { 32 } else { 128 };
        let host_bits = match prefix {
            Some(prefix) => {
                prefix.parse().ok().and_then(|prefix| width.checked_sub(prefix)).ok_or_else(
                    || invalid(&format!("its prefix length is not a number from 0 to {width}")),
                )?
            }
            None => 0,
        };
        let first = as_ipv6(address);
        let host_mask = !u128::MAX.unbounded_shl(host_bits);
        // Whoever wrote 10.0.0.1/8 may have meant one host, and must not be given sixteen million.
        if first.to_bits() & host_mask != 0 {
            return Err(invalid("its address has bits set beyond its prefix"));
        }
        Ok(Network { first, host_mask })
    }

    fn contains(&self, address: IpAddr) -> bool {
        let address = as_ipv6(address);
        // An IPv6 network such as ::/0 spans the mapped addresses, but does not mean them.
        let is_same_family =
            address.to_ipv4_mapped().is_some() == self.first.to_ipv4_mapped().is_some();
        is_same_family && address.to_bits() & !self.host_mask == self.first.to_bits()
    }
}

fn as_ipv6(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, message)
}
