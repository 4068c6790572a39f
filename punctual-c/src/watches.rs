//! Watching descriptors.
//!
//! A watch has its own duplicate of the descriptor. With the program's, a number that was closed and used again
//! would let an old watch change or remove a new one, even one of the library's own.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::rc::Rc;

use punctual::{Context, Event, Interest, WatchId};

use crate::access::{FailureEnds, local, pn_loop};
use crate::arguments::{required, unknown};
use crate::error::{Error, Result, errno_of, or_zero, status};
use crate::table::{Entry, Id};
use crate::user::{User, pn_callback};

/// The id of a watch.
pub type pn_watch = u64;

/// To wait for, or as an event: a read would not block.
pub const PN_READ: u32 = 1;
/// To wait for, or as an event: a write would not block.
pub const PN_WRITE: u32 = 2;
/// With what to wait for: report only changes.
pub const PN_EDGE: u32 = 4;
/// With what to wait for: report once, and then wait for `pn_watch_modify`.
pub const PN_ONESHOT: u32 = 8;
/// As an event, a hint: the peer has stopped sending.
pub const PN_HANGUP: u32 = 16;
/// As an event, a hint: an error is pending.
pub const PN_FAILED: u32 = 32;

/// The callback of a watch. `fd` is the watch's own duplicate of the descriptor: use it, and do not close it.
pub type pn_watch_callback =
    Option<unsafe extern "C" fn(user: *mut c_void, watch: pn_watch, fd: c_int, events: u32)>;

/// Calls `f` whenever `fd` is ready for `events`. Make `fd` non-blocking first. For a regular file, Linux gives
/// `EPERM`.
///
/// The watch has a duplicate of `fd`, so you may close yours before or after `pn_watch_close`. The socket or pipe
/// stays open until you have done both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_watch_open(
    r#loop: *mut pn_loop,
    fd: c_int,
    events: u32,
    f: pn_watch_callback,
    user: *mut c_void,
    release: pn_callback,
) -> pn_watch {
    let user = Rc::new(User::new(user, release));
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    or_zero(move || {
        let user = user;
        let (local, f) = (local?, required(f, "f")?);
        let watch = |cx: &mut Context, id: Id| {
            let notify = move |cx: &mut Context, fd: &OwnedFd, event| {
                // SAFETY: the program gave `f` and `user` together.
                let call = |user| unsafe { f(user, id.0, fd.as_raw_fd(), bits_of(event)) };
                local.call_entry(cx, id, FailureEnds::Entry, call);
            };
            cx.watch(duplicate(fd)?, interest(events)?, notify)
                .map_err(|error| cannot_watch(fd, &error))
        };
        local.add(user, watch, Entry::Watch)
    })
}

/// Changes what a watch waits for. With 0 it is paused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_watch_modify(
    r#loop: *mut pn_loop,
    watch: pn_watch,
    events: u32,
) -> c_int {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    status(|| {
        let local = local?;
        local.enter(|cx| Ok(cx.modify(local.find(Id(watch), watch_of)?, interest(events)?)?))
    })
}

/// Ends a watch, whose callback is not called again. Returns false if it had ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_watch_close(r#loop: *mut pn_loop, watch: pn_watch) -> bool {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    or_zero(|| {
        local?.remove(Id(watch), watch_of, |cx, watch| _ = cx.unwatch(watch))?;
        Ok(true)
    })
}

fn watch_of(entry: &Entry) -> Option<WatchId> {
    match entry {
        Entry::Watch(watch, _) => Some(*watch),
        _ => None,
    }
}

fn duplicate(fd: c_int) -> Result<OwnedFd> {
    // SAFETY: the call is harmless for any number. The duplicate is above the standard streams, which a program
    // may have closed in order to replace them.
    match unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) } {
        -1 => Err(cannot_watch(fd, &io::Error::last_os_error())),
        // SAFETY: the descriptor is new, so nothing else owns it.
        duplicate => Ok(unsafe { OwnedFd::from_raw_fd(duplicate) }),
    }
}

fn cannot_watch(fd: c_int, error: &io::Error) -> Error {
    Error::new(errno_of(error), format!("cannot watch descriptor {fd}: {error}"))
}

fn interest(events: u32) -> Result<Interest> {
    let interest = match (events & PN_READ != 0, events & PN_WRITE != 0) {
        (true, true) => Interest::READ | Interest::WRITE,
        (true, false) => Interest::READ,
        (false, true) => Interest::WRITE,
        (false, false) => Interest::NONE,
    };
    match events & !(PN_READ | PN_WRITE) {
        0 => Ok(interest),
        PN_EDGE => Ok(interest.edge()),
        PN_ONESHOT => Ok(interest.oneshot()),
        _ => Err(unknown("events", events)),
    }
}

fn bits_of(event: Event) -> u32 {
    let bit = |is_set: bool, bit: u32| if is_set { bit } else { 0 };
    bit(event.is_readable(), PN_READ)
        | bit(event.is_writable(), PN_WRITE)
        | bit(event.is_hangup(), PN_HANGUP)
        | bit(event.is_error(), PN_FAILED)
}
