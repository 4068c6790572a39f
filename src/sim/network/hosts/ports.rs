//! Which of a host's sockets are bound to which ports.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Range;

use crate::platform::simulated::SocketId;

/// Linux's default range.
const EPHEMERAL_PORTS: Range<u16> = 32_768..61_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sim) enum Protocol {
    Tcp,
    Udp,
}

/// One socket's claim on a port.
#[derive(Clone, Copy)]
pub(in crate::sim) struct Binding {
    pub(in crate::sim) socket: SocketId,
    /// The address as the socket's program sees it, so it has the socket's family.
    pub(in crate::sim) ip: IpAddr,
    /// The program has bound an IPv6 address that is neither mapped nor the wildcard. A socket that
    /// got such an address by connecting can still use IPv4.
    pub(in crate::sim) is_ipv6_only: bool,
    /// `SO_REUSEADDR`, for UDP: other sockets that have it can bind the same address and port.
    pub(in crate::sim) reuses_address: bool,
    /// `SO_REUSEPORT`: the sockets that have the same first member divide the peers between them.
    pub(in crate::sim) first_member: SocketId,
}

#[derive(Default)]
pub(in crate::sim) struct Ports {
    /// A free port has no entry, so no list is empty.
    bindings: BTreeMap<(Protocol, u16), Vec<Binding>>,
}

impl Ports {
    /// Binds a socket to `port`, or to a random free port if that is zero. Returns the port.
    pub(in crate::sim) fn bind(
        &mut self,
        protocol: Protocol,
        port: u16,
        binding: Binding,
        random: &mut fastrand::Rng,
    ) -> io::Result<u16> {
        let port = if port == 0 {
            self.pick_free_port(protocol, random).ok_or(ErrorKind::AddrInUse)?
        } else if self.on_port(protocol, port).iter().any(|other| other.clashes_with(&binding)) {
            return Err(ErrorKind::AddrInUse.into());
        } else {
            port
        };
        self.bindings.entry((protocol, port)).or_default().push(binding);
        Ok(port)
    }

    /// `None` for an accepted socket.
    pub(in crate::sim) fn binding(
        &self,
        protocol: Protocol,
        port: u16,
        socket: SocketId,
    ) -> Option<Binding> {
        self.on_port(protocol, port).iter().find(|binding| binding.socket == socket).copied()
    }

    /// Narrows a UDP socket's claim from a wildcard to `address`, which has the same port.
    #[cfg(feature = "task")]
    pub(in crate::sim) fn narrow(&mut self, socket: SocketId, address: SocketAddr) {
        let Some(bindings) = self.bindings.get_mut(&(Protocol::Udp, address.port())) else {
            return;
        };
        for binding in bindings {
            if binding.socket == socket {
                binding.ip = address.ip();
            }
        }
    }

    /// Does nothing for an accepted socket, which has no binding of its own.
    pub(in crate::sim) fn unbind(&mut self, protocol: Protocol, port: u16, socket: SocketId) {
        let Some(bindings) = self.bindings.get_mut(&(protocol, port)) else { return };
        bindings.retain(|binding| binding.socket != socket);
        if bindings.is_empty() {
            self.bindings.remove(&(protocol, port));
        }
    }

    /// The bindings of `address`, or of its port and a wildcard that covers it.
    pub(in crate::sim) fn bindings_at(
        &self,
        protocol: Protocol,
        address: SocketAddr,
    ) -> impl Iterator<Item = &Binding> {
        self.on_port(protocol, address.port())
            .iter()
            .filter(move |binding| binding.covers(address.ip()))
    }

    /// The UDP sockets that divide the peers of `port` with the one that has `binding`, and that one.
    pub(in crate::sim) fn sharing_with(&self, port: u16, binding: Binding) -> Vec<SocketId> {
        let bindings = self.on_port(Protocol::Udp, port).iter();
        bindings.filter(|it| it.first_member == binding.first_member).map(|it| it.socket).collect()
    }

    fn on_port(&self, protocol: Protocol, port: u16) -> &[Binding] {
        self.bindings.get(&(protocol, port)).map_or(&[], Vec::as_slice)
    }

    fn pick_free_port(&self, protocol: Protocol, random: &mut fastrand::Rng) -> Option<u16> {
        let first = random.u16(EPHEMERAL_PORTS);
        let mut candidates = (first..EPHEMERAL_PORTS.end).chain(EPHEMERAL_PORTS.start..first);
        candidates.find(|&port| self.on_port(protocol, port).is_empty())
    }
}

impl Binding {
    /// The claim of a socket that its program binds to `ip`, and shares with no other.
    pub(in crate::sim) fn new(socket: SocketId, ip: IpAddr) -> Binding {
        let is_ipv6_only = ip.to_canonical().is_ipv6() && !ip.is_unspecified();
        Binding { socket, ip, is_ipv6_only, reuses_address: false, first_member: socket }
    }

    /// Of the sockets that would take a datagram, Linux gives it to the one for which this is
    /// greatest: an exact address before a wildcard, then IPv4 before IPv6, then the newest.
    pub(in crate::sim) fn precedence(&self) -> impl Ord + use<> {
        (!self.ip.to_canonical().is_unspecified(), self.ip.is_ipv4(), self.first_member)
    }

    /// Whether packets for `ip` reach this binding. IPv6's wildcard covers IPv4 too.
    fn covers(&self, ip: IpAddr) -> bool {
        let own = self.ip.to_canonical();
        own == ip || own.is_unspecified() && (own.is_ipv6() || ip.is_ipv4())
    }

    fn clashes_with(&self, new: &Binding) -> bool {
        let overlaps = self.covers(new.ip.to_canonical())
            || new.covers(self.ip.to_canonical())
            || new.ip == Ipv4Addr::UNSPECIFIED && !self.is_ipv6_only;
        let may_share =
            self.reuses_address && new.reuses_address || self.first_member == new.first_member;
        overlaps && !may_share
    }
}
