//! A timer's callback: one-shot, periodic, or either of those with a warm-up hook.
//!
//! A one-shot closure is stored in its timer's entry if it has up to 8 bytes, or 16 that include a pointer.
//! A larger one is boxed.

use std::any::type_name;
use std::time::{Duration, Instant};

use smallbox::SmallBox;

use super::warm_up::WarmUp;
use crate::event_loop::callback::{Named, Once, RunOnce};
use crate::event_loop::recorder::SpanKind;
use crate::event_loop::{AfterPanic, Context, PanicEnds, TimerId};
use crate::timer::{Due, Rearm, TickSchedule, Time};

/// One firing of a periodic or reusable timer. A session's timers have their own type of `Id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tick<Id = TimerId> {
    /// The timer, for cancelling or rescheduling it.
    pub id: Id,
    /// The schedule point that this tick is for. If ticks were skipped, it is the newest of them.
    pub due: Instant,
    /// How many schedule points were skipped since the tick before.
    pub missed: u64,
    /// How long after the timer came due this callback began.
    ///
    /// After a stall it counts from the first tick that was skipped, so it is the whole delay, which
    /// the time since [`due`](Self::due) is not. It includes the slack that a `Within` timer used, which
    /// [`Lateness`](crate::Lateness) leaves out.
    pub late: Duration,
}

/// What a timer does when it is due.
pub(in crate::event_loop) trait Fire: Named {
    /// Calls the user's closure, but not before the timer's firing time. Returns when to fire again, if ever.
    fn fire(&mut self, cx: &mut Context, firing: Firing) -> Option<Rearm>;

    fn warm_up(&self) -> Option<&WarmUp> {
        None
    }
}

/// Sixteen bytes inline keep a timer within 80 bytes, id and all.
pub(in crate::event_loop) type TimerCallback = SmallBox<dyn Fire, [u64; 2]>;

/// The occasion on which a timer is fired.
#[derive(Clone, Copy)]
pub(in crate::event_loop) struct Firing {
    pub(super) id: TimerId,
    pub(super) due: Due,
    /// The time. After a spin it is the deadline, which is just ahead of the clock.
    pub(super) now: Time,
    /// Where a periodic timer's schedule is laid from, if not from the timer's own start.
    pub(super) grid_origin: Option<Time>,
}

/// The callback of a periodic or reusable timer.
pub(super) struct Periodic<F> {
    pub(super) schedule: TickSchedule,
    pub(super) f: F,
}

/// A timer's callback, with its warm-up hook.
pub(super) struct WithWarmUp {
    pub(super) hook: WarmUp,
    pub(super) timer: TimerCallback,
}

impl Firing {
    #[inline]
    pub(in crate::event_loop) fn new(id: TimerId, due: Due, now: Time) -> Firing {
        Firing { id, due, now: now.max(due.firing_time), grid_origin: None }
    }
}

impl<F: FnOnce(&mut Context)> Fire for Once<F> {
    fn fire(&mut self, cx: &mut Context, firing: Firing) -> Option<Rearm> {
        // A one-shot timer is spent from the moment it starts, so its own callback cannot reschedule it.
        cx.timers.remove(&cx.shared, firing.id);
        cx.timers.wait_out(&cx.shared.clock, firing.due);
        self.run(cx);
        None
    }
}

impl<F: FnMut(&mut Context, Tick)> Fire for Periodic<F> {
    fn fire(&mut self, cx: &mut Context, firing: Firing) -> Option<Rearm> {
        let point = match firing.grid_origin {
            Some(origin) => {
                self.schedule.take_aligned_tick(origin, firing.due.deadline, firing.now)
            }
            None => self.schedule.take_tick(firing.due, firing.now),
        };
        let due = cx.shared.clock.instant_of(point.due);
        cx.timers.wait_out(&cx.shared.clock, firing.due);
        let late = cx.timers.fired_at().since(firing.due.deadline);
        let tick = Tick { id: firing.id, due, missed: point.missed, late };
        let ends = PanicEnds::Timer(firing.id);
        match cx.run_or_ask_hook(SpanKind::Timer, ends, type_name::<F>, |cx| (self.f)(cx, tick)) {
            AfterPanic::Keep => Some(point.next),
            AfterPanic::Remove => None,
        }
    }
}

impl<F> Named for Periodic<F> {
    fn name(&self) -> &'static str {
        type_name::<F>()
    }
}

impl Fire for WithWarmUp {
    fn fire(&mut self, cx: &mut Context, firing: Firing) -> Option<Rearm> {
        self.hook.note_firing(firing.due.deadline);
        self.timer.fire(cx, firing)
    }

    fn warm_up(&self) -> Option<&WarmUp> {
        Some(&self.hook)
    }
}

impl Named for WithWarmUp {
    fn name(&self) -> &'static str {
        self.timer.name()
    }
}
