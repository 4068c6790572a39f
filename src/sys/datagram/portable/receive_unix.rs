//! One datagram and its control messages, through `recvmsg`.

use std::os::fd::AsRawFd;
use std::{io, mem};

use socket2::{SockAddr, Socket};

use crate::sys::check;
use crate::sys::datagram::{Arrival, Metadata};

pub(super) fn receive_one(
    socket: &Socket,
    buffer: &mut [u8],
    control: &mut [u8],
) -> io::Result<Arrival> {
    let mut vector = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: a header is integers and pointers, so zero is valid.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    header.msg_iov = &raw mut vector;
    header.msg_iovlen = 1;
    header.msg_control = control.as_mut_ptr().cast();
    header.msg_controllen = control.len() as _;
    // SAFETY: the header points at buffers of the sizes it gives, which outlive the call, and the
    // system fills in the sender's address and its length.
    let (len, from) = unsafe {
        SockAddr::try_init(|address, address_len| {
            header.msg_name = address.cast();
            header.msg_namelen = *address_len;
            let len = check(libc::recvmsg(socket.as_raw_fd(), &mut header, 0))?;
            *address_len = header.msg_namelen;
            Ok(len as usize)
        })
    }?;
    Ok(Arrival {
        len,
        from: from.as_socket(),
        metadata: Metadata::parse(&control[..header.msg_controllen as _], None),
        truncated: header.msg_flags & libc::MSG_TRUNC != 0,
        control_truncated: header.msg_flags & libc::MSG_CTRUNC != 0,
    })
}
