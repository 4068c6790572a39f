//! Why a timer was late: a cause for each, a flight recorder, and a watchdog.
//!
//! ```
//! use std::time::Duration;
//! use punctual::diagnose::Diagnostics;
//!
//! let (sender, reports) = std::sync::mpsc::channel();
//! let diagnostics = Diagnostics::default().on_late(move |late| _ = sender.send(late.clone()));
//! let mut event_loop = punctual::EventLoop::builder().diagnostics(diagnostics).build()?;
//!
//! event_loop.run_after(Duration::from_millis(1), |cx| cx.stop());
//! event_loop.defer(|cx| cx.run_as("saving", |_| std::thread::sleep(Duration::from_millis(20))));
//! event_loop.run()?;
//!
//! // ... was 19.1ms late on punctual: saving was blocked (19.1ms)
//! println!("{}", reports.try_recv().unwrap());
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! For figures to put on a dashboard, see [`Handle::stats`](crate::Handle::stats) and
//! [`Handle::lateness`](crate::Handle::lateness).
//!
//! # How the causes are found
//!
//! The loop records when each callback and each sleep begins and ends. On Linux, about every millisecond and
//! just before it fires a late timer, it also asks the kernel for its thread's CPU time, time in the run queue,
//! context switches and page faults.
//!
//! - To tell a stopped process from a blocking call, the library keeps one extra thread asleep. That thread
//!   uses CPU time only when the process is stopped or continued.
//! - The kernel counts page faults but does not time them. Their time is estimated as the count multiplied by
//!   the cost of the cheapest fault that was measured on this machine.
//! - The kernel counts interrupts, and any hypervisor pause that it is not told of, as the thread's own CPU
//!   time. So a report may blame these on the callback that they interrupted.

// How it fits together: `install` gives each loop a recorder and an observer, `late_timers`. That keeps a
// `sampler` of the thread's usage, and has `explain` turn the spans and the samples into causes. The loops of
// one `Diagnostics` share its `threads`: the `watchdog`, and the `trigger` that takes a `recording`.
mod background;
mod cause;
mod explain;
#[cfg(test)]
mod explain_tests;
mod install;
mod late_timers;
mod options;
#[cfg(feature = "trace")]
mod recording;
mod reports;
mod sampler;
mod threads;
#[cfg(feature = "trace")]
mod trigger;
mod watchdog;

pub use self::cause::{Cause, Share};
pub use self::options::Diagnostics;
#[cfg(feature = "trace")]
pub use self::recording::Recording;
pub use self::reports::{LateTimer, StuckCallback};
