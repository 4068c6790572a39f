//! A timer's options, and how they become an armed timer. Both public builders are made of this.
//!
//! Arming has two halves. The deadline is worked out at once, on the caller's thread, so that a delay
//! counts from the call. The result is an [`Arm`], which must run on the loop: `TimerBuilder` calls it
//! straight away, and `RemoteTimerBuilder` posts it.

use std::time::{Duration, Instant, SystemTime};

use super::callback::{Periodic, TimerCallback};
use super::dated;
use crate::event_loop::clock::Clock;
use crate::event_loop::{Context, TimerId};
use crate::timer::{MissedTicks, Period, Precision, TickSchedule, Time};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Options {
    /// `None` for the loop's default.
    pub(super) precision: Option<Precision>,
    pub(super) on_missed: MissedTicks,
    /// The first tick, or what a delay counts from. `None` to go by the time of the call.
    pub(super) start: Option<Instant>,
    pub(super) alignment: Alignment,
}

/// What a periodic timer's schedule is laid on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Alignment {
    /// The timer's own start.
    #[default]
    Start,
    /// The Unix epoch, by the wall clock.
    SystemTime,
}

/// Puts a callback in the loop's queue, for a time that has been chosen already.
pub(super) trait Arm:
    FnOnce(&mut Context, TimerCallback) -> TimerId + Send + 'static
{
}

impl<F: FnOnce(&mut Context, TimerCallback) -> TimerId + Send + 'static> Arm for F {}

impl Options {
    #[inline]
    pub(super) fn at(self, clock: &Clock, when: Instant) -> impl Arm + use<> {
        self.at_deadline(clock.time_of(when))
    }

    #[inline]
    pub(super) fn after(self, clock: &Clock, delay: Duration) -> impl Arm + use<> {
        self.at_deadline(self.deadline_after(clock, delay))
    }

    pub(super) fn at_system_time(self, when: SystemTime) -> impl Arm + use<> {
        let precision = self.precision;
        move |cx: &mut Context, callback| dated::arm_at_date(cx, when, precision, callback)
    }

    /// Returns the way to arm a periodic timer, and its callback.
    pub(super) fn every<F>(
        self,
        clock: &Clock,
        period: Period,
        f: F,
    ) -> (impl Arm + use<F>, Periodic<F>)
    where
        F: 'static,
    {
        let mut schedule = TickSchedule::new(period, self.on_missed);
        // For an aligned timer, this is only the earliest that its first tick may be.
        let first = match (self.start, self.alignment) {
            (Some(start), _) => clock.time_of(start),
            (None, Alignment::Start) => clock.now() + schedule.restart_from_now(),
            (None, Alignment::SystemTime) => clock.now(),
        };
        let is_aligned = self.alignment == Alignment::SystemTime && !schedule.period.is_zero();
        let precision = self.precision;
        let arm = move |cx: &mut Context, callback| {
            if is_aligned {
                dated::arm_aligned(cx, first, schedule, precision, callback)
            } else {
                cx.timers.arm(&cx.shared, first, precision, callback)
            }
        };
        (arm, Periodic { schedule, f })
    }

    #[inline]
    pub(super) fn deadline_after(self, clock: &Clock, delay: Duration) -> Time {
        let start = match self.start {
            Some(start) => clock.time_of(start),
            None => clock.now(),
        };
        start + delay
    }

    #[inline]
    fn at_deadline(self, deadline: Time) -> impl Arm + use<> {
        let precision = self.precision;
        #[inline(always)]
        move |cx: &mut Context, callback| cx.timers.arm(&cx.shared, deadline, precision, callback)
    }
}
