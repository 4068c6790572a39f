//! The kernel's counts and CPU clocks for a thread.

use std::mem;
use std::time::Duration;

use crate::sys::check;

/// The calling thread's counts of context switches and page faults.
#[inline]
pub(super) fn resource_usage() -> Option<libc::rusage> {
    // SAFETY: a `rusage` is integers, so zero is valid.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: `usage` outlives the call.
    check(unsafe { libc::getrusage(libc::RUSAGE_THREAD, &mut usage) }).ok()?;
    Some(usage)
}

#[inline]
pub(super) fn read_clock(clock: libc::clockid_t) -> Option<Duration> {
    // SAFETY: a `timespec` is integers, so zero is valid.
    let mut time: libc::timespec = unsafe { mem::zeroed() };
    // SAFETY: `time` outlives the call.
    check(unsafe { libc::clock_gettime(clock, &mut time) }).ok()?;
    Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
