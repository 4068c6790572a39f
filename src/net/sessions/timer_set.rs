//! The timers that belong to one session. Time is an argument.
//!
//! The timers are kept with the session, and its loop has a timer only for the most urgent. So moving or
//! ending them all is one step.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::timer::TickSchedule;
use crate::{MissedTicks, Period, Precision, Tick};

/// A longer slack is cut to this, for ordering only.
const MAX_SLACK: Duration = Duration::from_secs(86_400);

/// What a session's timer builder has been told.
#[derive(Clone, Copy, Debug)]
pub(in crate::net) struct TimerOptions {
    pub(in crate::net) precision: Precision,
    pub(in crate::net) on_missed: MissedTicks,
    pub(in crate::net) start: Option<Instant>,
}

/// When a new timer fires.
pub(in crate::net) struct TimerPlan {
    /// `None` for a time that is further off than an `Instant` can hold.
    first: Option<Instant>,
    precision: Precision,
    /// `None` for a timer that fires once.
    schedule: Option<TickSchedule>,
}

/// What a session's loop must arm a timer for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::net) struct NextTimer {
    pub(in crate::net) at: Instant,
    pub(in crate::net) precision: Precision,
}

/// A session's timers, with ids of type `Id` and callbacks of type `F`.
pub(in crate::net) struct TimerSet<Id, F> {
    /// Each timer that can be cancelled, which includes a periodic timer that is running.
    timers: BTreeMap<Id, Timer<F>>,
    /// The timers that will fire, by the end of their slack. So a timer with slack never holds up one without.
    by_urgency: BTreeSet<(Instant, Id)>,
}

struct Timer<F> {
    /// `None` for a time that will never come.
    due: Option<Instant>,
    precision: Precision,
    schedule: Option<TickSchedule>,
    /// The deadline is the user's, and not a point of the schedule.
    is_rescheduled: bool,
    /// `None` while it is running.
    callback: Option<F>,
}

/// A timer that has been taken out to run.
pub(in crate::net) struct Fired<Id, F> {
    pub(in crate::net) callback: F,
    pub(in crate::net) tick: Tick<Id>,
}

impl TimerOptions {
    /// `precision` is the loop's default.
    pub(in crate::net) fn new(precision: Precision) -> TimerOptions {
        TimerOptions { precision, on_missed: MissedTicks::default(), start: None }
    }

    pub(in crate::net) fn at(self, when: Instant) -> TimerPlan {
        TimerPlan { first: Some(when), precision: self.precision, schedule: None }
    }

    pub(in crate::net) fn after(self, delay: Duration, now: Instant) -> TimerPlan {
        let first = self.start.unwrap_or(now).checked_add(delay);
        TimerPlan { first, precision: self.precision, schedule: None }
    }

    pub(in crate::net) fn every(self, period: Period, now: Instant) -> TimerPlan {
        let mut schedule = TickSchedule::new(period, self.on_missed);
        let first = self.start.or_else(|| now.checked_add(schedule.restart_from_now()));
        TimerPlan { first, precision: self.precision, schedule: Some(schedule) }
    }
}

impl<F> Timer<F> {
    /// The latest time at which the timer should fire.
    fn urgency(&self) -> Option<Instant> {
        let due = self.due?;
        match self.precision {
            Precision::Within(slack) => Some(due + slack.min(MAX_SLACK)),
            Precision::Standard | Precision::Exact => Some(due),
        }
    }
}

impl<Id: Copy + Ord, F> TimerSet<Id, F> {
    /// `id` must be new, and greater than those before it.
    pub(in crate::net) fn add(&mut self, id: Id, plan: TimerPlan, callback: F) {
        let TimerPlan { first, precision, schedule } = plan;
        let callback = Some(callback);
        let timer = Timer { due: None, precision, schedule, is_rescheduled: false, callback };
        self.timers.insert(id, timer);
        self.set_due(id, first);
    }

    /// Returns `None` if there is no such timer. Otherwise returns its callback, unless that is running.
    pub(in crate::net) fn cancel(&mut self, id: Id) -> Option<Option<F>> {
        self.set_due(id, None);
        Some(self.timers.remove(&id)?.callback)
    }

    /// Returns `false` if there is no such timer.
    pub(in crate::net) fn reschedule(&mut self, id: Id, when: Instant) -> bool {
        let Some(timer) = self.timers.get_mut(&id) else { return false };
        timer.is_rescheduled = true;
        self.set_due(id, Some(when));
        true
    }

    pub(in crate::net) fn next(&self) -> Option<NextTimer> {
        let (_, id) = self.by_urgency.first()?;
        let timer = self.timers.get(id)?;
        Some(NextTimer { at: timer.due?, precision: timer.precision })
    }

    /// Takes out the [next](Self::next) timer, if it is due. Give it to `put_back` after it has run.
    pub(in crate::net) fn pop_due(&mut self, now: Instant) -> Option<Fired<Id, F>> {
        let &(_, id) = self.by_urgency.first()?;
        let timer = self.timers.get_mut(&id)?;
        let armed = timer.due.filter(|&due| due <= now)?;
        let callback = timer.callback.take()?;
        let late = now - armed;
        let Some(schedule) = &mut timer.schedule else {
            self.cancel(id);
            return Some(Fired { callback, tick: Tick { id, due: armed, missed: 0, late } });
        };
        // A deadline that the user has set starts a new schedule, and is the tick's time however late it runs.
        let offsets = if std::mem::take(&mut timer.is_rescheduled) {
            schedule.restart();
            schedule.advance(Duration::ZERO)
        } else {
            schedule.advance(late)
        };
        self.set_due(id, armed.checked_add(offsets.next));
        let tick = Tick { id, due: armed + offsets.due, missed: offsets.missed, late };
        Some(Fired { callback, tick })
    }

    /// Returns the callback if the timer is spent, or was cancelled while it ran.
    pub(in crate::net) fn put_back(&mut self, fired: Fired<Id, F>) -> Option<F> {
        match self.timers.get_mut(&fired.tick.id) {
            Some(timer) => timer.callback.replace(fired.callback),
            None => Some(fired.callback),
        }
    }

    pub(in crate::net) fn is_empty(&self) -> bool {
        self.timers.is_empty()
    }

    pub(in crate::net) fn into_callbacks(self) -> impl Iterator<Item = F> {
        self.timers.into_values().filter_map(|timer| timer.callback)
    }

    fn set_due(&mut self, id: Id, due: Option<Instant>) {
        let Some(timer) = self.timers.get_mut(&id) else { return };
        if let Some(urgency) = timer.urgency() {
            self.by_urgency.remove(&(urgency, id));
        }
        // A time to which no slack can be added is as good as never.
        timer.due = due.filter(|due| due.checked_add(MAX_SLACK).is_some());
        if let Some(urgency) = timer.urgency() {
            self.by_urgency.insert((urgency, id));
        }
    }
}

impl<Id, F> Default for TimerSet<Id, F> {
    fn default() -> Self {
        TimerSet { timers: BTreeMap::new(), by_urgency: BTreeSet::new() }
    }
}
