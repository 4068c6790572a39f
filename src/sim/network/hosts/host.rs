//! One host.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use super::ports::{Ports, Protocol};

/// Every wall clock at the start of a simulation: 2030-01-01, 00:00 UTC.
const START_DATE: Duration = Duration::from_secs(1_893_456_000);

pub(super) const LOOPBACKS: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// A host's index, in the order that the hosts were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::sim) struct HostId(pub(in crate::sim) usize);

pub(in crate::sim) struct HostState {
    pub(in crate::sim) name: String,
    /// Never empty. The loopback addresses, which every host has, are not listed.
    pub(in crate::sim) addresses: Vec<IpAddr>,
    /// False from a crash until the restart.
    pub(in crate::sim) is_up: bool,
    pub(in crate::sim) ports: Ports,
    /// The simulated time at which the wall clock was last set.
    clock_set_at: Duration,
    /// The time since 1970 that the wall clock was set to.
    clock_set_to: Duration,
}

impl HostState {
    pub(super) fn new(name: &str, addresses: Vec<IpAddr>) -> HostState {
        debug_assert!(!addresses.is_empty(), "a host has at least one address");
        HostState {
            name: name.to_owned(),
            addresses,
            is_up: true,
            ports: Ports::default(),
            clock_set_at: Duration::ZERO,
            clock_set_to: START_DATE,
        }
    }

    /// The wall clock, since 1970, at the simulated time `now`.
    pub(in crate::sim) fn date(&self, now: Duration) -> Duration {
        self.clock_set_to + (now - self.clock_set_at)
    }

    pub(in crate::sim) fn set_date(&mut self, now: Duration, date: Duration) {
        self.clock_set_at = now;
        self.clock_set_to = date;
    }

    pub(in crate::sim) fn has_address(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || self.addresses.contains(&ip)
    }

    /// Fails unless this host can bind a socket to `address`.
    pub(in crate::sim) fn check_can_bind(
        &self,
        protocol: Protocol,
        address: SocketAddr,
    ) -> io::Result<()> {
        if !self.is_up {
            return Err(io::Error::new(ErrorKind::NetworkDown, "this host has crashed"));
        }
        if let SocketAddr::V6(address) = address {
            let lacks_scope = needs_scope(*address.ip()) && address.scope_id() == 0;
            if lacks_scope || protocol == Protocol::Tcp && address.ip().is_multicast() {
                return Err(ErrorKind::InvalidInput.into());
            }
        }
        let ip = address.ip().to_canonical();
        let is_for_many = ip.is_multicast() || ip == Ipv4Addr::BROADCAST;
        if !(ip.is_unspecified() || is_for_many || self.has_address(ip)) {
            let message = format!("the simulated host {:?} does not have that address", self.name);
            return Err(io::Error::new(ErrorKind::AddrNotAvailable, message));
        }
        Ok(())
    }

    /// The source address for a packet to `to`: `to` itself if this host has it, or else the host's
    /// first address of the same family.
    pub(in crate::sim) fn source_for(&self, to: IpAddr) -> io::Result<IpAddr> {
        let choices = if to.is_loopback() { &LOOPBACKS[..] } else { &self.addresses };
        if choices.contains(&to) {
            return Ok(to);
        }
        let same_family = choices.iter().find(|ip| ip.is_ipv4() == to.is_ipv4());
        same_family.copied().ok_or_else(|| ErrorKind::NetworkUnreachable.into())
    }
}

/// Whether an address means nothing without the interface that it is on.
fn needs_scope(ip: Ipv6Addr) -> bool {
    const INTERFACE_LOCAL: u8 = 1;
    const LINK_LOCAL: u8 = 2;
    let group_scope = ip.octets()[1] & 0xf;
    ip.is_unicast_link_local()
        || ip.is_multicast() && matches!(group_scope, INTERFACE_LOCAL | LINK_LOCAL)
}
