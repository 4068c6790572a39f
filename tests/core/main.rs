//! The core's promises, one test each.

#[path = "../common/mod.rs"]
mod common;

mod blocking;
mod calls;
mod cancelled;
mod dates;
mod deferring;
mod fairness;
mod panics;
mod periodic;
mod pool;
mod remote_timers;
mod shutdown;
mod stats;
mod steps;
mod tasks;
mod timeouts;
mod timers;
mod waiting;
mod warming_up;
mod watches;
