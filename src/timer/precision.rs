//! How closely a timer keeps to its deadline.

use std::time::Duration;

/// How closely a timer keeps to its deadline. None of these ever fires early.
///
/// Choose one for a timer with [`TimerBuilder::precision`](crate::TimerBuilder::precision), or for all
/// of a loop's timers with [`Builder::precision`](crate::Builder::precision).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Stops sleeping, and starting callbacks, a little before the deadline, and spins out the rest. Most
    /// timers are then on time to the microsecond. The spin is 200 µs at most, and takes at most 2% of a core.
    ///
    /// Deadlines are *dense* while the loop fires timers more often than every 200 µs on average. The loop
    /// then does not spin, and a timer may wait up to 100 µs to share a wake-up with the next. So 100,000
    /// deadlines a second cost about 10,000 wake-ups. A timer that was armed less than 500 µs before does not
    /// wait for that, unless 64 or more are due in those 100 µs.
    #[default]
    Standard,
    /// Like `Standard`, but early enough that nearly all timers are on time: up to 1 ms early, within
    /// the loop's [spin budget](crate::Builder::spin_budget). It never waits to share a wake-up.
    ///
    /// On a core that busy threads share, it is little earlier than `Standard`, because spinning there costs
    /// the thread its turn.
    Exact,
    /// May be up to this much late, so that many timers share one wake-up. The loop never spins for it,
    /// and timers of the other precisions go ahead of it.
    ///
    /// The deadline is rounded up to a multiple of 2ⁿ nanoseconds. That step is the largest that fits in three
    /// quarters of the slack, up to about a second, and the last quarter is left for the wake-up. These timers
    /// fire in the order of their rounded deadlines. A periodic one whose slack is over its period skips ticks,
    /// unless it is set to [`Burst`](crate::MissedTicks::Burst).
    Within(Duration),
}
