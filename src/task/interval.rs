//! Ticks to await.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use super::sleep::Deadline;
use super::{Sleep, sleep, sleep_until, yield_now};
use crate::timer::Grid;
use crate::{MissedTicks, Precision};

/// Ticks on a grid, as a periodic timer does. A tick is missed if it is awaited a period late.
#[derive(Debug)]
#[must_use = "it does nothing unless `tick` is awaited"]
pub struct Interval {
    grid: Grid,
    next: Sleep,
}

/// One tick of an [`Interval`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IntervalTick {
    /// The grid point that this tick is for.
    pub due: Instant,
    /// How many grid points were skipped since the tick before.
    pub missed: u64,
}

/// Ticks every `period`, starting one period from now. A zero period means once a turn.
pub fn interval(period: Duration) -> Interval {
    Interval { grid: Grid { period, on_missed: MissedTicks::default() }, next: sleep(period) }
}

/// Ticks at `start`, and then every `period`.
pub fn interval_at(start: Instant, period: Duration) -> Interval {
    Interval { next: sleep_until(start), ..interval(period) }
}

impl Interval {
    /// Sets the precision, in place of the loop's default.
    pub fn precision(self, precision: Precision) -> Interval {
        Interval { next: self.next.precision(precision), ..self }
    }

    /// Chooses what happens after a stall.
    pub fn on_missed(mut self, rule: MissedTicks) -> Interval {
        self.grid.on_missed = rule;
        self
    }

    /// Waits for the next tick. If this future is dropped first, no tick is lost.
    pub async fn tick(&mut self) -> IntervalTick {
        if self.grid.period.is_zero() {
            yield_now().await;
        }
        let (start, now) = poll_fn(|task| self.next.poll_budgeted(task)).await;
        let tick = self.grid.late_by(now - start);
        self.next.set(Deadline::after(start, tick.next));
        IntervalTick { due: start + tick.due, missed: tick.missed }
    }
}
