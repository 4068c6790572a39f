//! The portable backend: kqueue, I/O completion ports, epoll or poll(2), through the `polling`
//! crate.

mod poller;
#[cfg(unix)]
mod sleep_unix;
#[cfg(windows)]
mod sleep_windows;
mod unsupported;

pub(crate) use poller::{Poller, Waker};
#[cfg(unix)]
use sleep_unix::Sleeper;
#[cfg(windows)]
use sleep_windows::Sleeper;
pub(crate) use unsupported::{ClockSteps, NestedFd};
