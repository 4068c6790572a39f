//! IPv4 addresses, which an IPv6 socket sees as mapped (`::ffff:10.0.0.1`) and the wire never does.

use std::net::SocketAddr;

/// `address` as it is on the wire.
pub(in crate::sim) fn unmapped(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// `address` as a socket that is bound to `local` sees it.
pub(in crate::sim) fn as_seen_from(local: SocketAddr, address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(v4) if local.is_ipv6() => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
        _ => address,
    }
}
