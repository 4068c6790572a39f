//! One datagram and its control messages, through `WSARecvMsg`.

use std::os::windows::io::AsRawSocket;
use std::sync::OnceLock;
use std::{io, ptr};

use socket2::{SockAddr, Socket};
use windows_sys::Win32::Networking::WinSock::{
    LPFN_WSARECVMSG, MSG_CTRUNC, MSG_TRUNC, SIO_GET_EXTENSION_FUNCTION_POINTER, WSABUF,
    WSAID_WSARECVMSG, WSAMSG,
};

use crate::sys::check;
use crate::sys::datagram::{Arrival, Metadata};
use crate::sys::socket::ioctl;

pub(super) fn receive_one(
    socket: &Socket,
    buffer: &mut [u8],
    control: &mut [u8],
) -> io::Result<Arrival> {
    let receive_message = find_wsa_recv_msg(socket)?.ok_or(io::ErrorKind::Unsupported)?;
    let describe = |bytes: &mut [u8]| WSABUF { len: bytes.len() as _, buf: bytes.as_mut_ptr() };
    let mut data = describe(buffer);
    let mut len = 0;
    // SAFETY: the message points at buffers of the sizes it gives, which outlive the call, since
    // it is not overlapped. The system fills in the sender's address and its length.
    let (message, from) = unsafe {
        SockAddr::try_init(|address, address_len| {
            let mut message = WSAMSG {
                name: address.cast(),
                namelen: *address_len,
                lpBuffers: &mut data,
                dwBufferCount: 1,
                Control: describe(control),
                dwFlags: 0,
            };
            check(receive_message(
                socket.as_raw_socket() as _,
                &mut message,
                &mut len,
                ptr::null_mut(),
                None,
            ))?;
            *address_len = message.namelen;
            Ok(message)
        })
    }?;
    Ok(Arrival {
        len: len as _,
        from: from.as_socket(),
        metadata: Metadata::parse(&control[..message.Control.len as usize], None),
        truncated: message.dwFlags & MSG_TRUNC != 0,
        control_truncated: message.dwFlags & MSG_CTRUNC != 0,
    })
}

/// Windows does not export `WSARecvMsg`. Its address has to be asked of a socket.
fn find_wsa_recv_msg(socket: &Socket) -> io::Result<LPFN_WSARECVMSG> {
    static FOUND: OnceLock<LPFN_WSARECVMSG> = OnceLock::new();
    if let Some(&found) = FOUND.get() {
        return Ok(found);
    }
    let mut found: LPFN_WSARECVMSG = None;
    // SAFETY: the request reads a GUID, and writes a pointer to the function that it names.
    unsafe { ioctl(socket, SIO_GET_EXTENSION_FUNCTION_POINTER, &WSAID_WSARECVMSG, &mut found) }?;
    Ok(*FOUND.get_or_init(|| found))
}
