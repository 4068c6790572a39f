//! The calling thread's blocked signals.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, mem, ptr};

/// The highest number of a signal, on any system.
const LAST_SIGNAL: c_int = 128;

/// Has the child that this thread spawns from `command` start with no signal blocked.
///
/// The thread cannot unblock its own, or it would take signals that the program is keeping for `sigwait`.
pub(crate) fn unblock_signals_in_child(command: &mut Command) -> io::Result<()> {
    let none = set_of(&[]);
    let blocked = change_mask(libc::SIG_BLOCK, &none)?;
    // SAFETY: the set outlives the call, which refuses a number that is no signal's.
    let is_blocked = |signal| unsafe { libc::sigismember(&blocked, signal) } == 1;
    // A hook makes the standard library use `fork`, which is far slower than `posix_spawn`.
    if (1..=LAST_SIGNAL).any(is_blocked) {
        let unblock = move || {
            // SAFETY: the set outlives the call.
            let result = unsafe { libc::sigprocmask(libc::SIG_SETMASK, &none, ptr::null_mut()) };
            crate::sys::check(result).map(drop)
        };
        // SAFETY: the hook makes one call, which is async-signal-safe, and does not allocate.
        unsafe { command.pre_exec(unblock) };
    }
    Ok(())
}

/// Calls `write` with `SIGPIPE` blocked, and discards the signal if the write raises it.
///
/// The signal goes to the thread that writes, except on Apple's systems.
#[cfg(not(target_vendor = "apple"))]
pub(super) fn without_sigpipe(write: impl FnOnce() -> io::Result<usize>) -> io::Result<usize> {
    let sigpipe = set_of(&[libc::SIGPIPE]);
    let earlier = change_mask(libc::SIG_BLOCK, &sigpipe)?;
    let result = write();
    if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        // SAFETY: a `timespec` is integers, so zero is valid. It and the set outlive the call, which does
        // not wait, and needs no place for the signal's details.
        unsafe { libc::sigtimedwait(&sigpipe, ptr::null_mut(), &mem::zeroed()) };
    }
    change_mask(libc::SIG_SETMASK, &earlier)?;
    result
}

/// Changes this thread's mask, and returns the one that it had.
fn change_mask(how: c_int, signals: &libc::sigset_t) -> io::Result<libc::sigset_t> {
    let mut earlier = set_of(&[]);
    // SAFETY: both sets outlive the call.
    match unsafe { libc::pthread_sigmask(how, signals, &mut earlier) } {
        0 => Ok(earlier),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: a signal set is integers, so zero is valid. The set outlives the calls.
    unsafe {
        let mut set: libc::sigset_t = mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}
