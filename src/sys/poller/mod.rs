//! Waiting for readiness, a deadline or a wake-up.
//!
//! # What a backend supplies
//!
//! A `Poller`, used by one thread:
//!
//! - `new(origin)`: `origin` is the instant from which [`Wait::Until`] counts.
//! - `waker()`: a `Waker`, which is `Send + Sync` and may outlive the poller. Its `wake()` ends
//!   the current wait, or else the next one.
//! - `add`, `modify` and `delete`, each for a [`RawSource`] that the caller keeps open until it
//!   is deleted. A failure changes nothing. Adding a source twice fails with `AlreadyExists`. A
//!   trigger that the system lacks fails with `Unsupported`. A source with [`Interest::NONE`] ends
//!   at most one more wait.
//! - `wait(Wait)`: collects events and returns their count. It may return early with none, and
//!   does so when a signal interrupts it.
//! - `event(index)`: the [`Token`] and [`Readiness`] of a collected event. The caller filters
//!   them, so a backend may report more than was asked for.
//! - `saw_all()`: whether the last wait collected every source that was ready. If not, later waits
//!   report the rest before they report any source again.
//! - `mark_alarm_stale()`: says that the timer behind an earlier wait's deadline may have been cancelled, so
//!   that deadline must not end a later wait.
//! - `nest()`: a `NestedFd`, a descriptor that is readable whenever a wait would end, for another event loop
//!   to watch. Its `ring_at` takes the place of a wait's deadline.
//!
//! And `ClockSteps`, a source that becomes readable when the wall clock jumps. `ClockSteps::new`
//! and `nest` may fail with `Unsupported`.

#[cfg(all(target_os = "linux", not(punctual_portable)))]
mod epoll;
mod interest;
#[cfg(any(not(target_os = "linux"), punctual_portable))]
mod portable;
mod source;

use std::time::Duration;

#[cfg(all(target_os = "linux", not(punctual_portable)))]
pub(crate) use epoll::{ClockSteps, NestedFd, Poller, Waker};
pub use interest::Interest;
pub(crate) use interest::{Readiness, Trigger};
#[cfg(any(not(target_os = "linux"), punctual_portable))]
pub(crate) use portable::{ClockSteps, NestedFd, Poller, Waker};
#[cfg(feature = "net")]
pub use source::BorrowedSocket;
pub(crate) use source::RawSource;
pub use source::Source;
#[cfg(feature = "net")]
pub(crate) use source::borrow;

/// The most events that one wait collects.
///
/// No timer can run while the system gathers events, so a batch is kept short. The ready sources
/// are served in rotation, so those left out come first in the next batch.
const MAX_EVENTS: usize = 256;

/// The caller's name for a source, handed back with its events.
///
/// Its low 32 bits are never all ones. A backend keeps those tokens for its own descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token(pub(crate) u64);

/// How long a poller may block. Times count from the poller's origin.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Wait {
    No,
    Until {
        deadline: Duration,
        /// The likely deadline of the following wait. It is only a hint.
        #[cfg_attr(
            any(not(target_os = "linux"), punctual_portable),
            expect(dead_code, reason = "only the epoll backend sets an alarm in advance")
        )]
        next: Option<Duration>,
        now: Duration,
    },
    Forever,
}
