//! The datagram options and control messages of Windows.

use std::io::{self, ErrorKind};
use std::mem::offset_of;
use std::net::Ipv6Addr;
use std::time::Duration;

use socket2::Socket;
pub(super) use windows_sys::Win32::Networking::WinSock::CMSGHDR as Header;
use windows_sys::Win32::Networking::WinSock::{self as winsock, IN_PKTINFO, IN6_PKTINFO};

use super::layout::{AddressLayout, ClassLayout, ControlKind};
use super::settings::{Buffer, IpVersion, Membership};
use crate::sys::socket::{ioctl, set_option};

pub(super) const V4_ADDRESS: AddressLayout = AddressLayout {
    option: (winsock::IPPROTO_IP, winsock::IP_PKTINFO),
    kind: (winsock::IPPROTO_IP, winsock::IP_PKTINFO),
    size: size_of::<IN_PKTINFO>(),
    local_offset: offset_of!(IN_PKTINFO, ipi_addr),
    source_offset: offset_of!(IN_PKTINFO, ipi_addr),
    interface_offset: Some(offset_of!(IN_PKTINFO, ipi_ifindex)),
    destination_offset: offset_of!(IN_PKTINFO, ipi_addr),
};

pub(super) const V6_ADDRESS: AddressLayout = AddressLayout {
    option: (winsock::IPPROTO_IPV6, winsock::IPV6_PKTINFO),
    kind: (winsock::IPPROTO_IPV6, winsock::IPV6_PKTINFO),
    size: size_of::<IN6_PKTINFO>(),
    local_offset: offset_of!(IN6_PKTINFO, ipi6_addr),
    source_offset: offset_of!(IN6_PKTINFO, ipi6_addr),
    interface_offset: Some(offset_of!(IN6_PKTINFO, ipi6_ifindex)),
    destination_offset: offset_of!(IN6_PKTINFO, ipi6_addr),
};

/// An IPv6 socket's IPv4 traffic takes IPv4's options and messages.
pub(super) const MAPPED_IS_IPV4: bool = true;

/// The least that a waiting message takes of the receive buffer, beyond its bytes.
pub(crate) const MESSAGE_OVERHEAD: usize = 16;

/// On Windows, these messages have only the ECN bits of the traffic class.
pub(super) const V4_CLASS: ClassLayout = ClassLayout {
    option: (winsock::IPPROTO_IP, winsock::IP_RECVECN),
    received: (winsock::IPPROTO_IP, winsock::IP_ECN),
    sent: (winsock::IPPROTO_IP, winsock::IP_ECN),
    is_byte: false,
};

pub(super) const V6_CLASS: ClassLayout = ClassLayout {
    option: (winsock::IPPROTO_IPV6, winsock::IPV6_RECVECN),
    received: (winsock::IPPROTO_IPV6, winsock::IPV6_ECN),
    sent: (winsock::IPPROTO_IPV6, winsock::IPV6_ECN),
    is_byte: false,
};

pub(super) fn forbid_fragmenting(socket: &Socket, version: IpVersion) -> io::Result<()> {
    match version {
        IpVersion::V4 => set_option(socket, (winsock::IPPROTO_IP, winsock::IP_DONTFRAGMENT), 1),
        IpVersion::V6 => set_option(socket, (winsock::IPPROTO_IPV6, winsock::IPV6_DONTFRAG), 1),
    }
}

/// `what` ends with its verb, as in "DSCP is".
fn unsupported(what: &str) -> io::Result<()> {
    Err(io::Error::new(ErrorKind::Unsupported, format!("{what} not supported on Windows")))
}

pub(crate) fn start_stamping(_: &Socket) -> io::Result<()> {
    unsupported("times of arrival are")
}

pub(super) fn arrival_time(_: ControlKind, _: &[u8]) -> Option<Duration> {
    None
}

pub(super) fn traffic_class(_: &Socket, _: IpVersion) -> io::Result<u8> {
    Ok(0)
}

/// Windows accepts the option, and ignores it. Its QoS policies set the mark instead.
pub(super) fn set_traffic_class(_: &Socket, _: IpVersion, _: u8) -> io::Result<()> {
    unsupported("DSCP is")
}

pub(crate) fn force_buffer_size(_: &Socket, _: Buffer, _: usize) -> io::Result<()> {
    unsupported("forcing a buffer's size is")
}

pub(super) fn keep_to_own_groups(_: &Socket, _: IpVersion) -> io::Result<()> {
    Ok(())
}

pub(crate) fn change_source_v6(
    _: &Socket,
    _: Membership,
    _: [Ipv6Addr; 2],
    _: u32,
) -> io::Result<()> {
    unsupported("source-specific IPv6 groups are")
}

/// Where a control message's data starts.
pub(super) fn data_offset() -> usize {
    size_of::<Header>()
}

/// The room that a control message with this much data takes.
pub(super) fn space_for(len: usize) -> usize {
    data_offset() + len.next_multiple_of(align_of::<Header>())
}

/// Lets several programs bind one port, to receive a multicast group.
pub(crate) fn allow_sharing(socket: &Socket) -> io::Result<()> {
    socket.set_reuse_address(true)
}

/// Keeps an ICMP reply about one peer from failing the next receive from any other.
pub(crate) fn ignore_dead_peers(socket: &Socket) -> io::Result<()> {
    // SAFETY: each request reads a `BOOL` and writes nothing.
    let turn_off = |request| unsafe { ioctl(socket, request, &0i32, &mut 0i32) };
    let port_unreachable = turn_off(winsock::SIO_UDP_CONNRESET);
    let time_exceeded = turn_off(winsock::SIO_UDP_NETRESET);
    port_unreachable.and(time_exceeded)
}

/// Takes a datagram, and as much of it as fits. The standard call would fail if not all did.
#[cfg(feature = "task")]
pub(crate) fn receive_from(
    socket: &std::net::UdpSocket,
    buffer: &mut [u8],
) -> io::Result<(usize, std::net::SocketAddr)> {
    use std::mem::MaybeUninit;

    let room = buffer.len();
    // SAFETY: the call writes only initialised bytes.
    let buffer = unsafe { &mut *(std::ptr::from_mut(buffer) as *mut [MaybeUninit<u8>]) };
    let buffers = &mut [socket2::MaybeUninitSlice::new(buffer)];
    let (len, flags, from) = socket2::SockRef::from(socket).recv_from_vectored(buffers)?;
    let len = if flags.is_truncated() { room } else { len };
    Ok((len, from.as_socket().ok_or(ErrorKind::InvalidData)?))
}
