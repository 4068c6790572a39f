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

/// A tick that ran late, in distances from the grid point that it was armed for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LateTick {
    pub(crate) due: Duration,
    pub(crate) missed: u64,
    pub(crate) next: Duration,
}

impl Grid {
    #[inline]
    pub(crate) fn step(self, timer: Due, now: Time) -> Step {
        let start = timer.deadline;
        let tick = self.late_by(if timer.rescheduled { Duration::ZERO } else { now.since(start) });
        let next =
            if self.period.is_zero() { Next::NextTurn(now) } else { Next::At(start + tick.next) };
        Step { due: start + tick.due, missed: tick.missed, next }
    }

    #[inline]
    pub(crate) fn late_by(self, late: Duration) -> LateTick {
        if self.period.is_zero() {
            return LateTick { due: Duration::ZERO, missed: 0, next: late };
        }
        if late < self.period || self.on_missed == MissedTicks::Burst {
            return LateTick { due: Duration::ZERO, missed: 0, next: self.period };
        }
        let (nanos, period) = (late.as_nanos(), self.period.as_nanos());
        let due = late - Duration::from_nanos((nanos % period) as u64);
        let start = if self.on_missed == MissedTicks::Restart { late } else { due };
        LateTick { due, missed: (nanos / period) as u64, next: start.saturating_add(self.period) }
    }
}
