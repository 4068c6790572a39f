//! Writing and finding control messages, which travel beside a datagram. See cmsg(3).

use std::ffi::c_int;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::{iter, mem};

use super::layout::{AddressLayout, ControlKind};
use super::message::Message;
use super::os::{self, Header};

/// Room for `N` bytes of control messages, aligned for their headers.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(crate) struct ControlBuffer<const N: usize> {
    pub(super) bytes: [u8; N],
}

/// An IPv6 source, a traffic class, a segment size and a stamp's number take 112 bytes.
pub(super) type OutgoingControl = ControlBuffer<112>;
/// The messages that the library asks for take 176 bytes. The rest is for those that a user asks
/// for.
pub(super) type IncomingControl = ControlBuffer<512>;

impl<const N: usize> ControlBuffer<N> {
    pub(super) const EMPTY: Self = ControlBuffer { bytes: [0; N] };

    /// Starts the buffer with the message's source address, interface and traffic class, as far as
    /// it has them. Returns the length used.
    #[inline]
    pub(super) fn put_source_and_class(&mut self, message: &Message) -> usize {
        let is_to_ipv4 = message.to.ip().to_canonical().is_ipv4();
        let interface = message.interface;
        // macOS ignores IPv6's message on a datagram for an IPv4 peer. Every system heeds IPv4's there.
        let from = message.from.map(|from| if is_to_ipv4 { from.to_canonical() } else { from });
        let len = match from {
            None if interface.is_none() => 0,
            None if is_to_ipv4 => self.put_source(os::V4_ADDRESS, &[], interface),
            None => self.put_source(os::V6_ADDRESS, &[], interface),
            Some(IpAddr::V4(from)) => self.put_source(os::V4_ADDRESS, &from.octets(), interface),
            Some(IpAddr::V6(from)) => self.put_source(os::V6_ADDRESS, &from.octets(), interface),
        };

        let Some(class) = message.traffic_class else { return len };
        let takes_v4_messages = is_to_ipv4 && (message.to.is_ipv4() || os::MAPPED_IS_IPV4);
        let layout = if takes_v4_messages { os::V4_CLASS } else { os::V6_CLASS };
        if layout.is_byte {
            self.put(len, layout.sent, &[class])
        } else {
            self.put(len, layout.sent, &c_int::from(class).to_ne_bytes())
        }
    }

    /// Writes the first control message. An empty `address` leaves the choice to the system.
    #[inline]
    fn put_source(
        &mut self,
        layout: AddressLayout,
        address: &[u8],
        interface: Option<NonZeroU32>,
    ) -> usize {
        let mut data = [0; 32];
        data[layout.source_offset..][..address.len()].copy_from_slice(address);
        if let Some(offset) = layout.interface_offset
            && let Some(index) = interface
        {
            data[offset..][..4].copy_from_slice(&index.get().to_ne_bytes());
        }
        self.put(0, layout.kind, &data[..layout.size])
    }

    /// Writes one control message at `offset`, and returns where the next would go.
    #[inline]
    pub(super) fn put(&mut self, offset: usize, (level, name): ControlKind, data: &[u8]) -> usize {
        let (head, body) = self.bytes[offset..].split_at_mut(os::data_offset());
        // SAFETY: a header is integers, so zero is valid. `head` ends where the data starts, so
        // the header fits in it.
        unsafe {
            let mut header: Header = mem::zeroed();
            header.cmsg_len = (head.len() + data.len()) as _;
            header.cmsg_level = level;
            header.cmsg_type = name;
            head.as_mut_ptr().cast::<Header>().write_unaligned(header);
        }
        body[..data.len()].copy_from_slice(data);
        offset + os::space_for(data.len())
    }
}

/// The kind and the data of each control message that is whole.
#[inline]
pub(super) fn messages(mut control: &[u8]) -> impl Iterator<Item = (ControlKind, &[u8])> {
    iter::from_fn(move || {
        let head = control.get(..os::data_offset())?;
        // SAFETY: a header is integers, and it ends before its data starts.
        let header = unsafe { head.as_ptr().cast::<Header>().read_unaligned() };
        let data = control.get(head.len()..header.cmsg_len as _)?;
        control = control.get(os::space_for(data.len())..).unwrap_or_default();
        Some(((header.cmsg_level, header.cmsg_type), data))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(control: &[u8], kind: ControlKind) -> Option<&[u8]> {
        messages(control).find(|(found, _)| *found == kind).map(|(_, data)| data)
    }

    #[test]
    fn a_message_is_found_behind_others_and_not_when_cut_short() {
        let mut control = IncomingControl::EMPTY;
        let second = control.put(0, (1, 2), b"odd");
        let end = control.put(second, (3, 4), b"wanted");
        assert_eq!(find(&control.bytes[..end], (3, 4)), Some(&b"wanted"[..]));
        assert_eq!(find(&control.bytes[..second + os::data_offset() + 5], (3, 4)), None);
        assert_eq!(find(&control.bytes, (5, 6)), None);
    }

    #[test]
    fn a_mapped_source_goes_in_the_message_for_ipv4() {
        let control_from = |from: &str| {
            let mut control = OutgoingControl::EMPTY;
            control.put_source_and_class(&Message {
                to: "[::ffff:192.0.2.9]:7".parse().unwrap(),
                from: Some(from.parse().unwrap()),
                interface: None,
                traffic_class: None,
                datagrams: 1,
                stamp_number: None,
            });
            control.bytes
        };
        let mapped = control_from("::ffff:192.0.2.1");
        assert!(find(&mapped, os::V4_ADDRESS.kind).is_some());
        assert_eq!(mapped, control_from("192.0.2.1"));
    }
}
