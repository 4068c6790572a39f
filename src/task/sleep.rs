//! Waiting for a time, on the loop's own timers.

use std::pin::Pin;
use std::task::{self, Poll, Waker, ready};
use std::time::{Duration, Instant, SystemTime};

use super::armed::{ArmedTimer, Cancel};
use super::budget::{self, BudgetCheck};
use super::executor;
use super::scope::{self, with_context};
use crate::{Context, Handle, Precision, RemoteTimer, TimerId};

/// Completes at a deadline, and never before. Dropping it cancels its timer.
///
/// It is `Send`, but must be polled by a punctual loop, and panics otherwise. For other runtimes
/// there is [`Handle::sleep`].
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Sleep {
    deadline: Deadline,
    /// `None` for the loop's default.
    precision: Option<Precision>,
    purpose: Purpose,
    /// The timer is set by the first poll that has to wait.
    timer: Option<ArmedTimer<SleepTimer>>,
    budget: BudgetCheck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Sleep,
    /// The limit of a `Timeout`. The loop never spins for one.
    TimeLimit,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Deadline {
    At(Instant),
    Date(SystemTime),
    /// The sleep was made outside any loop, so which clock it counts on is not known until it is polled.
    AfterFirstPoll(Duration),
    /// Later than an `Instant` can hold.
    Never,
}

/// A deadline that has passed.
pub(super) struct Expiry {
    /// The deadline. For a date, this is `now`.
    pub(super) due: Instant,
    pub(super) now: Instant,
}

#[derive(Debug)]
enum SleepTimer {
    Local(TimerId),
    /// The sleep was reset by code that could not borrow its loop's `Context`.
    Remote(RemoteTimer),
}

/// The waker in a timer's callback. If the loop shuts down before the timer fires, dropping this wakes the
/// task, so that another loop can time the sleep.
///
/// The waker is not taken out when the timer fires, because a bare `Waker` fits in the timer's entry, where
/// an `Option` of one would be boxed.
struct WakeAtShutdown(Waker);

/// Waits until `delay` has passed. That counts from this call, or if no loop is running on this
/// thread, from the first poll.
pub fn sleep(delay: Duration) -> Sleep {
    Sleep::new(Deadline::from_now(scope::loop_time(), delay))
}

/// Waits until `when`.
pub fn sleep_until(when: Instant) -> Sleep {
    Sleep::new(Deadline::At(when))
}

/// Waits until the wall clock reaches `when`, following it as
/// [`run_at_system_time`](crate::Context::run_at_system_time) does.
pub fn sleep_until_system_time(when: SystemTime) -> Sleep {
    Sleep::new(Deadline::Date(when))
}

impl Deadline {
    pub(super) fn after(start: Instant, delay: Duration) -> Deadline {
        start.checked_add(delay).map_or(Deadline::Never, Deadline::At)
    }

    /// `now` is the time on the caller's loop, if it has one.
    #[inline]
    fn from_now(now: Option<Instant>, delay: Duration) -> Deadline {
        match now {
            Some(now) => Deadline::after(now, delay),
            None => Deadline::AfterFirstPoll(delay),
        }
    }
}

impl Sleep {
    /// Sets the precision, in place of the loop's default.
    pub fn precision(mut self, precision: Precision) -> Sleep {
        self.precision = Some(precision);
        self.timer = None;
        self
    }

    /// Moves the deadline, even if it has passed. A task that is waiting for it then wakes at the new
    /// deadline, whichever callback or thread calls this.
    ///
    /// To reset a sleep from elsewhere, share it in a `RefCell` or a `Mutex`, and have the task borrow it only
    /// during each poll, with `poll_fn`. The same goes for an [`Interval`](super::Interval).
    pub fn reset(&mut self, when: Instant) {
        self.set_deadline(Deadline::At(when));
    }

    fn new(deadline: Deadline) -> Sleep {
        let budget = BudgetCheck::default();
        Sleep { deadline, precision: None, purpose: Purpose::Sleep, timer: None, budget }
    }

    pub(super) fn into_time_limit(self) -> Sleep {
        Sleep { purpose: Purpose::TimeLimit, ..self }
    }

    /// Like `reset`, to `delay` from now, counted as [`sleep`] counts.
    pub(super) fn reset_after(&mut self, delay: Duration) {
        let now = match &self.timer {
            Some(timer) => Some(timer.home.now()),
            None => scope::loop_time(),
        };
        self.set_deadline(Deadline::from_now(now, delay));
    }

    /// Changes the deadline. A timer that is set moves to the new deadline if that is an instant, and is
    /// otherwise cancelled.
    pub(super) fn set_deadline(&mut self, deadline: Deadline) {
        self.deadline = deadline;
        let Some(timer) = self.timer.take() else { return };
        let Deadline::At(when) = deadline else { return };
        if let SleepTimer::Local(id) = timer.id
            && scope::try_with_context(|cx| cx.reschedule(id, when)) == Some(true)
        {
            self.timer = Some(timer);
        } else {
            self.timer = self.arm_remotely(&timer.home, when, &timer.waker);
        }
    }

    /// Like `poll_expiry`, but completing counts against the task's budget.
    pub(super) fn poll_budgeted(&mut self, task: &task::Context<'_>) -> Poll<Expiry> {
        let expiry = ready!(self.poll_expiry(task.waker()));
        ready!(self.budget.poll_proceed(task));
        budget::spend();
        Poll::Ready(expiry)
    }

    /// Waits for the deadline. This spends none of the task's budget.
    pub(super) fn poll_expiry(&mut self, waker: &Waker) -> Poll<Expiry> {
        let now = with_context(|cx| cx.now());
        if let Deadline::AfterFirstPoll(delay) = self.deadline {
            self.deadline = Deadline::after(now, delay);
        }
        let (due, has_passed) = match self.deadline {
            Deadline::At(when) => (when, now >= when),
            Deadline::Date(date) => (now, with_context(|cx| cx.system_time()) >= date),
            Deadline::AfterFirstPoll(_) | Deadline::Never => return Poll::Pending,
        };
        if has_passed {
            self.timer = None;
            return Poll::Ready(Expiry { due, now });
        }
        // A date's timer is never kept: it may have fired already, and the clock have been set back since.
        let keeps_timer = matches!(self.deadline, Deadline::At(_))
            && self.timer.as_ref().is_some_and(|timer| timer.will_wake(waker));
        if !keeps_timer {
            self.timer = Some(with_context(|cx| self.arm(cx, due, waker)));
        }
        Poll::Pending
    }

    /// Sets a timer for `when`, or for the date if the deadline is one.
    #[inline]
    fn arm(&self, cx: &mut Context, when: Instant, waker: &Waker) -> ArmedTimer<SleepTimer> {
        let mut builder = cx.timer();
        if let Some(precision) = self.precision {
            builder = builder.precision(precision);
        }
        if self.purpose == Purpose::TimeLimit {
            builder = builder.without_spinning();
        }
        let wake = timer_callback(waker);
        let id = match self.deadline {
            Deadline::Date(date) => builder.at_system_time(date, wake),
            _ => builder.at(when, wake),
        };
        ArmedTimer { home: cx.handle(), id: SleepTimer::Local(id), waker: waker.clone() }
    }

    /// Returns `None` if the loop has shut down. The task has then been woken already.
    fn arm_remotely(
        &self,
        home: &Handle,
        when: Instant,
        waker: &Waker,
    ) -> Option<ArmedTimer<SleepTimer>> {
        let mut builder = home.timer();
        if let Some(precision) = self.precision {
            builder = builder.precision(precision);
        }
        let timer = builder.at(when, timer_callback(waker)).ok()?;
        Some(ArmedTimer { home: home.clone(), id: SleepTimer::Remote(timer), waker: waker.clone() })
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<()> {
        ready!(self.poll_budgeted(task));
        Poll::Ready(())
    }
}

impl Cancel for SleepTimer {
    #[inline]
    fn cancel(&self, home: &Handle) {
        match *self {
            SleepTimer::Local(id) => scope::on_loop(home, move |cx| _ = cx.cancel(id)),
            SleepTimer::Remote(ref timer) => _ = timer.cancel(),
        }
    }
}

#[inline]
fn timer_callback(waker: &Waker) -> impl FnOnce(&mut Context) + Send + use<> {
    let waker = WakeAtShutdown(waker.clone());
    move |cx| executor::wake_now(cx, |_| waker.wake())
}

impl WakeAtShutdown {
    fn wake(&self) {
        self.0.wake_by_ref();
    }
}

impl Drop for WakeAtShutdown {
    fn drop(&mut self) {
        if Handle::current().is_some_and(|home| home.is_closed()) {
            self.wake();
        }
    }
}
