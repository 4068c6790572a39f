//! A datagram socket's settings, and which datagrams it accepts.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::receive_buffer::ReceiveBuffer;
use super::send_buffer::SendBuffer;
use crate::sim::network::options::Options;
use crate::sys::Readiness;
use crate::sys::datagram::{Membership, SteeringTable};

#[derive(Default)]
pub(in crate::sim) struct DatagramSocket {
    /// The peer that the socket is connected to, which is then the only one that it hears.
    pub(in crate::sim) peer: Option<SocketAddr>,
    pub(in crate::sim) forbids_fragments: bool,
    pub(in crate::sim) traffic_class: u8,
    pub(in crate::sim) receive_buffer: ReceiveBuffer,
    pub(in crate::sim) send_buffer: SendBuffer,
    /// All the sockets that share a port have the same table.
    pub(in crate::sim) steering: Option<Arc<SteeringTable>>,
    groups: BTreeSet<JoinedGroup>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct JoinedGroup {
    group: IpAddr,
    /// The one sender to hear, or `None` for any.
    source: Option<IpAddr>,
}

impl DatagramSocket {
    /// Whether the socket accepts a datagram that has reached its port.
    pub(in crate::sim) fn accepts(&self, from: SocketAddr, to: IpAddr) -> bool {
        // A peer with port zero stands for all the ports of its address.
        let is_from = |peer: SocketAddr| {
            peer.ip() == from.ip() && (peer.port() == 0 || peer.port() == from.port())
        };
        if !self.peer.is_none_or(is_from) {
            return false;
        }
        let has_joined = |source| self.groups.contains(&JoinedGroup { group: to, source });
        !to.is_multicast() || has_joined(None) || has_joined(Some(from.ip()))
    }

    pub(in crate::sim) fn change_group(
        &mut self,
        change: Membership,
        group: IpAddr,
        source: Option<IpAddr>,
    ) -> io::Result<()> {
        if !group.is_multicast() {
            return Err(ErrorKind::InvalidInput.into());
        }
        let joined = JoinedGroup { group, source };
        match change {
            Membership::Join => {
                let is_new = self.groups.insert(joined);
                if is_new { Ok(()) } else { Err(ErrorKind::AddrInUse.into()) }
            }
            Membership::Leave => {
                let was_member = self.groups.remove(&joined);
                if was_member { Ok(()) } else { Err(ErrorKind::AddrNotAvailable.into()) }
            }
        }
    }

    pub(in crate::sim) fn readiness(&mut self, options: &Options, now: Duration) -> Readiness {
        Readiness {
            readable: self.receive_buffer.first().is_some(),
            writable: self.send_buffer.full_until(options.send_buffer, now).is_none(),
            hangup: false,
            // Linux delivers send stamps on the socket's error queue.
            error: self.receive_buffer.has_send_stamps(),
        }
    }
}
