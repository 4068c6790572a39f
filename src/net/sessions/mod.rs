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
