//! The arithmetic of timers. Nothing here does I/O or reads a clock: time is an argument.

mod arena;
mod entries;
mod grid;
mod near;
mod precision;
mod queue;
mod spin;
#[cfg(test)]
mod tests;
mod time;
mod wheel;

pub(crate) use entries::Key;
pub(crate) use grid::Grid;
pub use grid::MissedTicks;
pub use precision::Precision;
pub(crate) use queue::{Due, Next, TimerQueue};
pub(crate) use spin::Spinner;
pub(crate) use time::Time;
