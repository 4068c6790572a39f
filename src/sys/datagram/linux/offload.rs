//! Messages of several datagrams: the system cuts them up on sending (GSO), and merges them on
//! receiving (GRO).

use std::io;

use socket2::Socket;

use crate::sys::datagram::Segmenting;
use crate::sys::datagram::layout::ControlKind;
use crate::sys::socket::set_option;

/// Each is both a socket option, and the control message that has the size of a message's
/// datagrams.
pub(super) const GSO: ControlKind = (libc::SOL_UDP, libc::UDP_SEGMENT);
pub(super) const GRO: ControlKind = (libc::SOL_UDP, libc::UDP_GRO);

pub(in crate::sys) fn start_merging(socket: &Socket) -> Segmenting {
    // Without GRO, datagrams just come one by one.
    _ = set_option(socket, GRO, 1);
    // A size of zero changes nothing, but shows whether the system knows the option.
    match set_option(socket, GSO, 0) {
        Ok(()) => Segmenting::Available,
        Err(_) => Segmenting::Unavailable,
    }
}

pub(crate) fn refuses_segments(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE))
}
