//! Keys, routes and datagrams, to and from the form in which they go to another process.

use std::io;
use std::num::NonZeroU32;
use std::time::Instant;

use bytes::Bytes;

use super::key::SessionKey;
use crate::net::transit::format::{self, malformed};
use crate::net::transit::time_before;
use crate::net::udp::datagram::{Datagram, Ecn, Route};

impl SessionKey {
    pub(super) fn save(self) -> format::Key {
        match self.as_address() {
            Some(address) => format::Key::Address(address.into()),
            None => format::Key::Bytes(Bytes::copy_from_slice(self.as_bytes().unwrap_or_default())),
        }
    }

    pub(super) fn restore(saved: &format::Key) -> io::Result<SessionKey> {
        match saved {
            format::Key::Address(address) => Ok(std::net::SocketAddr::from(*address).into()),
            format::Key::Bytes(bytes) => {
                SessionKey::new(bytes).ok_or_else(|| malformed("a session's key is too long"))
            }
        }
    }
}

impl Route {
    pub(super) fn save(self) -> format::Route {
        format::Route {
            peer: self.peer.into(),
            local: self.local,
            interface: self.interface.map_or(0, NonZeroU32::get),
            mark: self.mark as u8,
        }
    }

    pub(super) fn restore(saved: &format::Route) -> Route {
        Route {
            peer: saved.peer.into(),
            local: saved.local,
            interface: NonZeroU32::new(saved.interface),
            mark: Ecn::from_traffic_class(saved.mark),
        }
    }
}

impl Datagram<'_> {
    pub(super) fn save(self) -> format::Datagram {
        format::Datagram {
            route: self.route.save(),
            ecn: self.ecn as u8,
            age: self.arrived.elapsed(),
            data: Bytes::copy_from_slice(self.data),
        }
    }

    pub(super) fn restore(saved: &format::Datagram) -> Datagram<'_> {
        Datagram {
            data: &saved.data,
            route: Route::restore(&saved.route),
            ecn: Ecn::from_traffic_class(saved.ecn),
            arrived: time_before(Instant::now(), saved.age),
        }
    }
}
