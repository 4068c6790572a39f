//! Lends a loop's `Context` to the future that it is polling.

use std::time::Instant;

use scoped_tls_hkt::scoped_thread_local;

use crate::{Context, Handle};

scoped_thread_local!(static mut CONTEXT: for<'a> &'a mut Context);

/// Lends the loop to `f`, from inside a future that it is polling.
///
/// ```
/// let mut event_loop = punctual::EventLoop::new()?;
/// event_loop.block_on(async {
///     punctual::task::with_context(|cx| cx.defer(|_| println!("a callback")));
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
///
/// Outside such a future, or inside another `with_context`. If a future runs a second loop, that
/// loop's futures are lent the second, and its callbacks neither.
#[track_caller]
pub fn with_context<R>(f: impl FnOnce(&mut Context) -> R) -> R {
    try_with_context(f).expect("this must be in a future that a punctual loop is polling")
}

/// Reads the clock of the loop that this thread is running, or else the real one.
pub fn now() -> Instant {
    loop_time().unwrap_or_else(crate::platform::now)
}

/// Like [`with_context`], but returns `None` instead of panicking.
#[inline]
pub(crate) fn try_with_context<R>(f: impl FnOnce(&mut Context) -> R) -> Option<R> {
    if !CONTEXT.is_set() {
        return None;
    }
    // A future may run another loop, whose callbacks must not be lent the outer one.
    CONTEXT.with(|cx| if cx.is_current() { Some(f(cx)) } else { None })
}

/// The time on the loop that this thread is running, if it is running one.
#[inline]
pub(super) fn loop_time() -> Option<Instant> {
    try_with_context(|cx| cx.now()).or_else(|| Handle::current().map(|handle| handle.now()))
}

/// Runs `f` on `home`: now if the caller is one of that loop's futures, and otherwise soon.
#[inline]
pub(crate) fn on_loop(home: &Handle, f: impl FnOnce(&mut Context) + Send + 'static) {
    let mut not_yet_run = Some(f);
    if home.is_current() {
        try_with_context(|cx| {
            if let Some(f) = not_yet_run.take() {
                f(cx);
            }
        });
    }
    if let Some(f) = not_yet_run {
        // A loop that refuses is shutting down, and drops whatever `f` would have acted on.
        _ = home.post(f);
    }
}

/// Whether [`on_loop`] would run its closure.
#[cfg(feature = "net")]
pub(super) fn can_reach(home: &Handle) -> bool {
    !home.is_closed() || (home.is_current() && try_with_context(|_| ()).is_some())
}

/// Lends the loop to whatever `f` polls or drops.
#[inline]
pub(super) fn lend<R>(cx: &mut Context, f: impl FnOnce() -> R) -> R {
    CONTEXT.set(cx, f)
}
