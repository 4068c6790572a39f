//! Child processes, on Unix: their exit and their pipes as loop callbacks.
//!
//! Configure a child with [`std::process::Command`], and start it with [`spawn`]. With the `task` feature,
//! `task::Child` does the same for futures.
//!
//! Each child has a thread, which spawns it, sleeps until it exits, and reaps it. So no loop waits for a
//! `fork` or an `exec`, no child is left as a zombie, and children that the program starts by other means
//! keep their statuses. No `SIGCHLD` handler is installed.

// For callbacks and futures alike: `keeper` is the child's thread, and `pid` lets others `signal` the child.
// For callbacks: `child` and `event` are the API, and `driver` joins `input` and `output` to a loop.

mod child;
mod driver;
mod event;
mod input;
pub(crate) mod keeper;
mod output;
pub(crate) mod pid;
mod signal;

pub use child::{Child, spawn};
pub use event::{ChildEvent, Stream};
pub use signal::Signal;
