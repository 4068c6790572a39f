//! Moving a periodic timer from one tick to the next.

use std::time::Duration;

use super::period::Period;
use crate::timer::queue::{Due, Rearm};
use crate::timer::time::Time;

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

/// What a periodic timer needs to find its next deadline from the one that is armed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TickSchedule {
    pub(crate) period: Period,
    pub(crate) on_missed: MissedTicks,
    /// The [phase](Period::phase_of) of the tick that is armed, which decides how the next gap is rounded.
    phase: u32,
}

/// The tick that a timer fires for, and the one after it, as times on the loop's clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TickTimes {
    pub(crate) due: Time,
    /// How many grid points before `due` were skipped.
    pub(crate) missed: u64,
    pub(crate) next: Rearm,
}

/// Like [`TickTimes`], but as distances from the grid point that the timer was armed for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TickOffsets {
    pub(crate) due: Duration,
    pub(crate) missed: u64,
    pub(crate) next: Duration,
}

impl TickSchedule {
    pub(crate) fn new(period: Period, on_missed: MissedTicks) -> TickSchedule {
        TickSchedule { period, on_missed, phase: 0 }
    }

    /// Starts a new grid at the tick that is armed next.
    pub(crate) fn restart(&mut self) {
        self.phase = 0;
    }

    /// Starts a new grid now, and returns the time to its first tick.
    pub(crate) fn restart_from_now(&mut self) -> Duration {
        self.phase = self.period.phase_of(1);
        self.period.between(0, 1)
    }

    /// Moves to the first tick that is at least `time` after the grid's origin, and returns how much
    /// later than `time` that is.
    pub(crate) fn seek(&mut self, time: Duration) -> Duration {
        if self.period.is_zero() {
            return Duration::ZERO;
        }
        let tick = match time.checked_sub(Duration::from_nanos(1)) {
            Some(just_before) => self.period.last_within(0, just_before) + 1,
            None => 0,
        };
        self.phase = self.period.phase_of(tick);
        self.period.between(0, tick).saturating_sub(time)
    }

    /// Moves past the tick of a timer that fires at `now`.
    ///
    /// A deadline that `reschedule` set starts a new grid, and is the tick's due time however late it runs.
    #[inline]
    pub(crate) fn take_tick(&mut self, timer: Due, now: Time) -> TickTimes {
        let armed = timer.deadline;
        let offsets = if timer.rescheduled {
            self.restart();
            self.advance(Duration::ZERO)
        } else {
            self.advance(now.since(armed))
        };
        let next = if self.period.is_zero() {
            Rearm::NextTurn(now)
        } else {
            Rearm::At(armed + offsets.next)
        };
        TickTimes { due: armed + offsets.due, missed: offsets.missed, next }
    }

    /// Like [`take_tick`](Self::take_tick), for a timer whose grid is laid from `origin`. Such a timer
    /// never leaves its grid, so `Restart` becomes `Skip`. The period must not be zero.
    pub(crate) fn take_aligned_tick(
        &mut self,
        origin: Time,
        deadline: Time,
        now: Time,
    ) -> TickTimes {
        if self.on_missed == MissedTicks::Restart {
            self.on_missed = MissedTicks::Skip;
        }
        self.seek(deadline.since(origin));
        let offsets = self.advance(now.since(deadline));
        let next = Rearm::At(deadline + offsets.next);
        TickTimes { due: deadline + offsets.due, missed: offsets.missed, next }
    }

    /// Moves past the tick that is armed, which runs `late` after its time.
    #[inline]
    pub(crate) fn advance(&mut self, late: Duration) -> TickOffsets {
        if self.period.is_zero() {
            return TickOffsets { due: Duration::ZERO, missed: 0, next: late };
        }
        let armed = u128::from(self.phase);
        let gap = self.period.between(armed, armed + 1);
        if late < gap || self.on_missed == MissedTicks::Burst {
            self.phase = self.period.phase_of(armed + 1);
            return TickOffsets { due: Duration::ZERO, missed: 0, next: gap };
        }
        let newest = self.period.last_within(armed, late);
        let next = if self.on_missed == MissedTicks::Restart {
            late.saturating_add(self.restart_from_now())
        } else {
            self.phase = self.period.phase_of(newest + 1);
            self.period.between(armed, newest + 1)
        };
        let missed = (newest - armed) as u64;
        TickOffsets { due: self.period.between(armed, newest), missed, next }
    }
}
