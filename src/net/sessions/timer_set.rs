//! The timers that belong to one connection. Time is an argument.
//!
//! The timers are kept with the connection, and its loop has a timer only for the first. So moving or
//! ending them all is one step.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use crate::MissedTicks;
use crate::timer::TickSchedule;

/// Identifies one of a connection's timers, for [`Connection::cancel`](super::Connection::cancel).
///
/// It stays valid when the connection moves, and is never reused. Dropping it does not cancel the
/// timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionTimer(u64);

/// A connection's timers, with callbacks of type `F`.
pub(super) struct TimerSet<F> {
    /// The timers that will fire, in order.
    waiting: BTreeMap<(Instant, ConnectionTimer), Waiting<F>>,
    /// The deadline of each timer that can be cancelled, which includes a periodic timer that is running.
    /// `None` is for a time that will never come.
    deadlines: BTreeMap<ConnectionTimer, Option<Instant>>,
}

struct Waiting<F> {
    period: Option<Duration>,
    callback: F,
}

/// A timer that has been taken out to run.
pub(super) struct Fired<F> {
    pub(super) callback: F,
    id: ConnectionTimer,
    due: Instant,
    period: Option<Duration>,
}

impl<F> TimerSet<F> {
    pub(super) fn add(
        &mut self,
        when: Option<Instant>,
        period: Option<Duration>,
        callback: F,
    ) -> ConnectionTimer {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = ConnectionTimer(crate::platform::next_id(&NEXT));
        self.schedule(id, when, Waiting { period, callback });
        id
    }

    /// Returns `None` if there is no such timer. Otherwise returns its callback, unless that is running.
    pub(super) fn cancel(&mut self, id: ConnectionTimer) -> Option<Option<F>> {
        let when = self.deadlines.remove(&id)?;
        let waiting = when.and_then(|when| self.waiting.remove(&(when, id)));
        Some(waiting.map(|waiting| waiting.callback))
    }

    pub(super) fn first_deadline(&self) -> Option<Instant> {
        let (&(when, _), _) = self.waiting.first_key_value()?;
        Some(when)
    }

    /// Takes out the first timer, if it is due. Give it to `put_back` after it has run.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Fired<F>> {
        let first = self.waiting.first_entry()?;
        let &(due, id) = first.key();
        if due > now {
            return None;
        }
        let Waiting { period, callback } = first.remove();
        if period.is_none() {
            self.deadlines.remove(&id);
        }
        Some(Fired { callback, id, due, period })
    }

    /// Schedules a periodic timer again, or else returns the callback. `now` is when the callback began.
    pub(super) fn put_back(&mut self, fired: Fired<F>, now: Instant) -> Option<F> {
        let Fired { callback, id, due, period } = fired;
        let Some(period) = period else { return Some(callback) };
        let was_cancelled = !self.deadlines.contains_key(&id);
        if was_cancelled {
            return Some(callback);
        }
        let tick = TickSchedule::new(period.into(), MissedTicks::Skip).advance(now - due);
        self.schedule(id, due.checked_add(tick.next), Waiting { period: Some(period), callback })
    }

    pub(super) fn into_callbacks(self) -> impl ExactSizeIterator<Item = F> {
        self.waiting.into_values().map(|waiting| waiting.callback)
    }

    /// Returns the callback if its time will never come.
    fn schedule(
        &mut self,
        id: ConnectionTimer,
        when: Option<Instant>,
        timer: Waiting<F>,
    ) -> Option<F> {
        self.deadlines.insert(id, when);
        let Some(when) = when else { return Some(timer.callback) };
        self.waiting.insert((when, id), timer);
        None
    }
}

impl<F> Default for TimerSet<F> {
    fn default() -> Self {
        TimerSet { waiting: BTreeMap::new(), deadlines: BTreeMap::new() }
    }
}
