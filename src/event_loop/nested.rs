//! A loop whose waiting is done by another.

use std::ops::{ControlFlow, Deref, DerefMut};
#[cfg(unix)]
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;
use std::{fmt, io, mem};

use super::clock::ClockKind;
use super::recorder::SpanKind;
use super::{Context, EventLoop};
use crate::sys::{NestedFd, Wait};
use crate::timer::Time;

/// A loop that is driven by another, the *host*: GLib, calloop, tokio or a game's frame loop.
///
/// It is a descriptor that is readable whenever the loop has work: a timer that is due, a ready socket, a
/// post, or deferred work. The host waits for that, level- or edge-triggered, and then calls
/// [`turn`](Self::turn). It never reads the descriptor.
///
/// The descriptor has its own high-resolution timer, so the host's timer resolution does not matter.
/// A timer is as late as the host is in calling `turn`.
///
/// It derefs to its [`Context`], and whatever is armed or deferred that way between turns wakes the host
/// too. Dropping it shuts the loop down, as dropping an [`EventLoop`] does. It is not `Send`, so in
/// tokio, drive it from `block_on` or a `LocalSet`.
///
/// ```
/// # #[cfg(all(target_os = "linux", not(punctual_portable)))] {
/// use std::time::Duration;
/// use tokio::io::{Interest, unix::AsyncFd};
///
/// let mut nested = punctual::EventLoop::new()?.into_nested()?;
/// nested.run_after(Duration::from_micros(250), |cx| cx.stop());
///
/// tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
///     // SAFETY: a nested loop keeps its one descriptor open for as long as it lives.
///     let mut nested = unsafe { AsyncFd::register_with_interest(nested, Interest::READABLE) }?;
///     loop {
///         nested.readable().await?.clear_ready();
///         if nested.get_mut().turn()?.is_break() {
///             return std::io::Result::Ok(());
///         }
///     }
/// })?;
/// # }
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct NestedLoop {
    event_loop: EventLoop,
    /// The descriptor that the host waits for.
    nest: NestedFd,
    /// When the last turn ended.
    parked_at: Time,
    /// For the recorder: since when the host has had the thread.
    host_since: Time,
    /// For the recorder: the first deadline that was known at `host_since`.
    host_due: Time,
}

/// Wakes the host if a turn ends early, by an error or a panic, since that may leave work undone.
struct WakeUnlessFinished<'a> {
    nested: &'a mut NestedLoop,
}

impl EventLoop {
    /// Turns it into a loop that another can drive. It keeps its timers, watches and handles.
    ///
    /// # Errors
    ///
    /// `Unsupported` on virtual time, in a forked child, and on systems other than Linux. There a host can
    /// still call [`run_once`](Self::run_once) with a zero wait for each frame. Otherwise the system's error.
    pub fn into_nested(mut self) -> io::Result<NestedLoop> {
        self.shared.refuse_if_inherited()?;
        let is_real = self.shared.clock.kind == ClockKind::Real;
        let poller = self.cx.watches.system_poller().filter(|_| is_real).ok_or_else(|| {
            io::Error::new(io::ErrorKind::Unsupported, "a loop on virtual time cannot be nested")
        })?;
        let nest = poller.nest()?;
        let mut nested = NestedLoop {
            event_loop: self,
            nest,
            parked_at: Time::ZERO,
            host_since: Time::ZERO,
            host_due: Time::NEVER,
        };
        nested.park()?;
        Ok(nested)
    }
}

impl NestedLoop {
    /// Does what is ready, without blocking. If it leaves work, the descriptor becomes readable anew.
    ///
    /// Returns `Break` if the loop has been told to [stop](Context::stop). It may be turned again afterwards.
    ///
    /// The descriptor is readable a little before a timer is due, as its [`Precision`](crate::Precision) says,
    /// and this spins out the rest, within the [spin budget](crate::Builder::spin_budget): for as long as the host
    /// has lately taken to respond, and a millisecond at most.
    ///
    /// # Errors
    ///
    /// As for [`EventLoop::run`].
    pub fn turn(&mut self) -> io::Result<ControlFlow<()>> {
        self.shared.refuse_if_inherited()?;
        let guard = WakeUnlessFinished { nested: self };
        guard.nested.run()?;
        guard.nested.park()?;
        mem::forget(guard);
        let has_stopped = mem::take(&mut self.event_loop.owes_stop);
        Ok(if has_stopped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    /// Does all that comes after a sleep, and runs one turn.
    fn run(&mut self) -> io::Result<()> {
        self.record_host_time();
        let cx = &mut *self.event_loop.cx;
        cx.deferred.set_host_waker(None);
        cx.shared.queue.end_sleep();
        if cx.watches.is_empty() {
            // The turn will not ask for events, and a wake-up left among them would stay readable.
            cx.watches.collect(Wait::No)?;
        }
        cx.wake_policy.note_sleep(self.parked_at, cx.shared.clock.now());
        self.event_loop.run_once(Some(Duration::ZERO))
    }

    /// Records the host's time so far, so that no callback is blamed for it.
    fn record_host_time(&mut self) {
        let cx = &mut *self.event_loop.cx;
        if cx.recorder.is_some() {
            let now = cx.shared.clock.now();
            cx.record_sleep(SpanKind::Host, self.host_since, now, self.host_due);
            self.host_since = now;
            self.host_due = cx.timers.earliest_firing();
            cx.sample_if_due(now);
        }
    }

    /// Does all that comes before a sleep, and has the descriptor become readable when the loop has work.
    fn park(&mut self) -> io::Result<()> {
        let cx = &mut *self.event_loop.cx;
        cx.timers.begin_turn();
        let now = cx.shared.clock.now();
        let now = cx.sample_if_due(now);
        let timeouts = cx.plan_timeouts(now);
        let wake_at = cx.timers.plan_wait(&mut cx.wake_policy, timeouts, now).wake_at;
        let has_work = wake_at <= now
            || self.event_loop.owes_stop
            || cx.has_unfinished_work()
            // A socket that is still ready keeps the descriptor readable, but makes no new edge.
            || !cx.watches.is_empty() && self.nest.is_readable()
            || !cx.shared.queue.try_sleep();
        self.parked_at = now;
        self.host_since = now;
        self.host_due = wake_at;
        if has_work {
            cx.watches.waker().wake();
        } else if let Some(poller) = cx.watches.system_poller() {
            let deadline = (wake_at != Time::NEVER).then(|| wake_at.since(Time::ZERO));
            self.nest.ring_at(poller, deadline)?;
            cx.deferred.set_host_waker(Some(cx.watches.waker()));
        }
        Ok(())
    }
}

impl Drop for WakeUnlessFinished<'_> {
    fn drop(&mut self) {
        self.nested.watches.waker().wake();
    }
}

impl Deref for NestedLoop {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.event_loop
    }
}

impl DerefMut for NestedLoop {
    fn deref_mut(&mut self) -> &mut Context {
        // The caller may arm a timer, which only a turn can plan for.
        self.deferred.wake_host();
        self.record_host_time();
        &mut self.event_loop
    }
}

#[cfg(unix)]
impl AsFd for NestedLoop {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.nest.as_fd()
    }
}

#[cfg(unix)]
impl AsRawFd for NestedLoop {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for NestedLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NestedLoop").field(&self.event_loop.cx).finish()
    }
}
