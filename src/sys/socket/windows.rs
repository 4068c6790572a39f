//! The calls on stream sockets, and on their files, of Windows.

use std::ffi::c_int;
use std::io::{self, ErrorKind, Read};
use std::mem::MaybeUninit;
use std::os::windows::io::AsRawSocket;
use std::ptr;

use socket2::Socket;
use windows_sys::Win32::Networking::WinSock as winsock;

use super::OptionName;
use crate::sys::check;

pub(super) const SEND_FLAGS: c_int = 0;

pub(in crate::sys) fn set_option(
    socket: &Socket,
    (level, name): OptionName,
    value: c_int,
) -> io::Result<()> {
    let raw = socket.as_raw_socket() as _;
    let len = size_of_val(&value) as _;
    // SAFETY: `value` has the length given and outlives the call.
    check(unsafe { winsock::setsockopt(raw, level, name, ptr::from_ref(&value).cast(), len) })?;
    Ok(())
}

/// Runs `WSAIoctl`.
///
/// # Safety
///
/// The request `code` reads an `I` and writes an `O`.
pub(in crate::sys) unsafe fn ioctl<I, O>(
    socket: &Socket,
    code: u32,
    input: &I,
    output: &mut O,
) -> io::Result<()> {
    // SAFETY: the caller promises that the types suit the request. Both buffers have the sizes
    // given, and the call is not overlapped.
    check(unsafe {
        winsock::WSAIoctl(
            socket.as_raw_socket() as _,
            code,
            ptr::from_ref(input).cast(),
            size_of::<I>() as _,
            ptr::from_mut(output).cast(),
            size_of::<O>() as _,
            &mut 0,
            ptr::null_mut(),
            None,
        )
    })?;
    Ok(())
}

/// A restarted server can bind by default here. `SO_REUSEADDR` would let another program take over
/// the port.
pub(crate) fn allow_rebinding(_: &Socket) -> io::Result<()> {
    Ok(())
}

/// Listens, with room for `backlog` connections that wait to be accepted.
///
/// Windows lowers a plain backlog to about 200. A negative one is `SOMAXCONN_HINT`, which goes up to 65,535,
/// but which only Microsoft's own provider knows.
pub(crate) fn listen(listener: &Socket, backlog: i32) -> io::Result<()> {
    listener.listen(-backlog).or_else(|_| listener.listen(backlog))
}

/// Whether `connect` goes on by itself after this error.
pub(super) fn is_connect_in_progress(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock
}

/// Whether the system has no sockets of that family, as when IPv6 is turned off.
pub(crate) fn is_family_unsupported(error: &io::Error) -> bool {
    error.raw_os_error() == Some(winsock::WSAEAFNOSUPPORT)
}

/// Reads from a stream.
pub(crate) fn receive(mut socket: &Socket, buffer: &mut [u8]) -> io::Result<usize> {
    let result = socket.read(buffer);
    if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        // Urgent data keeps a socket ready until it is taken, so a peer could make a loop spin.
        _ = socket.recv_out_of_band(&mut [MaybeUninit::uninit(); 64]);
    }
    result
}

/// Windows does not say how much output its peer has not acknowledged.
pub(crate) fn unacknowledged(_: &Socket) -> Option<usize> {
    None
}

pub(super) fn is_protocol_error(_: &io::Error) -> bool {
    false
}

/// There are no Unix sockets here, and so no files of theirs to tell apart.
pub(crate) type FileIdentity = std::convert::Infallible;

pub(crate) fn identity_of(_: &std::path::Path) -> io::Result<FileIdentity> {
    Err(io::ErrorKind::Unsupported.into())
}

/// This moves the file's cursor, which nothing here depends on.
pub(crate) fn read_at(file: &std::fs::File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, buffer, offset)
}
