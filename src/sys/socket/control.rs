//! Control messages, which travel beside a datagram. Above all they carry its local address.

use std::ffi::c_int;
use std::net::IpAddr;
use std::{iter, mem};

use super::os::{self, Header, V4, V6};

/// The level and name of a control message, or of a socket option.
pub(in crate::sys) type Kind = (c_int, c_int);

/// How a system carries the local address of one family.
pub(super) struct Carrier {
    /// The socket option that asks for it.
    pub(super) option: Kind,
    pub(super) message: Kind,
    pub(super) size: usize,
    /// Where the address is in the message's data.
    pub(super) received_at: usize,
    pub(super) sent_at: usize,
}

/// A buffer that is aligned for a header.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(in crate::sys) struct Control<const N: usize>(pub(in crate::sys) [u8; N]);

pub(in crate::sys) type Outgoing = Control<64>;
/// Has room too for those that a user may have asked for, on an adopted socket.
pub(in crate::sys) type Incoming = Control<256>;

impl<const N: usize> Control<N> {
    pub(in crate::sys) const EMPTY: Self = Control([0; N]);

    /// Starts with the address to send from, if there is one. Returns the length used.
    #[inline]
    pub(in crate::sys) fn put_source(&mut self, from: Option<IpAddr>) -> usize {
        let mut put = |carrier: Carrier, octets: &[u8]| {
            let mut data = [0; 32];
            data[carrier.sent_at..][..octets.len()].copy_from_slice(octets);
            self.put(0, carrier.message, &data[..carrier.size])
        };
        match from {
            None => 0,
            Some(IpAddr::V4(from)) => put(V4, &from.octets()),
            Some(IpAddr::V6(from)) => put(V6, &from.octets()),
        }
    }

    /// Writes one message at `offset`, and returns where the next would go.
    #[inline]
    pub(in crate::sys) fn put(&mut self, offset: usize, (level, name): Kind, data: &[u8]) -> usize {
        let (head, body) = self.0[offset..].split_at_mut(os::data_offset());
        // SAFETY: a header is integers, so zero is valid. Its data starts after it, so it fits.
        unsafe {
            let mut header: Header = mem::zeroed();
            header.cmsg_len = (head.len() + data.len()) as _;
            (header.cmsg_level, header.cmsg_type) = (level, name);
            head.as_mut_ptr().cast::<Header>().write_unaligned(header);
        }
        body[..data.len()].copy_from_slice(data);
        offset + os::space_for(data.len())
    }
}

/// The address that a datagram reached, if a reply can come from it.
pub(in crate::sys) fn reached(control: &[u8]) -> Option<IpAddr> {
    let data = |carrier: Carrier| find(control, carrier.message)?.get(carrier.received_at..);
    let v4 = || data(V4)?.first_chunk::<4>().copied().map(IpAddr::from);
    let v6 = || data(V6)?.first_chunk::<16>().copied().map(IpAddr::from);
    v4().or_else(v6).filter(|ip| {
        let ip = ip.to_canonical();
        !ip.is_multicast() && !ip.is_unspecified() && ip != std::net::Ipv4Addr::BROADCAST
    })
}

/// The data of the first message of this kind.
pub(in crate::sys) fn find(mut control: &[u8], kind: Kind) -> Option<&[u8]> {
    let mut messages = iter::from_fn(|| {
        let head = control.get(..os::data_offset())?;
        // SAFETY: a header is integers, and it ends before its data starts.
        let header = unsafe { head.as_ptr().cast::<Header>().read_unaligned() };
        let data = control.get(head.len()..header.cmsg_len as _)?;
        control = control.get(os::space_for(data.len())..).unwrap_or_default();
        Some(((header.cmsg_level, header.cmsg_type), data))
    });
    messages.find(|message| message.0 == kind).map(|message| message.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_found_behind_others_and_not_when_cut_short() {
        let mut control = Incoming::EMPTY;
        let second = control.put(0, (1, 2), b"odd");
        let end = control.put(second, (3, 4), b"wanted");
        assert_eq!(find(&control.0[..end], (3, 4)), Some(&b"wanted"[..]));
        assert_eq!(find(&control.0[..second + os::data_offset() + 5], (3, 4)), None);
        assert_eq!(find(&control.0, (5, 6)), None);
    }
}
