//! The logic of timers. Nothing here does I/O, reads a clock or runs a callback: time is an argument.
//!
//! | module | the question that it answers |
//! | --- | --- |
//! | `time`, `precision` | When is a timer due, and how closely must it keep to that? |
//! | `queue` | Which timer fires next? |
//! | `schedule` | When is a periodic timer's next tick? |
//! | `wake_policy` | Should the loop sleep, spin or start a callback, so that the next timer is on time? |
//!
//! Each imports only from those above it. `event_loop` joins them to a clock and to the user's closures.

mod precision;
mod queue;
mod schedule;
mod time;
mod wake_policy;

pub use precision::Precision;
pub(crate) use queue::{ClockMode, Due, Key, Rearm, TimerQueue};
pub(crate) use schedule::TickSchedule;
pub use schedule::{MissedTicks, Period};
pub(crate) use time::Time;
pub(crate) use wake_policy::{
    Deadlines, SHARING_WINDOW, SchedulingClass, SpinFor, WaitMode, WaitPlan, WakePolicy, WarmUpTime,
};
