//! How much memory this process may use.

#[cfg(target_os = "linux")]
use super::cgroup;

/// The least of the machine's memory and the limits on this process, in bytes.
#[cfg(unix)]
pub(crate) fn limit() -> Option<u64> {
    let resource_limit = |resource| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is valid for the call to write to.
        crate::sys::check(unsafe { libc::getrlimit(resource, &mut limit) }).ok()?;
        #[allow(clippy::useless_conversion, reason = "the type depends on the system")]
        u64::try_from(limit.rlim_cur).ok()
    };
    let limits = [
        physical_memory(),
        resource_limit(libc::RLIMIT_DATA),
        #[cfg(not(target_os = "openbsd"))]
        resource_limit(libc::RLIMIT_AS),
        #[cfg(target_os = "linux")]
        cgroup::memory_limit(),
    ];
    limits.into_iter().flatten().min()
}

#[cfg(unix)]
fn physical_memory() -> Option<u64> {
    // SAFETY: the call takes no pointers.
    let sysconf = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    sysconf(libc::_SC_PHYS_PAGES)?.checked_mul(sysconf(libc::_SC_PAGESIZE)?)
}

/// The lesser of the machine's memory and this process's address space, in bytes.
#[cfg(windows)]
pub(crate) fn limit() -> Option<u64> {
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

    let mut status =
        MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: `status` is valid for the call to write to, and holds its own size.
    let succeeded = unsafe { GlobalMemoryStatusEx(&mut status) } != 0;
    succeeded.then_some(status.ullTotalPhys.min(status.ullTotalVirtual))
}
