//! Making, running and freeing a loop, and reaching it from other threads.

use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::Arc;

use crate::access::{Driver, LoopRef, Owner, local, pn_loop};
use crate::arguments::{self, Growable, place, required};
use crate::error::{Error, Result, guard, or_zero, status};
use crate::library;
use crate::loop_options::{PN_NESTED, pn_loop_options};
use crate::time::{self, nanoseconds};
use crate::user::{User, pn_callback};

/// A loop's figures.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pn_loop_stats {
    /// `sizeof(pn_loop_stats)`.
    pub size: usize,
    /// The share of its recent time that it was busy, from 0 to 1.
    pub load: f64,
    /// The descriptors that it watches, with its sockets.
    pub watches: u64,
    /// Its pending timers.
    pub timers: u64,
    /// Posts that are waiting.
    pub queued_posts: u64,
    /// The callbacks that have called `pn_fail`, or have thrown.
    pub failures: u64,
    /// How many times a timer has fired.
    pub firings: u64,
    /// The median lateness of those firings.
    pub lateness_p50: u64,
    /// Its 99th percentile.
    pub lateness_p99: u64,
    /// Its 99.9th.
    pub lateness_p999: u64,
    /// The worst.
    pub lateness_max: u64,
}

// SAFETY: it is as the trait asks.
unsafe impl Growable for pn_loop_stats {}

/// Makes a loop for this thread, with the default options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_loop_new(out: *mut *mut pn_loop) -> c_int {
    // SAFETY: the header's rule for pointers.
    unsafe { pn_loop_new_with(ptr::null(), ptr::null_mut(), None, out) }
}

/// Makes a loop for this thread. `user` is for the options' `on_late`. On failure, `*out` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_loop_new_with(
    options: *const pn_loop_options,
    user: *mut c_void,
    release: pn_callback,
    out: *mut *mut pn_loop,
) -> c_int {
    let user = Arc::new(User::new(user, release));
    // SAFETY: the header's rule for pointers.
    let (options, out) = unsafe { (arguments::read(options), place(out)) };
    status(move || {
        let user = user;
        let out = out?.write(ptr::null_mut());
        let options = options?;
        library::stay_loaded();
        time::prepare();
        let mut event_loop = options.builder(PN_NESTED, &user)?.build()?;
        let shared = pn_loop::new(event_loop.handle(), Owner::Program);
        let local = Arc::clone(&shared).attach(&mut event_loop, user);
        local.set_driver(if options.flags & PN_NESTED == 0 {
            Driver::Plain(event_loop)
        } else {
            Driver::Nested(event_loop.into_nested()?)
        });
        *out = Arc::into_raw(shared).cast_mut();
        Ok(())
    })
}

/// Runs the loop until it is stopped. It may be run again afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_loop_run(r#loop: *mut pn_loop) -> c_int {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { owned(r#loop) };
    status(|| {
        local?.drive(|driver| match driver {
            Some(Driver::Plain(event_loop)) => Ok(event_loop.run()?),
            _ => Err(Error::invalid("a nested loop is run by its host, with pn_loop_turn")),
        })
    })
}

/// Makes `pn_loop_run` return at the end of its turn, or of its first turn if it is not running. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_loop_stop(r#loop: *mut pn_loop) {
    // SAFETY: the header's rule for pointers.
    let event_loop = unsafe { r#loop.as_ref() };
    or_zero(|| {
        not_a_pools(event_loop)?.handle.stop();
        Ok(())
    });
}

/// Ends the loop, and frees all that it has. There is nothing to close first.
///
/// It runs the posts that it had accepted, closes its sessions, and waits for its output to leave. Pending timers do
/// not fire. Every `release` has been called when this returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_loop_free(r#loop: *mut pn_loop) {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { owned(r#loop) };
    or_zero(|| {
        local?.drive(|driver| {
            driver.take();
            Ok(())
        })?;
        // SAFETY: this is the reference from `pn_loop_new`. A second call finds that the loop has ended.
        unsafe { Arc::decrement_strong_count(r#loop) };
        Ok(())
    });
}

/// Keeps the pointer valid until `pn_loop_unref`, even if the loop or its pool is freed. Calls then fail with
/// `ECANCELED`. A thread that may post at any time needs this. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_loop_ref(r#loop: *mut pn_loop) {
    or_zero(|| {
        required((!r#loop.is_null()).then_some(()), "loop")?;
        // SAFETY: every loop is in an `Arc`, and by the header's rule this one has a reference left.
        unsafe { Arc::increment_strong_count(r#loop) };
        Ok(())
    });
}

/// Undoes one `pn_loop_ref`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_loop_unref(r#loop: *mut pn_loop) {
    or_zero(|| {
        required((!r#loop.is_null()).then_some(()), "loop")?;
        // SAFETY: the caller has the reference that `pn_loop_ref` made.
        unsafe { Arc::decrement_strong_count(r#loop) };
        Ok(())
    });
}

/// Whether this is the thread of a loop that has not ended. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_loop_is_current(r#loop: *mut pn_loop) -> bool {
    // SAFETY: the header's rule for pointers.
    let event_loop = unsafe { r#loop.as_ref() };
    or_zero(|| Ok(required(event_loop, "loop")?.is_on_its_thread()))
}

/// Returns a nested loop's descriptor, or a negative errno. Its host calls `pn_loop_turn` whenever that is
/// readable, and neither reads nor closes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_loop_fd(r#loop: *mut pn_loop) -> c_int {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { owned(r#loop) };
    let descriptor = guard(|| {
        local?.drive(|driver| match driver {
            Some(Driver::Nested(event_loop)) => Ok(event_loop.as_raw_fd()),
            _ => Err(not_nested()),
        })
    });
    descriptor.unwrap_or_else(|code| code)
}

/// Has a nested loop do what is ready, without blocking. Returns 1 if it has been told to stop, or else 0 or a
/// negative errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_loop_turn(r#loop: *mut pn_loop) -> c_int {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { owned(r#loop) };
    let has_stopped = guard(|| {
        local?.drive(|driver| match driver {
            Some(Driver::Nested(event_loop)) => Ok(event_loop.turn()?.is_break()),
            _ => Err(not_nested()),
        })
    });
    has_stopped.map_or_else(|code| code, c_int::from)
}

/// Has `f` called on the loop, after earlier posts and never inside this call. A post that is accepted runs, even
/// if the loop is freed first. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_post(
    r#loop: *mut pn_loop,
    f: pn_callback,
    user: *mut c_void,
    release: pn_callback,
) -> c_int {
    let user = User::new(user, release);
    // SAFETY: the header's rule for pointers.
    let event_loop = unsafe { r#loop.as_ref() };
    status(move || {
        let user = user;
        let (event_loop, f) = (required(event_loop, "loop")?, required(f, "f")?);
        let posted = event_loop.handle.post(move |cx| {
            if let Some(local) = LoopRef::of(cx) {
                local.call_once(cx, f, user);
            }
        });
        posted.map_err(|_| Error::ended())
    })
}

/// Fills in the loop's figures, without waiting for it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_loop_get_stats(r#loop: *mut pn_loop, out: *mut pn_loop_stats) -> c_int {
    // SAFETY: the header's rule for pointers.
    let event_loop = unsafe { r#loop.as_ref() };
    status(|| {
        let stats = required(event_loop, "loop")?.handle.stats();
        let stats = pn_loop_stats {
            size: 0,
            load: stats.load,
            watches: stats.watches as u64,
            timers: stats.timers as u64,
            queued_posts: stats.queued_tasks as u64,
            failures: stats.panics,
            firings: stats.lateness.count,
            lateness_p50: nanoseconds(stats.lateness.p50),
            lateness_p99: nanoseconds(stats.lateness.p99),
            lateness_p999: nanoseconds(stats.lateness.p999),
            lateness_max: nanoseconds(stats.lateness.max),
        };
        // SAFETY: the header's rule for pointers.
        unsafe { arguments::write(out, stats) }
    })
}

/// Like [`local`], for a loop that the program runs and frees itself.
///
/// # Safety
///
/// As for `local`.
unsafe fn owned(r#loop: *mut pn_loop) -> Result<LoopRef> {
    // SAFETY: the caller's promise.
    unsafe { not_a_pools(r#loop.as_ref()).and_then(|_| local(r#loop)) }
}

fn not_a_pools(event_loop: Option<&pn_loop>) -> Result<&pn_loop> {
    let event_loop = required(event_loop, "loop")?;
    match event_loop.owner {
        Owner::Program => Ok(event_loop),
        Owner::Pool => Err(Error::invalid("a pool runs, stops and frees its own loops")),
    }
}

fn not_nested() -> Error {
    Error::invalid("the loop was not made with PN_NESTED")
}
