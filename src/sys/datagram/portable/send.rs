//! Sending a batch, one datagram to a system call.

use std::io::{self, ErrorKind, IoSlice};

#[cfg(unix)]
use libc::EISCONN;
use socket2::{MsgHdr, SockAddr, Socket};
#[cfg(windows)]
use windows_sys::Win32::Networking::WinSock::WSAEISCONN as EISCONN;

use crate::sys::datagram::Message;
use crate::sys::datagram::control::OutgoingControl;

/// The most sends in one batch, during which no timer can run.
const MAX_SENDS: usize = 16;

/// Each message is one datagram, since segmenting is unavailable.
pub(crate) fn send(
    socket: &Socket,
    messages: &[Message],
    payloads: &[IoSlice<'_>],
) -> io::Result<usize> {
    let batch = messages.iter().zip(payloads.chunks(1)).take(MAX_SENDS);
    for (sent, (message, payload)) in batch.enumerate() {
        if let Err(error) = send_from_any_source(socket, payload, message) {
            return if sent == 0 { Err(error) } else { Ok(sent) };
        }
    }
    Ok(messages.len().min(MAX_SENDS))
}

/// Sends one datagram. If the system refuses its source address, lets the system choose one: the
/// message may answer one that reached a subnet's broadcast address, from which nothing can be
/// sent.
fn send_from_any_source(
    socket: &Socket,
    payload: &[IoSlice<'_>],
    message: &Message,
) -> io::Result<usize> {
    match send_one(socket, payload, message) {
        Err(error)
            if message.from.is_some()
                && matches!(
                    error.kind(),
                    ErrorKind::AddrNotAvailable | ErrorKind::InvalidInput
                ) =>
        {
            send_one(socket, payload, &Message { from: None, ..*message })
        }
        result => result,
    }
}

fn send_one(socket: &Socket, payload: &[IoSlice<'_>], message: &Message) -> io::Result<usize> {
    let to = SockAddr::from(message.to);
    let mut control = OutgoingControl::EMPTY;
    let control_len = control.put_source_and_class(message);
    let result = if control_len == 0 {
        socket.send_to_vectored(payload, &to)
    } else {
        let control = &control.bytes[..control_len];
        socket.sendmsg(&MsgHdr::new().with_addr(&to).with_buffers(payload).with_control(control), 0)
    };
    let Err(error) = result else { return result };

    // On a connected socket, macOS and the BSDs refuse even the peer's own address.
    let is_to_peer = socket.peer_addr().is_ok_and(|peer| peer.as_socket() == to.as_socket());
    if is_to_peer && error.raw_os_error() == Some(EISCONN) {
        socket.send_vectored(payload)
    } else {
        Err(error)
    }
}
