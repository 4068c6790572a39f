//! Control messages: the source address and segment size that travel beside a datagram.

use std::mem;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use libc::{c_int, cmsghdr, in_pktinfo, in6_pktinfo, msghdr};

/// A buffer that is aligned for a `cmsghdr`.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(super) struct Control<const N: usize>([u8; N]);

pub(super) type Outgoing = Control<64>;
/// Has room too for those that a user may have asked for, on an adopted socket.
pub(super) type Incoming = Control<256>;

impl<const N: usize> Control<N> {
    pub(super) const EMPTY: Self = Control([0; N]);

    /// Fills this in for sending, and returns the length used.
    pub(super) fn encode(&mut self, from: Option<IpAddr>, segment: Option<u16>) -> usize {
        let len = match from {
            None => 0,
            Some(IpAddr::V4(from)) => {
                let source = libc::in_addr { s_addr: from.to_bits().to_be() };
                let info = in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: source, ipi_addr: source };
                self.put(0, libc::IPPROTO_IP, libc::IP_PKTINFO, info)
            }
            Some(IpAddr::V6(from)) => {
                let source = libc::in6_addr { s6_addr: from.octets() };
                let info = in6_pktinfo { ipi6_addr: source, ipi6_ifindex: 0 };
                self.put(0, libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, info)
            }
        };
        segment.map_or(len, |size| self.put(len, libc::SOL_UDP, libc::UDP_SEGMENT, size))
    }

    /// Writes one message at `offset`, and returns where the next would go.
    fn put<T>(&mut self, offset: usize, level: c_int, kind: c_int, value: T) -> usize {
        // SAFETY: both are plain arithmetic.
        let (len, space) =
            unsafe { (libc::CMSG_LEN(size_of::<T>() as _), libc::CMSG_SPACE(size_of::<T>() as _)) };
        let end = offset + space as usize;
        let place = self.0[offset..end].as_mut_ptr().cast::<cmsghdr>();
        // SAFETY: a header is integers, so zero is valid. The slice above has room for it and the
        // value, and `offset` is a sum of spaces, which keeps the header aligned.
        unsafe {
            let mut header: cmsghdr = mem::zeroed();
            (header.cmsg_len, header.cmsg_level, header.cmsg_type) = (len as _, level, kind);
            place.write(header);
            libc::CMSG_DATA(place).cast::<T>().write_unaligned(value);
        }
        end
    }
}

/// Returns the address to reply from, and the size of the segments that were merged.
///
/// # Safety
///
/// The kernel has just filled in `header`, and its control buffer is still there.
pub(super) unsafe fn decode(header: &msghdr) -> (Option<IpAddr>, Option<usize>) {
    let (mut v4, mut v6, mut segment) = (None, None, None);
    // SAFETY: the caller's promise. The two macros stay within the length that the kernel set, and
    // each level and type says what its data is.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(header);
        while let Some(message) = next.as_ref() {
            match (message.cmsg_level, message.cmsg_type) {
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => v4 = data::<in_pktinfo>(next),
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => v6 = data::<in6_pktinfo>(next),
                (libc::SOL_UDP, libc::UDP_GRO) => segment = data::<c_int>(next),
                _ => {}
            }
            next = libc::CMSG_NXTHDR(header, next);
        }
    }
    // For IPv4 the kernel names a local address even when a broadcast address was reached.
    let v4 = v4.map(|info| Ipv4Addr::from_bits(u32::from_be(info.ipi_spec_dst.s_addr)).into());
    let v6 = v6.map(|info| Ipv6Addr::from(info.ipi6_addr.s6_addr).into());
    let local = v4.or(v6).filter(|ip: &IpAddr| !ip.is_multicast() && !ip.is_unspecified());
    (local, segment.and_then(|size| usize::try_from(size).ok()).filter(|&size| size > 0))
}

/// Returns `None` if the kernel had to cut the message short.
///
/// # Safety
///
/// The kernel wrote `message`, and its data is a `T`.
unsafe fn data<T>(message: *const cmsghdr) -> Option<T> {
    // SAFETY: the caller's promise, and the length is checked first.
    unsafe {
        let is_whole = (*message).cmsg_len >= libc::CMSG_LEN(size_of::<T>() as _) as _;
        is_whole.then(|| libc::CMSG_DATA(message).cast::<T>().read_unaligned())
    }
}
