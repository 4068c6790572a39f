//! How a system lays out its control messages. `unix` and `windows` have the values.

use std::ffi::c_int;

use crate::sys::socket::OptionName;

/// The level and the type of a control message.
pub(super) type ControlKind = (c_int, c_int);

/// The control message that has a datagram's local address, for one version of IP. It is usually
/// `IP_PKTINFO` or `IPV6_PKTINFO`. Offsets count from the start of its data.
pub(super) struct AddressLayout {
    /// The socket option that asks for the message.
    pub(super) option: OptionName,
    pub(super) kind: ControlKind,
    /// The size of the message's data.
    pub(super) size: usize,
    /// Where a received message has the local address to reply from.
    pub(super) local_offset: usize,
    /// Where a received message has the destination address of the IP header.
    pub(super) destination_offset: usize,
    /// Where a sent message has the source address.
    pub(super) source_offset: usize,
    /// Where the message has the interface's index, if it does.
    pub(super) interface_offset: Option<usize>,
}

/// The control messages that have a datagram's traffic class, for one version of IP. That is the
/// byte of the IP header with the ECN bits.
pub(super) struct ClassLayout {
    /// The socket option that asks for the `received` message.
    pub(super) option: OptionName,
    pub(super) received: ControlKind,
    pub(super) sent: ControlKind,
    /// Whether the class is sent as one byte, and not as an integer.
    pub(super) is_byte: bool,
}
