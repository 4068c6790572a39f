//! Waiting for one child, and signalling it.

use std::ffi::c_int;
use std::io::{self, ErrorKind};
use std::{mem, ptr};

use crate::sys::check;

/// Whether the system reaps this process's children by itself, and throws their statuses away.
///
/// wait(2): it does if `SIGCHLD` is ignored, or has the flag `SA_NOCLDWAIT`.
pub(crate) fn are_statuses_discarded() -> io::Result<bool> {
    // SAFETY: an action is integers, a signal set and perhaps an optional function, so zero is valid.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    // SAFETY: `action` outlives the call, which sets nothing.
    check(unsafe { libc::sigaction(libc::SIGCHLD, ptr::null(), &mut action) })?;
    Ok(action.sa_sigaction == libc::SIG_IGN || action.sa_flags & libc::SA_NOCLDWAIT != 0)
}

/// Blocks until the child has exited. It is left as a zombie, so no other process can get its id yet.
pub(crate) fn wait_without_reaping(pid: u32) -> io::Result<()> {
    loop {
        let change = wait_for_change(pid, libc::WEXITED | libc::WNOWAIT)?;
        if matches!(change, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED) {
            return Ok(());
        }
        // A stop can be reported unasked, as for a traced child. It is reported again until it is taken.
        // This fails if the child has exited meanwhile, which the next wait shows.
        _ = wait_for_change(pid, libc::WSTOPPED | libc::WNOHANG);
    }
}

/// Calls waitid(2), and returns the `si_code`.
fn wait_for_change(pid: u32, options: c_int) -> io::Result<c_int> {
    // SAFETY: a `siginfo_t` is integers and raw pointers, so zero is valid.
    let mut info: libc::siginfo_t = unsafe { mem::zeroed() };
    loop {
        // SAFETY: `info` outlives the call.
        match check(unsafe { libc::waitid(libc::P_PID, libc::id_t::from(pid), &mut info, options) })
        {
            Ok(_) => return Ok(info.si_code),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// Sends a signal to a child that has not been reaped.
pub(crate) fn send_signal(pid: u32, signal: c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    match check(unsafe { libc::kill(pid.cast_signed(), signal) }) {
        Ok(_) => Ok(()),
        // Some systems say this of a zombie.
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(()),
        Err(error) => Err(error),
    }
}
