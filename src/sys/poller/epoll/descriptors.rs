//! Making the kernel's objects that this backend uses, and setting a timerfd.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{io, mem, ptr};

use crate::sys::check;

pub(super) fn new_epoll() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers and makes a new descriptor.
    unsafe { own(libc::epoll_create1(libc::EPOLL_CLOEXEC)) }
}

pub(super) fn new_eventfd() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers and makes a new descriptor.
    unsafe { own(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) }
}

pub(super) fn new_timerfd(clock: libc::clockid_t) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers and makes a new descriptor.
    unsafe { own(libc::timerfd_create(clock, libc::TFD_CLOEXEC | libc::TFD_NONBLOCK)) }
}

/// Sets a timerfd to expire once, when its clock reads `at`. Zero stops it.
#[inline]
pub(super) fn set_timerfd(fd: &OwnedFd, flags: libc::c_int, at: Duration) -> io::Result<()> {
    // SAFETY: an `itimerspec` is integers, so zero is valid.
    let mut spec: libc::itimerspec = unsafe { mem::zeroed() };
    spec.it_value.tv_sec = at.as_secs().min(libc::c_long::MAX as u64) as _;
    spec.it_value.tv_nsec = at.subsec_nanos() as _;
    let flags = flags | libc::TFD_TIMER_ABSTIME;
    // SAFETY: `spec` outlives the call, and the old value may be null.
    check(unsafe { libc::timerfd_settime(fd.as_raw_fd(), flags, &spec, ptr::null_mut()) })?;
    Ok(())
}

/// Takes ownership of what a descriptor-making call returned.
///
/// # Safety
///
/// `result` is -1, or an open descriptor that nothing else owns.
unsafe fn own(result: libc::c_int) -> io::Result<OwnedFd> {
    let fd = check(result)?;
    // SAFETY: the caller promises that nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
