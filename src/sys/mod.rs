//! System calls. Every `unsafe` block and every test of the target system is in here.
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
//!
//! And [`affinity`], whose calls fail with `Unsupported` where threads cannot be pinned.

#[cfg(feature = "net")]
pub(crate) mod datagram;
mod interest;
mod linux;
#[cfg(feature = "net")]
pub(crate) mod stream;

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

pub use interest::Interest;
pub(crate) use interest::{Readiness, Trigger};
pub(crate) use linux::{Poller, Waker, affinity};

/// Anything that a loop can watch: every type that is `AsFd`, or on Windows `AsSocket`.
pub trait Source: AsFd {}
impl<T: AsFd> Source for T {}

/// Makes a struct a [`Source`], through one of its fields.
#[cfg(feature = "net")]
macro_rules! source_is_field {
    ($type:ty, $field:ident) => {
        #[cfg(unix)]
        impl std::os::fd::AsFd for $type {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.$field.as_fd()
            }
        }

        #[cfg(windows)]
        impl std::os::windows::io::AsSocket for $type {
            fn as_socket(&self) -> std::os::windows::io::BorrowedSocket<'_> {
                self.$field.as_socket()
            }
        }
    };
}
#[cfg(feature = "net")]
pub(crate) use source_is_field;

/// The system's number for an open [`Source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RawSource(std::os::fd::RawFd);

impl RawSource {
    pub(crate) fn of(source: &impl Source) -> RawSource {
        RawSource(source.as_fd().as_raw_fd())
    }
}

/// The caller's name for a source, handed back with its events. Its low half is never all ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token(pub(crate) u64);

/// How long a poller may block. Times count from its origin.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Wait {
    No,
    Until { deadline: Duration, now: Duration },
    Forever,
}

/// Turns the -1 of a failed C call into the error in `errno`.
fn check<T: From<i8> + PartialEq>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}
