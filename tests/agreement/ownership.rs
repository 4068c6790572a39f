//! Which addresses are the script's own. It sends to no other, so it disturbs no other program.
//!
//! A port that refuses is the script's own too: that of a stream which has connected, or of a
//! datagram socket which is connected to someone else.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::script::{Address, Kind, Observation, Port, Protocol, SocketView};

/// Whether a packet for `to` can reach only the script's sockets. `sources` are the addresses that
/// it may be sent from.
pub(crate) fn may_send(
    state: &Observation,
    protocol: Protocol,
    sources: &[IpAddr],
    to: Address,
) -> bool {
    destinations(sources, to.ip.to_canonical()).into_iter().all(|ip| {
        let holds_it = |socket: &SocketView| {
            socket.kind.protocol() == protocol && holds(socket, Address { ip, port: to.port })
        };
        ip.is_loopback() && state.sockets.values().any(holds_it)
    })
}

/// Whether a stream that has connected still holds `port`.
pub(crate) fn is_held_by_a_stream(state: &Observation, port: Port) -> bool {
    state.sockets.values().any(|socket| {
        let has_port = socket.local.is_some_and(|local| local.port == port);
        has_port && socket.kind == Kind::Dialled && socket.peer.is_some()
    })
}

/// Every address that a packet for `to` might go to. A wildcard stands for the loopback address, or
/// for the sender's own.
fn destinations(sources: &[IpAddr], to: IpAddr) -> Vec<IpAddr> {
    if !to.is_unspecified() {
        return vec![to];
    }
    let mut ips = vec![loopback_like(to)];
    for source in sources {
        let source = source.to_canonical();
        if source.is_loopback() {
            ips.push(source);
        }
        if source.is_ipv4() {
            ips.push(loopback_like(source));
        }
    }
    ips
}

fn loopback_like(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

/// Whether `socket` keeps every other program from binding `address`.
fn holds(socket: &SocketView, address: Address) -> bool {
    let is_bound = match socket.kind {
        Kind::Listener | Kind::Udp | Kind::CallbackUdp => true,
        // A stream gives its port up when its connection ends.
        Kind::Dialled => socket.peer.is_some(),
        Kind::Accepted | Kind::Session => false,
    };
    let Some(local) = socket.local else { return false };
    let ip = local.ip.to_canonical();
    let covers = ip == address.ip || ip.is_unspecified() && (ip.is_ipv6() || address.ip.is_ipv4());
    is_bound && covers && local.port == address.port
}
