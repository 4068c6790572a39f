//! Linux's rules for a datagram's source and destination, with its errors in its order.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::sim::network::hosts::{Binding, HostState};
use crate::sys::datagram::errors::WRONG_FAMILY;

/// A datagram's source and destination, as they are on the wire.
#[derive(Clone, Copy)]
pub(in crate::sim) struct Endpoints {
    pub(in crate::sim) from: SocketAddr,
    pub(in crate::sim) to: SocketAddr,
}

/// A datagram socket, as far as that decides where it can send.
pub(in crate::sim) struct Sender<'a> {
    pub(in crate::sim) host: &'a HostState,
    pub(in crate::sim) binding: Binding,
    pub(in crate::sim) port: u16,
}

impl Sender<'_> {
    /// The endpoints of a datagram for `to`. The program may have asked for a `source`.
    pub(in crate::sim) fn route(
        &self,
        source: Option<IpAddr>,
        to: SocketAddr,
    ) -> io::Result<Endpoints> {
        let ip = self.destination(to.ip())?;
        if to.port() == 0 {
            return Err(ErrorKind::InvalidInput.into());
        }
        self.endpoints(source, SocketAddr::new(ip, to.port()))
    }

    /// The endpoints of the socket once it has connected to `to`, which may have port zero.
    #[cfg(feature = "task")]
    pub(in crate::sim) fn route_for_connecting(&self, to: SocketAddr) -> io::Result<Endpoints> {
        if to.is_ipv4() && self.binding.is_ipv6_only {
            return Err(io::Error::from_raw_os_error(WRONG_FAMILY));
        }
        self.endpoints(None, SocketAddr::new(self.destination(to.ip())?, to.port()))
    }

    /// Checks that the socket can use the family of `to`, and unmaps that address.
    fn destination(&self, to: IpAddr) -> io::Result<IpAddr> {
        if to.is_ipv6() && self.binding.ip.is_ipv4() {
            return Err(io::Error::from_raw_os_error(WRONG_FAMILY));
        }
        if to == Ipv6Addr::UNSPECIFIED && self.binding.ip.to_canonical().is_ipv4() {
            return Ok(Ipv4Addr::LOCALHOST.into());
        }
        let to = to.to_canonical();
        if to.is_ipv4() && self.binding.is_ipv6_only {
            return Err(ErrorKind::NetworkUnreachable.into());
        }
        Ok(to)
    }

    fn endpoints(&self, asked_for: Option<IpAddr>, mut to: SocketAddr) -> io::Result<Endpoints> {
        let source = match to {
            SocketAddr::V4(_) => self.ipv4_source(asked_for)?.map(IpAddr::V4),
            SocketAddr::V6(_) => self.ipv6_source(asked_for)?.map(IpAddr::V6),
        };
        // A wildcard stands for this host.
        if to.ip() == Ipv4Addr::UNSPECIFIED {
            to.set_ip(source.unwrap_or(Ipv4Addr::LOCALHOST.into()));
        } else if to.ip() == Ipv6Addr::UNSPECIFIED {
            to.set_ip(Ipv6Addr::LOCALHOST.into());
        } else if to.ip() == Ipv4Addr::BROADCAST {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let source = match source {
            Some(source) => source,
            None => self.host.source_for(to.ip())?,
        };
        if source.is_loopback() && !self.host.has_address(to.ip()) {
            return Err(ErrorKind::InvalidInput.into());
        }
        Ok(Endpoints { from: SocketAddr::new(source, self.port), to })
    }

    /// `None` leaves the choice to the host.
    fn ipv4_source(&self, asked_for: Option<IpAddr>) -> io::Result<Option<Ipv4Addr>> {
        let is_for_many = |ip: Ipv4Addr| ip.is_multicast() || ip.is_broadcast();
        let source = match (asked_for.map(|ip| ip.to_canonical()), self.binding.ip) {
            (Some(IpAddr::V4(source)), _) => source,
            (Some(IpAddr::V6(_)), IpAddr::V6(_)) => return Err(ErrorKind::InvalidInput.into()),
            // An IPv4 socket ignores a request for an IPv6 source.
            (_, IpAddr::V4(bound)) if is_for_many(bound) => Ipv4Addr::UNSPECIFIED,
            (_, IpAddr::V4(bound)) => bound,
            (None, IpAddr::V6(bound)) => bound.to_ipv4_mapped().unwrap_or(Ipv4Addr::UNSPECIFIED),
        };
        if source.is_unspecified() {
            Ok(None)
        } else if is_for_many(source) {
            Err(ErrorKind::InvalidInput.into())
        } else if !self.host.has_address(source.into()) {
            Err(ErrorKind::NetworkUnreachable.into())
        } else {
            Ok(Some(source))
        }
    }

    /// `None` leaves the choice to the host. A request for an IPv4 source is ignored.
    fn ipv6_source(&self, asked_for: Option<IpAddr>) -> io::Result<Option<Ipv6Addr>> {
        if let Some(IpAddr::V6(source)) = asked_for
            && !source.is_unspecified()
        {
            if !self.host.has_address(source.into()) {
                return Err(ErrorKind::InvalidInput.into());
            }
            return Ok(Some(source));
        }
        match self.binding.ip.to_canonical() {
            IpAddr::V4(_) => Err(io::Error::from_raw_os_error(WRONG_FAMILY)),
            IpAddr::V6(bound) if bound.is_unspecified() || bound.is_multicast() => Ok(None),
            IpAddr::V6(bound) => Ok(Some(bound)),
        }
    }
}
