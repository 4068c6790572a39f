//! When a periodic timer ticks.

use std::time::Duration;

use super::{Due, Next, Time};

/// What a periodic timer does when it is a whole period late, or more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MissedTicks {
    /// Fires once, for the newest grid point passed, and stays on the grid.
    #[default]
    Skip,
    /// Fires for every grid point passed, one per timer pass, until it has caught up.
    Burst,
    /// Fires once, like `Skip`, then starts a new grid from that moment.
    Restart,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub(crate) period: Duration,
    pub(crate) on_missed: MissedTicks,
}

/// One tick, and when the one after it comes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub(crate) due: Time,
    pub(crate) missed: u64,
    pub(crate) next: Next,
}

impl Grid {
    #[inline]
    pub(crate) fn step(self, timer: Due, now: Time) -> Step {
        let due = timer.deadline;
        if self.period.is_zero() {
            return Step { due, missed: 0, next: Next::NextTurn(now) };
        }
        let late = now.since(due);
        if late < self.period || timer.rescheduled || self.on_missed == MissedTicks::Burst {
            return Step { due, missed: 0, next: Next::At(due + self.period) };
        }
        // Both fit: `late` came from 64 bits, and the period is no longer.
        let (late, period) = (late.as_nanos() as u64, self.period.as_nanos() as u64);
        let due = now - Duration::from_nanos(late % period);
        let start = if self.on_missed == MissedTicks::Restart { now } else { due };
        Step { due, missed: late / period, next: Next::At(start + self.period) }
    }
}
