//! The sockets of one server, which share a port.

use std::sync::{Arc, Weak};

use crate::platform::Socket;

/// All the sockets that are bound to one port. The list is empty for a lone socket.
///
/// The system gives each of them a copy of a broadcast, or of a multicast group's datagram. So that the
/// server sees it once, only the *leader* delivers such datagrams, and it joins groups for all.
#[derive(Clone, Default)]
pub(in crate::net::udp) struct SharedPort(Arc<[Weak<Socket>]>);

impl SharedPort {
    pub(in crate::net::udp) fn of<'a>(sockets: impl Iterator<Item = &'a Arc<Socket>>) -> Self {
        SharedPort(sockets.map(Arc::downgrade).collect())
    }

    /// The first socket that is still open, or `own` if that is a lone socket.
    pub(super) fn leader(&self, own: &Arc<Socket>) -> Arc<Socket> {
        self.0.iter().find_map(Weak::upgrade).unwrap_or_else(|| Arc::clone(own))
    }
}
