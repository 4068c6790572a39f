//! What a received datagram's control messages say: its local address, its marks and its time.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;
use std::time::Duration;

use super::layout::{AddressLayout, ControlKind};
use super::{control, os};

/// What is known of a received message, besides its bytes and its sender.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Metadata {
    /// The address that the message reached, if a reply can come from that address.
    pub(crate) local: Option<IpAddr>,
    /// The interface that the message came in on, if `local` is link-local and so needs one.
    pub(crate) interface: Option<NonZeroU32>,
    /// The message was sent to a broadcast address or a group, so every socket on the port has a
    /// copy.
    pub(crate) is_for_many: bool,
    pub(crate) traffic_class: u8,
    /// When the message arrived, by the wall clock, since 1970.
    pub(crate) stamp: Option<Duration>,
    /// The size of each datagram, if the system has merged several into this message.
    pub(crate) segment_size: Option<usize>,
}

impl Metadata {
    /// Reads a message's control messages. `segment_size_kind` is the kind of the one that gives
    /// the size of merged datagrams, if the system has that.
    #[inline]
    pub(super) fn parse(control: &[u8], segment_size_kind: Option<ControlKind>) -> Metadata {
        let mut metadata = Metadata::default();
        for (kind, data) in control::messages(control) {
            if kind == os::V4_CLASS.received || kind == os::V6_CLASS.received {
                metadata.traffic_class = read_integer(data) as u8;
            } else if Some(kind) == segment_size_kind {
                let size = usize::try_from(read_integer(data)).ok();
                metadata.segment_size = size.filter(|&size| size > 0);
            } else if kind == os::V4_ADDRESS.kind {
                metadata.read_addresses::<4>(&os::V4_ADDRESS, data);
            } else if kind == os::V6_ADDRESS.kind && metadata.local.is_none_or(|ip| ip.is_ipv6()) {
                // A dual-stack socket may be given both forms. The IPv4 one says more, so it is
                // kept.
                metadata.read_addresses::<16>(&os::V6_ADDRESS, data);
            } else {
                metadata.stamp = metadata.stamp.or(os::arrival_time(kind, data));
            }
        }
        metadata
    }

    /// Sets `local`, `interface` and `is_for_many` from a message whose addresses have `N` bytes.
    fn read_addresses<const N: usize>(&mut self, layout: &AddressLayout, data: &[u8])
    where
        IpAddr: From<[u8; N]>,
    {
        let local = bytes_at::<N>(data, layout.local_offset).map(IpAddr::from);
        let local = local.filter(|ip| !ip.to_canonical().is_unspecified());
        let destination = bytes_at::<N>(data, layout.destination_offset).map(IpAddr::from);

        // A subnet's broadcast address looks ordinary. It shows only by differing from the local
        // one.
        self.is_for_many = destination.is_some_and(|destination| {
            is_multicast_or_broadcast(destination) || local.is_some_and(|ip| ip != destination)
        });
        self.local = local.filter(|&ip| !is_multicast_or_broadcast(ip));
        self.interface = match layout.interface_offset {
            Some(offset) if self.local.is_some_and(is_link_local) => {
                bytes_at(data, offset).map(u32::from_ne_bytes).and_then(NonZeroU32::new)
            }
            _ => None,
        };
    }
}

#[inline]
fn bytes_at<const N: usize>(data: &[u8], offset: usize) -> Option<[u8; N]> {
    data.get(offset..)?.first_chunk().copied()
}

/// Some systems send a byte where others send an integer.
#[inline]
fn read_integer(data: &[u8]) -> c_int {
    match data.first_chunk() {
        Some(bytes) => c_int::from_ne_bytes(*bytes),
        None => data.first().copied().unwrap_or(0).into(),
    }
}

#[inline]
fn is_multicast_or_broadcast(ip: IpAddr) -> bool {
    let ip = ip.to_canonical();
    ip.is_multicast() || ip == Ipv4Addr::BROADCAST
}

#[inline]
fn is_link_local(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}
