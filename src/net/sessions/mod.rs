//! What TCP and UDP servers have in common: keeping sessions, calling them, and shutting them down.

mod cell;
mod done;
mod make;
mod pass;
mod table;
mod timer_set;
mod visits;

pub(super) use cell::{Called, SessionCell};
pub(super) use done::{Busy, Done};
pub use make::{LocalSessionFactory, SessionFactory};
pub(super) use pass::Pass;
pub(super) use table::Table;
pub(super) use timer_set::{NextTimer, TimerOptions, TimerPlan, TimerSet};
pub(super) use visits::VisitCursor;

/// The error of a session that has no `restore` of its own.
pub(super) fn cannot_restore() -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::Unsupported, "the session's type has no `restore`")
}
