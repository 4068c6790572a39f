//! Receiving a batch of messages with `recvmmsg`.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use socket2::Socket;

use super::offload::GRO;
use crate::sys::check;
use crate::sys::datagram::arrival::MAX_ARRIVALS;
use crate::sys::datagram::control::IncomingControl;
use crate::sys::datagram::{Arrival, MESSAGE_BUFFER_SIZE, Metadata};

#[inline]
pub(in crate::sys) fn receive(
    socket: &Socket,
    buffers: &mut [u8],
    controls: &mut [IncomingControl; MAX_ARRIVALS],
    arrivals: &mut Vec<Arrival>,
) -> io::Result<()> {
    let most = MAX_ARRIVALS.min(buffers.len() / MESSAGE_BUFFER_SIZE);
    // These have room for either IP version. Storage for any family would take much longer to clear.
    // SAFETY: an address is integers, so zero is valid.
    let mut senders: [libc::sockaddr_in6; MAX_ARRIVALS] = unsafe { mem::zeroed() };
    // SAFETY: a header is integers and pointers, so zero is valid.
    let mut headers: [libc::mmsghdr; MAX_ARRIVALS] = unsafe { mem::zeroed() };
    // SAFETY: an `iovec` is a pointer and an integer, so zero is valid.
    let mut vectors: [libc::iovec; MAX_ARRIVALS] = unsafe { mem::zeroed() };

    // Iterators, because indexing would borrow each array afresh while pointers into it are held.
    let data = buffers.chunks_exact_mut(MESSAGE_BUFFER_SIZE).zip(&mut vectors);
    let extras = senders.iter_mut().zip(&mut *controls);
    for (header, ((buffer, vector), (sender, control))) in headers.iter_mut().zip(data.zip(extras))
    {
        *vector =
            libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: MESSAGE_BUFFER_SIZE };
        let header = &mut header.msg_hdr;
        header.msg_namelen = size_of_val(sender) as _;
        header.msg_name = ptr::from_mut(sender).cast();
        header.msg_iovlen = 1;
        header.msg_iov = vector;
        header.msg_controllen = size_of::<IncomingControl>() as _;
        header.msg_control = ptr::from_mut(control).cast();
    }
    // SAFETY: the first `most` headers point at buffers of the sizes they give, which outlive the call.
    let count = check(unsafe {
        libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), most as _, 0, ptr::null_mut())
    })?;

    let extras = senders.iter().zip(&*controls);
    for (header, (sender, control)) in headers[..count as usize].iter().zip(extras) {
        let control = &control.bytes[..header.msg_hdr.msg_controllen as _];
        arrivals.push(Arrival {
            len: header.msg_len as usize,
            from: ip_address(sender),
            metadata: Metadata::parse(control, Some(GRO)),
            control_truncated: header.msg_hdr.msg_flags & libc::MSG_CTRUNC != 0,
            truncated: header.msg_hdr.msg_flags & libc::MSG_TRUNC != 0,
        });
    }
    Ok(())
}

/// Reads an address that the kernel has written. `None` if it is of neither IP version.
#[inline]
fn ip_address(address: &libc::sockaddr_in6) -> Option<SocketAddr> {
    match libc::c_int::from(address.sin6_family) {
        libc::AF_INET => {
            // SAFETY: a `sockaddr_in` is integers, and is smaller than this address and no more aligned.
            let address = unsafe { &*ptr::from_ref(address).cast::<libc::sockaddr_in>() };
            let ip = Ipv4Addr::from(u32::from_be(address.sin_addr.s_addr));
            Some((ip, u16::from_be(address.sin_port)).into())
        }
        libc::AF_INET6 => {
            let ip = address.sin6_addr.s6_addr.into();
            let port = u16::from_be(address.sin6_port);
            Some(SocketAddrV6::new(ip, port, address.sin6_flowinfo, address.sin6_scope_id).into())
        }
        _ => None,
    }
}

pub(crate) fn drops(socket: &Socket) -> Option<u64> {
    let mut info = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut len = size_of_val(&info) as libc::socklen_t;
    let fd = socket.as_raw_fd();
    // SAFETY: `info` has the length given, and both outlive the call.
    let result = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, info.as_mut_ptr().cast(), &mut len)
    };
    // qemu's user mode takes this option for one integer, and says so only by the length.
    let is_whole = check(result).is_ok() && len as usize == size_of_val(&info);
    is_whole.then(|| info[libc::SK_MEMINFO_DROPS as usize].into())
}
