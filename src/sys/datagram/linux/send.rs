//! Sending a batch of messages with `sendmmsg`.

use std::io::{self, IoSlice};
use std::mem::{self, MaybeUninit};
use std::os::fd::AsRawFd;
use std::ptr;

use libc::{c_int, mmsghdr};
use socket2::{SockAddr, Socket};

use super::offload::GSO;
use crate::sys::check;
use crate::sys::datagram::control::OutgoingControl;
use crate::sys::datagram::layout::ControlKind;
use crate::sys::datagram::{MAX_MESSAGES, Message};

/// The control message that gives a message the number for its send stamp. It came with Linux 6.13.
pub(super) const STAMP_NUMBER: ControlKind = (libc::SOL_SOCKET, SCM_TS_OPT_ID);
const SCM_TS_OPT_ID: c_int =
    if cfg!(any(target_arch = "sparc", target_arch = "sparc64")) { 90 } else { 81 };

#[inline]
pub(crate) fn send(
    socket: &Socket,
    messages: &[Message],
    payloads: &[IoSlice<'_>],
) -> io::Result<usize> {
    send_with_flags(socket, messages, payloads, 0)
}

/// This is never inlined, so that a warm-up runs the same machine code that the real send will.
#[inline(never)]
pub(super) fn send_with_flags(
    socket: &Socket,
    messages: &[Message],
    mut payloads: &[IoSlice<'_>],
    flags: c_int,
) -> io::Result<usize> {
    // The simpler call gets a lone datagram to the device about a tenth sooner.
    if let [message] = messages
        && let Message {
            datagrams: 1,
            from: None,
            interface: None,
            traffic_class: None,
            stamp_number: None,
            to,
        } = *message
    {
        socket.send_to_with_flags(&payloads[0], &to.into(), flags)?;
        return Ok(1);
    }

    // These are uninitialised, because most calls fill only a few of them.
    let mut extras = [const { MaybeUninit::<(SockAddr, OutgoingControl)>::uninit() }; MAX_MESSAGES];
    let mut headers = [const { MaybeUninit::<mmsghdr>::uninit() }; MAX_MESSAGES];
    for ((message, extra), header) in messages.iter().zip(&mut extras).zip(&mut headers) {
        let (datagrams, rest) = payloads.split_at(message.datagrams);
        payloads = rest;
        let (to, control) = extra.write((SockAddr::from(message.to), OutgoingControl::EMPTY));

        let mut control_len = control.put_source_and_class(message);
        if datagrams.len() > 1 {
            let segment_size = datagrams[0].len() as u16;
            control_len = control.put(control_len, GSO, &segment_size.to_ne_bytes());
        }
        if let Some(number) = message.stamp_number {
            control_len = control.put(control_len, STAMP_NUMBER, &number.to_ne_bytes());
        }

        // SAFETY: a header is integers and pointers, so zero is valid.
        let header = &mut header.write(unsafe { mem::zeroed() }).msg_hdr;
        header.msg_namelen = to.len();
        header.msg_name = to.as_ptr().cast_mut().cast();
        header.msg_iovlen = datagrams.len() as _;
        // An `IoSlice` is an `iovec`, by its documentation.
        header.msg_iov = datagrams.as_ptr().cast_mut().cast();
        header.msg_controllen = control_len as _;
        header.msg_control = ptr::from_mut(control).cast();
    }
    let count = messages.len().min(MAX_MESSAGES);
    // SAFETY: the first `count` headers were written above, and what they point at outlives the
    // call. The kernel writes only to the headers.
    let sent = unsafe {
        libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr().cast(), count as _, flags as _)
    };
    Ok(check(sent)? as usize)
}
