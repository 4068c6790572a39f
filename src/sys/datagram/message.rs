//! A message to send, the limits on a batch of them, and what the system reports of them
//! afterwards.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::time::Duration;

/// The most messages in one call of `send`, during which no timer can run.
pub(crate) const MAX_MESSAGES: usize = 64;
/// The most datagrams in one call of `send`.
pub(crate) const MAX_DATAGRAMS: usize = 256;
/// The most datagrams in one message.
pub(crate) const MAX_SEGMENTS: usize = 64;
/// The most bytes in a message of several datagrams.
pub(crate) const MAX_SEGMENTED_BYTES: usize = 65_507;
/// The most entries that one call takes from the error queue. It is more than one send can add.
pub(crate) const MAX_REPORTS: usize = MAX_MESSAGES + 1;

/// One or more datagrams for one peer. All but the last have the same size, and the last is no
/// larger.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    pub(crate) to: SocketAddr,
    /// The source address, if the system is not to choose it.
    pub(crate) from: Option<IpAddr>,
    /// The index of the interface to send on, if the system is not to choose it.
    pub(crate) interface: Option<NonZeroU32>,
    /// A traffic class in place of the socket's own.
    pub(crate) traffic_class: Option<u8>,
    /// How many of the batch's payloads are this message's.
    pub(crate) datagrams: usize,
    /// The number that the message's send stamp is to have, with [`Numbering::Chosen`].
    pub(crate) stamp_number: Option<u32>,
}

/// How a send stamp gets the number that says which message it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(any(not(target_os = "linux"), punctual_portable), allow(dead_code))]
pub(crate) enum Numbering {
    /// The sender gives each message its number.
    Chosen,
    /// The system counts messages from zero. Whether it counts one that fails depends on the cause.
    Counted,
}

/// An entry of a socket's error queue.
#[derive(Debug)]
#[cfg_attr(any(not(target_os = "linux"), punctual_portable), allow(dead_code))]
pub(crate) enum Report {
    /// The message with this number left at this time since 1970.
    Stamp { number: u32, date: Duration },
    /// An error such as an ICMP reply. These are queued only if the user has set an option for
    /// that.
    Error(io::Error),
}
