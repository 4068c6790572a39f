//! The datagram options and control messages of Linux, macOS and the BSDs.

use std::io;
use std::mem::offset_of;
use std::net::Ipv6Addr;
use std::time::Duration;

use libc::c_int;
pub(super) use libc::cmsghdr as Header;
use socket2::Socket;

use super::layout::{AddressLayout, ClassLayout, ControlKind};
use super::settings::{Buffer, IpVersion, Membership};
use crate::sys::socket::set_option;

#[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
pub(super) const V4_ADDRESS: AddressLayout = AddressLayout {
    option: (libc::IPPROTO_IP, libc::IP_PKTINFO),
    kind: (libc::IPPROTO_IP, libc::IP_PKTINFO),
    size: size_of::<libc::in_pktinfo>(),
    // Linux names a local address even when a broadcast address was reached.
    local_offset: if cfg!(target_vendor = "apple") {
        offset_of!(libc::in_pktinfo, ipi_addr)
    } else {
        offset_of!(libc::in_pktinfo, ipi_spec_dst)
    },
    source_offset: offset_of!(libc::in_pktinfo, ipi_spec_dst),
    interface_offset: Some(offset_of!(libc::in_pktinfo, ipi_ifindex)),
    destination_offset: offset_of!(libc::in_pktinfo, ipi_addr),
};

/// The BSDs give only the address. For sending, the same number is called `IP_SENDSRCADDR`.
#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
pub(super) const V4_ADDRESS: AddressLayout = AddressLayout {
    option: (libc::IPPROTO_IP, libc::IP_RECVDSTADDR),
    kind: (libc::IPPROTO_IP, libc::IP_RECVDSTADDR),
    size: size_of::<libc::in_addr>(),
    local_offset: 0,
    source_offset: 0,
    interface_offset: None,
    destination_offset: 0,
};

pub(super) const V6_ADDRESS: AddressLayout = AddressLayout {
    option: (libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO),
    kind: (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO),
    size: size_of::<libc::in6_pktinfo>(),
    local_offset: offset_of!(libc::in6_pktinfo, ipi6_addr),
    source_offset: offset_of!(libc::in6_pktinfo, ipi6_addr),
    interface_offset: Some(offset_of!(libc::in6_pktinfo, ipi6_ifindex)),
    destination_offset: offset_of!(libc::in6_pktinfo, ipi6_addr),
};

const IS_LINUX: bool = cfg!(any(target_os = "linux", target_os = "android"));

/// Whether an IPv6 socket's IPv4 traffic takes IPv4's options and messages. On the BSDs it takes IPv6's.
pub(super) const MAPPED_IS_IPV4: bool = IS_LINUX;

/// The least that a waiting message takes of the receive buffer, beyond its bytes. Linux counts its
/// `sk_buff` and `skb_shared_info`, and the BSDs its sender's address.
pub(crate) const MESSAGE_OVERHEAD: usize = if IS_LINUX { 256 } else { 16 };

pub(super) const V4_CLASS: ClassLayout = ClassLayout {
    option: (libc::IPPROTO_IP, libc::IP_RECVTOS),
    received: (libc::IPPROTO_IP, if IS_LINUX { libc::IP_TOS } else { libc::IP_RECVTOS }),
    sent: (libc::IPPROTO_IP, libc::IP_TOS),
    is_byte: cfg!(target_os = "freebsd"),
};

pub(super) const V6_CLASS: ClassLayout = ClassLayout {
    option: (libc::IPPROTO_IPV6, libc::IPV6_RECVTCLASS),
    received: (libc::IPPROTO_IPV6, libc::IPV6_TCLASS),
    sent: (libc::IPPROTO_IPV6, libc::IPV6_TCLASS),
    is_byte: false,
};

/// The option that asks for each datagram's time of arrival.
#[cfg(target_os = "linux")]
const STAMP_OPTION: c_int = libc::SO_TIMESTAMPNS;
#[cfg(not(target_os = "linux"))]
const STAMP_OPTION: c_int = libc::SO_TIMESTAMP;

/// The control message that has that time. Only on Linux does it have the option's number.
#[cfg(target_os = "linux")]
const STAMP_MESSAGE: c_int = libc::SO_TIMESTAMPNS;
#[cfg(not(target_os = "linux"))]
const STAMP_MESSAGE: c_int = libc::SCM_TIMESTAMP;

/// Has each datagram say when it arrived.
pub(crate) fn start_stamping(socket: &Socket) -> io::Result<()> {
    set_option(socket, (libc::SOL_SOCKET, STAMP_OPTION), 1)
}

/// The time since 1970 in this control message, if it is a datagram's time of arrival.
pub(super) fn arrival_time(kind: ControlKind, data: &[u8]) -> Option<Duration> {
    #[cfg(target_os = "linux")]
    type Stamp = libc::timespec;
    #[cfg(not(target_os = "linux"))]
    type Stamp = libc::timeval;

    if kind != (libc::SOL_SOCKET, STAMP_MESSAGE) || data.len() != size_of::<Stamp>() {
        return None;
    }
    // SAFETY: a stamp is integers, and `data` has its size.
    let stamp = unsafe { data.as_ptr().cast::<Stamp>().read_unaligned() };
    #[cfg(target_os = "linux")]
    let fraction = Duration::from_nanos(stamp.tv_nsec.try_into().ok()?);
    #[cfg(not(target_os = "linux"))]
    let fraction = Duration::from_micros(stamp.tv_usec.try_into().ok()?);
    Duration::from_secs(stamp.tv_sec.try_into().ok()?).checked_add(fraction)
}

/// The traffic class that the socket sends with.
pub(super) fn traffic_class(socket: &Socket, version: IpVersion) -> io::Result<u8> {
    let class = match version {
        IpVersion::V4 => socket.tos_v4()?,
        IpVersion::V6 => socket.tclass_v6()?,
    };
    Ok(class as u8)
}

pub(super) fn set_traffic_class(socket: &Socket, version: IpVersion, class: u8) -> io::Result<()> {
    let option = match version {
        IpVersion::V4 => (libc::IPPROTO_IP, libc::IP_TOS),
        IpVersion::V6 => (libc::IPPROTO_IPV6, libc::IPV6_TCLASS),
    };
    set_option(socket, option, c_int::from(class))
}

#[cfg(any(target_os = "linux", target_os = "android"))]
pub(super) fn forbid_fragmenting(socket: &Socket, version: IpVersion) -> io::Result<()> {
    match version {
        IpVersion::V4 => {
            set_option(socket, (libc::IPPROTO_IP, libc::IP_MTU_DISCOVER), libc::IP_PMTUDISC_DO)
        }
        IpVersion::V6 => set_option(
            socket,
            (libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER),
            libc::IPV6_PMTUDISC_DO,
        ),
    }
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(super) fn forbid_fragmenting(socket: &Socket, version: IpVersion) -> io::Result<()> {
    match version {
        IpVersion::V4 => set_option(socket, (libc::IPPROTO_IP, libc::IP_DONTFRAG), 1),
        IpVersion::V6 => set_option(socket, (libc::IPPROTO_IPV6, libc::IPV6_DONTFRAG), 1),
    }
}

/// Sets a buffer's size past the system's limit, which takes privilege, and Linux.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(crate) fn force_buffer_size(socket: &Socket, buffer: Buffer, size: usize) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        let name = match buffer {
            Buffer::Send => libc::SO_SNDBUFFORCE,
            Buffer::Receive => libc::SO_RCVBUFFORCE,
        };
        set_option(socket, (libc::SOL_SOCKET, name), c_int::try_from(size).unwrap_or(c_int::MAX))
    }
    #[cfg(not(target_os = "linux"))]
    Err(io::ErrorKind::Unsupported.into())
}

/// Without this, Linux gives a socket every group that any socket on the host has joined.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(super) fn keep_to_own_groups(socket: &Socket, version: IpVersion) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    match version {
        IpVersion::V4 => socket.set_multicast_all_v4(false)?,
        IpVersion::V6 => socket.set_multicast_all_v6(false)?,
    }
    Ok(())
}

/// Joins or leaves an IPv6 group for one source.
#[cfg(target_os = "linux")]
pub(crate) fn change_source_v6(
    socket: &Socket,
    change: Membership,
    [group, source]: [Ipv6Addr; 2],
    interface: u32,
) -> io::Result<()> {
    let storage = |ip| {
        let mut address = socket2::SockAddr::from(std::net::SocketAddr::from((ip, 0))).as_storage();
        // SAFETY: a `SockAddrStorage` wraps a `sockaddr_storage`.
        unsafe { *address.view_as::<libc::sockaddr_storage>() }
    };
    let request = libc::group_source_req {
        gsr_interface: interface,
        gsr_group: storage(group),
        gsr_source: storage(source),
    };
    let name = match change {
        Membership::Join => libc::MCAST_JOIN_SOURCE_GROUP,
        Membership::Leave => libc::MCAST_LEAVE_SOURCE_GROUP,
    };
    set_option(socket, (libc::IPPROTO_IPV6, name), request)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn change_source_v6(
    _: &Socket,
    _: Membership,
    _: [Ipv6Addr; 2],
    _: u32,
) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "source-specific IPv6 groups need Linux"))
}

/// Where a control message's data starts.
#[inline]
pub(super) fn data_offset() -> usize {
    // SAFETY: this is plain arithmetic.
    unsafe { libc::CMSG_LEN(0) as usize }
}

/// The room that a control message with this much data takes.
#[inline]
pub(super) fn space_for(len: usize) -> usize {
    // SAFETY: this is plain arithmetic.
    unsafe { libc::CMSG_SPACE(len as _) as usize }
}

/// Lets several programs bind one port, to receive a multicast group.
pub(crate) fn allow_sharing(socket: &Socket) -> io::Result<()> {
    if cfg!(not(any(target_os = "linux", target_os = "android"))) {
        socket.set_reuse_port(true)?;
    }
    socket.set_reuse_address(true)
}

/// There is nothing to do here: only a connected socket is told that its peer's port is closed.
pub(crate) fn ignore_dead_peers(_: &Socket) -> io::Result<()> {
    Ok(())
}

/// Takes a datagram, and as much of it as fits.
#[cfg(feature = "task")]
pub(crate) fn receive_from(
    socket: &std::net::UdpSocket,
    buffer: &mut [u8],
) -> io::Result<(usize, std::net::SocketAddr)> {
    socket.recv_from(buffer)
}
