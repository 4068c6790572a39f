//! The calls on stream sockets, and on their files, of Linux, macOS and the BSDs.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::ptr;

use libc::c_int;
use socket2::Socket;

use super::OptionName;
use crate::sys::check;

/// A write to a closed peer must be an error, whatever the process does with `SIGPIPE`.
pub(super) const SEND_FLAGS: c_int = libc::MSG_NOSIGNAL;

pub(in crate::sys) fn set_option<T: Copy>(
    socket: &Socket,
    (level, name): OptionName,
    value: T,
) -> io::Result<()> {
    let len = size_of_val(&value) as libc::socklen_t;
    // SAFETY: `value` has the length given and outlives the call.
    check(unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, name, ptr::from_ref(&value).cast(), len)
    })?;
    Ok(())
}

/// Lets a restarted server bind while its old connections wait out `TIME_WAIT`.
pub(crate) fn allow_rebinding(listener: &Socket) -> io::Result<()> {
    listener.set_reuse_address(true)
}

/// Listens, with room for `backlog` connections that wait to be accepted.
pub(crate) fn listen(listener: &Socket, backlog: i32) -> io::Result<()> {
    listener.listen(backlog)
}

/// Whether `connect` goes on by itself after this error, as it does when it was interrupted.
pub(super) fn is_connect_in_progress(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EINTR))
}

/// Whether the system has no sockets of that family, as when IPv6 is turned off.
pub(crate) fn is_family_unsupported(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EAFNOSUPPORT)
}

/// Reads from a stream.
#[inline]
pub(crate) fn receive(mut socket: &Socket, buffer: &mut [u8]) -> io::Result<usize> {
    socket.read(buffer)
}

/// Whether this is one of the errors that accept(2) passes on for a new connection, and that have
/// no `ErrorKind` of their own.
pub(super) fn is_protocol_error(error: &io::Error) -> bool {
    use libc::{EHOSTDOWN, ENOPROTOOPT, EOPNOTSUPP, EPERM, EPROTO};
    #[cfg(target_os = "linux")]
    if error.raw_os_error() == Some(libc::ENONET) {
        return true;
    }
    matches!(error.raw_os_error(), Some(EHOSTDOWN | ENOPROTOOPT | EOPNOTSUPP | EPERM | EPROTO))
}

/// A file's device and inode.
pub(crate) type FileIdentity = (u64, u64);

pub(crate) fn identity_of(path: &Path) -> io::Result<FileIdentity> {
    let metadata = fs::symlink_metadata(path)?;
    Ok((metadata.dev(), metadata.ino()))
}

pub(crate) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(buffer, offset)
}

/// How much output the system holds that the peer has not acknowledged, if it says.
pub(crate) fn unacknowledged(socket: &Socket) -> Option<usize> {
    send_queue_len(socket)?.try_into().ok()
}

#[cfg(any(target_os = "linux", target_os = "freebsd", target_os = "netbsd"))]
fn send_queue_len(socket: &Socket) -> Option<c_int> {
    #[cfg(not(target_os = "linux"))]
    use libc::FIONWRITE as REQUEST;
    #[cfg(target_os = "linux")]
    use libc::TIOCOUTQ as REQUEST;

    let mut bytes: c_int = 0;
    // SAFETY: on a socket this request writes one integer.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), REQUEST, &mut bytes) }).ok()?;
    Some(bytes)
}

#[cfg(target_vendor = "apple")]
fn send_queue_len(socket: &Socket) -> Option<c_int> {
    let mut bytes: c_int = 0;
    let mut len = size_of_val(&bytes) as libc::socklen_t;
    let fd = socket.as_raw_fd();
    let value = ptr::from_mut(&mut bytes).cast();
    // SAFETY: `bytes` has the length given, and both outlive the call.
    let result =
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_NWRITE, value, &mut len) };
    check(result).ok()?;
    Some(bytes)
}

#[cfg(not(any(
    target_os = "linux",
    target_os = "freebsd",
    target_os = "netbsd",
    target_vendor = "apple"
)))]
fn send_queue_len(_: &Socket) -> Option<c_int> {
    None
}
