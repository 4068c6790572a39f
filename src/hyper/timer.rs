//! hyper's timer, on the loop's timeouts.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use hyper::rt;

use crate::event_loop::layer::TimeoutId;
use crate::task::armed::{ArmedTimer, Cancel};
use crate::task::{self, scope};
use crate::{Handle, Precision};

/// Lets the timeouts of connections that were used together share a wake-up.
const SLACK: Precision = Precision::Within(Duration::from_millis(2));

/// Times hyper's header timeouts and keep-alive pings, on the loop's clock.
///
/// Like every timeout in this library, one passes only when the loop has handled all that had
/// arrived by then, so a stall causes no false one. It can be up to 2 ms late.
///
/// Its sleeps panic unless a loop polls them, so run hyper's connection on a loop.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timer;

/// The future that [`Timer`] gives hyper. It completes once the loop has caught up with its deadline.
struct TimeLimit {
    /// `None` for never.
    deadline: Option<Instant>,
    wake_up: Option<WakeUp>,
}

/// One of the loop's timeouts, which wakes a task at or before a [`TimeLimit`]'s deadline.
struct WakeUp {
    timeout: ArmedTimer<TimeoutId>,
    when: Instant,
}

/// Cancels the spare when it is dropped, even by a loop that never gets to run its deferred callbacks.
struct CancelSpare;

thread_local! {
    /// The wake-up of the time limit that was dropped last.
    ///
    /// hyper drops a limit and makes a later one for each request. Taking over the old wake-up saves
    /// cancelling one timeout and setting another. It costs one needless poll when the old timeout passes.
    static SPARE: Cell<Option<WakeUp>> = const { Cell::new(None) };
    /// A [`CancelSpare`] has been deferred, and has not been dropped yet.
    static WILL_CANCEL_SPARE: Cell<bool> = const { Cell::new(false) };
}

impl rt::Timer for Timer {
    fn sleep(&self, delay: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(TimeLimit { deadline: task::now().checked_add(delay), wake_up: None })
    }

    fn sleep_until(&self, when: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(TimeLimit { deadline: Some(when), wake_up: None })
    }

    fn now(&self) -> Instant {
        task::now()
    }
}

impl rt::Sleep for TimeLimit {}

impl Future for TimeLimit {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<()> {
        let Some(deadline) = self.deadline else { return Poll::Pending };
        task::with_context(|cx| {
            let caught_up = cx.caught_up();
            if caught_up >= deadline {
                return Poll::Ready(());
            }
            let existing = self.wake_up.take().or_else(take_spare);
            let usable = existing.filter(|wake_up| {
                let is_still_to_come = caught_up < wake_up.when;
                is_still_to_come
                    && wake_up.when <= deadline
                    && wake_up.timeout.will_wake(task.waker())
            });
            self.wake_up = usable.or_else(|| Some(WakeUp::set(cx, deadline, task.waker())));
            Poll::Pending
        })
    }
}

impl Drop for TimeLimit {
    fn drop(&mut self) {
        let Some(wake_up) = self.wake_up.take() else { return };
        // Only a running loop can cancel a spare later. Anywhere else, the wake-up is cancelled now.
        if !wake_up.timeout.home.is_closed() && scope::try_with_context(cancel_spare_soon).is_some()
        {
            _ = SPARE.try_with(|spare| spare.replace(Some(wake_up)));
        }
    }
}

impl WakeUp {
    fn set(cx: &mut crate::Context, when: Instant, waker: &Waker) -> WakeUp {
        let to_wake = waker.clone();
        let id = cx.set_timeout(when, SLACK, move |_| to_wake.wake());
        WakeUp { timeout: ArmedTimer { home: cx.handle(), id, waker: waker.clone() }, when }
    }
}

impl Cancel for TimeoutId {
    fn cancel(&self, home: &Handle) {
        let id = *self;
        scope::on_loop(home, move |cx| cx.cancel_timeout(id));
    }
}

#[inline]
fn take_spare() -> Option<WakeUp> {
    SPARE.try_with(Cell::take).ok().flatten()
}

/// Has the loop cancel the spare at the end of its batch, if no time limit has taken it by then.
#[inline]
fn cancel_spare_soon(cx: &mut crate::Context) {
    if !WILL_CANCEL_SPARE.get() {
        WILL_CANCEL_SPARE.set(true);
        let cancel = CancelSpare;
        cx.defer(move |_| drop(cancel));
    }
}

impl Drop for CancelSpare {
    fn drop(&mut self) {
        WILL_CANCEL_SPARE.set(false);
        drop(take_spare());
    }
}
