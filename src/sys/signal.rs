//! A signal handler that writes to sockets, and is installed only while some socket is listening.
//!
//! The usual crates keep their handler for good, after which a signal that nothing watches is ignored.
//! This one calls the handler that was there before it, and does nothing harmful if a later one calls it.

use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::{io, mem, ptr, thread};

use super::Process;

/// More than the number of any signal that can be watched.
const SIGNAL_LIMIT: usize = 32;

static STATES: [SignalState; SIGNAL_LIMIT] = [const { SignalState::new() }; SIGNAL_LIMIT];

/// Writes a byte to a socket for each signal of one kind that this process receives, until it is dropped.
///
/// A forked child inherits the handler and shares the socket, but its own signals are not reported there.
pub(crate) struct Reporter {
    signal: c_int,
    writer: UnixStream,
}

/// One signal's state. The handler uses only the atomics.
struct SignalState {
    /// The action that ours replaced, while ours is installed. Whoever changes any field holds this
    /// lock.
    replaced: Mutex<Option<libc::sigaction>>,
    /// The replaced action's handler, which ours calls.
    earlier_handler: AtomicUsize,
    /// Whether that handler has the signature of `SA_SIGINFO`.
    earlier_takes_info: AtomicBool,
    /// A pointer from a `Box`, or null. The list is replaced whole, and never changed.
    listeners: AtomicPtr<Listeners>,
    /// How many handlers may be reading `listeners`.
    readers: AtomicUsize,
}

/// The sockets to write to when the signal comes.
struct Listeners {
    /// The process that made the list. A forked child ignores its parent's.
    process: Process,
    sockets: Vec<c_int>,
}

impl Reporter {
    pub(crate) fn new(signal: c_int, writer: UnixStream) -> io::Result<Reporter> {
        writer.set_nonblocking(true)?;
        let state = &STATES[signal as usize];
        let reporter = Reporter { signal, writer };
        let mut replaced = state.replaced.lock().unwrap_or_else(PoisonError::into_inner);
        state.change_listeners(|sockets| sockets.push(reporter.writer.as_raw_fd()));
        let installed = state.install(signal, &mut replaced);
        // Dropping the reporter takes the lock.
        drop(replaced);
        installed?;
        Ok(reporter)
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        let state = &STATES[self.signal as usize];
        let mut replaced = state.replaced.lock().unwrap_or_else(PoisonError::into_inner);
        let own = self.writer.as_raw_fd();
        let remaining = state.change_listeners(|sockets| sockets.retain(|&socket| socket != own));
        // A handler that was installed over ours must stay, and may go on calling ours.
        let is_on_top =
            current_action(self.signal).is_ok_and(|current| current.sa_sigaction == our_handler());
        if remaining == 0
            && is_on_top
            && let Some(earlier) = replaced.take()
        {
            // If this fails, our handler stands in for the earlier action.
            _ = set_action(self.signal, &earlier);
        }
    }
}

impl SignalState {
    const fn new() -> SignalState {
        SignalState {
            replaced: Mutex::new(None),
            earlier_handler: AtomicUsize::new(libc::SIG_IGN),
            earlier_takes_info: AtomicBool::new(false),
            listeners: AtomicPtr::new(ptr::null_mut()),
            readers: AtomicUsize::new(0),
        }
    }

    /// Installs our handler, unless it is installed already, perhaps under a later one.
    fn install(&self, signal: c_int, replaced: &mut Option<libc::sigaction>) -> io::Result<()> {
        let current = current_action(signal)?;
        if replaced.is_some() && is_function(current.sa_sigaction) {
            return Ok(());
        }
        self.earlier_takes_info.store(current.sa_flags & libc::SA_SIGINFO != 0, SeqCst);
        self.earlier_handler.store(current.sa_sigaction, SeqCst);
        set_action(signal, &new_action(our_handler(), libc::SA_RESTART | libc::SA_SIGINFO))?;
        *replaced = Some(current);
        Ok(())
    }

    /// Changes the list of sockets, and returns its new length. By then, no handler is using a
    /// socket that was removed.
    ///
    /// The caller holds the lock.
    fn change_listeners(&self, change: impl FnOnce(&mut Vec<c_int>)) -> usize {
        let old = self.listeners.load(SeqCst);
        // SAFETY: only the holder of the lock frees the list.
        let own = unsafe { old.as_ref() }.filter(|list| list.process.is_current());
        let is_own = own.is_some();
        let mut sockets = own.map_or_else(Vec::new, |list| list.sockets.clone());
        change(&mut sockets);
        let count = sockets.len();
        if !is_own {
            // Any reader was a thread of the parent's, which a forked child does not have.
            self.readers.store(0, SeqCst);
        }
        let new = Box::new(Listeners { process: Process::current(), sockets });
        self.listeners.store(Box::into_raw(new), SeqCst);
        if is_own {
            while self.readers.load(SeqCst) > 0 {
                thread::yield_now();
            }
            // SAFETY: the old list came from a `Box`. Handlers that started earlier have ended, and
            // later ones see the new list.
            drop(unsafe { Box::from_raw(old) });
        }
        count
    }

    /// Writes to each socket. Returns whether this process has any.
    fn report(&self) -> bool {
        self.readers.fetch_add(1, SeqCst);
        // SAFETY: the list is not freed while `readers` counts this handler.
        let listeners = unsafe { self.listeners.load(SeqCst).as_ref() };
        let sockets: &[c_int] = match listeners {
            Some(list) if list.process.is_current() => &list.sockets,
            _ => &[],
        };
        for &socket in sockets {
            // SAFETY: the byte outlives the call, and the socket is open while it is listed. If the
            // socket is full, its reader has a byte to wake it already.
            unsafe { libc::write(socket, b"!".as_ptr().cast(), 1) };
        }
        let is_watched = !sockets.is_empty();
        // Saturating, because a forked child resets the count.
        _ = self.readers.fetch_update(SeqCst, SeqCst, |readers| readers.checked_sub(1));
        is_watched
    }
}

/// Our signal handler. It makes only async-signal-safe calls, and neither allocates nor panics.
extern "C" fn handle_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(state) = STATES.get(signal as usize) else { return };
    let errno = errno::errno();
    let is_watched = state.report();
    let earlier = state.earlier_handler.load(SeqCst);
    if is_function(earlier) {
        let earlier = ptr::with_exposed_provenance::<()>(earlier);
        // SAFETY: the system had this function as this signal's handler, with the signature that
        // its flag says.
        unsafe {
            if state.earlier_takes_info.load(SeqCst) {
                mem::transmute::<*const (), InfoHandler>(earlier)(signal, info, context);
            } else {
                mem::transmute::<*const (), extern "C" fn(c_int)>(earlier)(signal);
            }
        }
    } else if earlier == libc::SIG_DFL && !is_watched {
        take_default_action(signal);
    }
    errno::set_errno(errno);
}

type InfoHandler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Lets a signal that nothing watches have its default effect. That is for a forked child, or for a
/// signal that came just as its last watch ended.
fn take_default_action(signal: c_int) {
    let is_unhandled = current_action(signal)
        .is_ok_and(|current| [our_handler(), libc::SIG_DFL].contains(&current.sa_sigaction));
    if is_unhandled && set_action(signal, &new_action(libc::SIG_DFL, 0)).is_ok() {
        // SAFETY: the call takes no pointers. The signal is delivered when this handler returns.
        unsafe { libc::raise(signal) };
    }
}

fn our_handler() -> libc::sighandler_t {
    // A function may have several addresses, but a static has one value.
    static HANDLER: InfoHandler = handle_signal;
    *std::hint::black_box(&HANDLER) as libc::sighandler_t
}

/// Whether a handler is a function, and not one of the two special values.
fn is_function(handler: libc::sighandler_t) -> bool {
    handler != libc::SIG_DFL && handler != libc::SIG_IGN
}

fn new_action(handler: libc::sighandler_t, flags: c_int) -> libc::sigaction {
    // SAFETY: an action is integers, a signal set and perhaps an optional function, so zero is
    // valid.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = handler;
    action.sa_flags = flags;
    action
}

fn current_action(signal: c_int) -> io::Result<libc::sigaction> {
    swap_action(signal, None)
}

fn set_action(signal: c_int, new: &libc::sigaction) -> io::Result<()> {
    swap_action(signal, Some(new))?;
    Ok(())
}

/// Sets the signal's action, if one is given. Returns the one that it had.
fn swap_action(signal: c_int, new: Option<&libc::sigaction>) -> io::Result<libc::sigaction> {
    let mut old = new_action(libc::SIG_DFL, 0);
    // SAFETY: both actions outlive the call. A new action is ours, the default, or one that the
    // signal had.
    match unsafe { libc::sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &mut old) } {
        0 => Ok(old),
        _ => Err(io::Error::last_os_error()),
    }
}
