//! Ticks to await.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::sleep::{Deadline, Expiry, Sleep, sleep, sleep_until};
use crate::timer::TickSchedule;
use crate::{MissedTicks, Period, Precision};

/// Ticks on a schedule, as a periodic timer does. A tick is missed if it is awaited a period late.
///
/// Make one with [`interval`] or [`interval_at`]. It is also a `Stream` of its ticks, which never ends.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let period = Duration::from_millis(20);
/// punctual::EventLoop::builder().virtual_time().build()?.block_on(async {
///     let mut frames = punctual::task::interval(period);
///     let (first, second) = (frames.tick().await, frames.tick().await);
///     assert_eq!(second.due - first.due, period);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing unless `tick` is awaited"]
pub struct Interval {
    schedule: TickSchedule,
    next: Sleep,
    /// The task has yielded since the last tick. With a zero period, it must do so before each.
    has_yielded: bool,
}

/// One tick of an [`Interval`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IntervalTick {
    /// When this tick was due.
    pub due: Instant,
    /// How many ticks were skipped since the one before.
    pub missed: u64,
    /// How long after it came due it was taken, as for [`Tick::late`](crate::Tick::late).
    pub late: Duration,
}

/// Ticks every `period`, starting one period from now.
///
/// The period is a `Duration`, or a [`Period`] for an exact ratio. A zero period means once a turn.
pub fn interval(period: impl Into<Period>) -> Interval {
    let mut schedule = TickSchedule::new(period.into(), MissedTicks::default());
    let next = sleep(schedule.restart_from_now());
    Interval { schedule, next, has_yielded: false }
}

/// Ticks at `start`, and then every `period`.
pub fn interval_at(start: Instant, period: impl Into<Period>) -> Interval {
    let schedule = TickSchedule::new(period.into(), MissedTicks::default());
    Interval { schedule, next: sleep_until(start), has_yielded: false }
}

impl Interval {
    /// Sets the precision, in place of the loop's default.
    pub fn precision(self, precision: Precision) -> Interval {
        Interval { next: self.next.precision(precision), ..self }
    }

    /// Chooses what happens after a stall.
    pub fn on_missed(mut self, rule: MissedTicks) -> Interval {
        self.schedule.on_missed = rule;
        self
    }

    /// Waits for the next tick. If this future is dropped first, no tick is lost.
    pub async fn tick(&mut self) -> IntervalTick {
        poll_fn(|task| self.poll_tick(task)).await
    }

    /// Restarts the schedule, with the next tick one period from now.
    pub fn reset(&mut self) {
        self.next.reset_after(self.schedule.restart_from_now());
    }

    /// Restarts the schedule, with the next tick at `when`.
    pub fn reset_at(&mut self, when: Instant) {
        self.schedule.restart();
        self.next.reset(when);
    }

    fn poll_tick(&mut self, task: &mut Context<'_>) -> Poll<IntervalTick> {
        if self.schedule.period.is_zero() && !self.has_yielded {
            self.has_yielded = true;
            task.waker().wake_by_ref();
            return Poll::Pending;
        }
        let Expiry { due: start, now } = ready!(self.next.poll_budgeted(task));
        let late = now - start;
        let tick = self.schedule.advance(late);
        self.next.set_deadline(Deadline::after(start, tick.next));
        self.has_yielded = false;
        Poll::Ready(IntervalTick { due: start + tick.due, missed: tick.missed, late })
    }
}

impl futures_core::Stream for Interval {
    type Item = IntervalTick;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<IntervalTick>> {
        self.poll_tick(task).map(Some)
    }
}
