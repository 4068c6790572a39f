//! When a periodic timer ticks.
//!
//! Ticks are due on a *grid*: at `start + n × period`. The next deadline is worked out from the grid
//! and not from the time at which a callback ran, so lateness does not add up.
//!
//! A timer that is a whole period late has passed more than one grid point, and [`MissedTicks`]
//! says what happens then. Here the timer was armed for point 1, and runs between points 3 and 4:
//!
//! ```text
//! grid      1---------2---------3---------4---------5
//!           armed                    now
//! Skip                          due       next              2 missed
//! Burst     due       next                                  0 missed
//! Restart                       due            next         2 missed, and a new grid from now
//! ```
//!
//! A [`Period`] is an exact fraction, so its gaps may differ by a nanosecond. A [`TickSchedule`]
//! remembers where in that pattern of gaps its timer is.

mod period;
mod ticks;

pub use period::Period;
pub use ticks::MissedTicks;
pub(crate) use ticks::TickSchedule;
