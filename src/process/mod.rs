//! Child processes, on Unix: their exit and their pipes as loop callbacks.
//!
//! Configure a child with [`std::process::Command`], and start it with [`spawn`]. With the `task` feature,
//! `task::Child` does the same for futures.
//!
//! Each child has a thread, which spawns it, sleeps until it exits, and reaps it. So no loop waits for a
//! `fork` or an `exec`, no child is left as a zombie, and children that the program starts by other means
//! keep their statuses. No `SIGCHLD` handler is installed.
//!
//! # What a child inherits
//!
//! A child starts with no signal blocked. On Linux it does not inherit a loop's pinning or priority either:
//!
//! | setting | the child has |
//! | --- | --- |
//! | CPUs | those that the loop had before its pool pinned it, and those of the main thread |
//! | a real-time policy | the normal policy |
//! | a negative nice value | 0 |
//! | timer slack | at least the default of 50 µs |
//!
//! Under a seccomp filter, as in Docker, only the library's own pinning and priorities are undone, since a filter
//! may kill a process that changes its scheduling.
//!
//! # Other code that reaps
//!
//! If the program ignores `SIGCHLD`, or sets `SA_NOCLDWAIT`, a spawn fails with `Unsupported`, and a child that is
//! already running gives an error when it exits. If the program reaps any child, as `waitpid(-1)` does, a child
//! may give an error instead of its status, and a signal sent at that moment could reach a reused id.
//!
//! # Costs
//!
//! A child's thread has a stack of 256 KiB. Four children are spawned at a time. The first spawn after ten idle
//! seconds starts a thread from the loop, as a blocking job does.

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
pub use event::{ChildEvent, OutputStream};
pub use signal::Signal;
