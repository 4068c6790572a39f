//! System calls. Every `unsafe` block is in here.
//!
//! | part | its job |
//! | --- | --- |
//! | `poller` | waiting for readiness, a deadline or a wake-up |
//! | `socket` | stream sockets and listeners, and what all sockets share |
//! | `datagram` | datagram sockets: batches, control messages and options |
//! | `look_up` | asking the resolver for a host's addresses |
//! | `any_source` | socket calls on a source that may not be a socket |
//! | `thread` | a thread's CPUs, its priority and its use of the processor |
//! | `memory` | the process's memory limit, and hints to the allocator and the cache |
//! | `fork` | telling a process from its forked child |
//! | `process` | child processes: waiting, signalling, their pipes, and what they inherit |
//! | `signal` | a signal handler that writes to sockets |
//!
//! `poller` and `datagram` each have two backends, and their `mod.rs` says what a backend must
//! supply. One is for Linux. The portable one is for every other system, and for Linux with `--cfg
//! punctual_portable`.

#[cfg(any(feature = "net", feature = "task"))]
pub(crate) mod any_source;
#[cfg(feature = "net")]
pub(crate) mod datagram;
mod fork;
#[cfg(feature = "net")]
mod look_up;
pub(crate) mod memory;
mod poller;
#[cfg(all(feature = "process", unix))]
pub(crate) mod process;
#[cfg(all(feature = "signal", unix))]
pub(crate) mod signal;
#[cfg(feature = "net")]
mod socket;
mod thread;

#[cfg(feature = "net")]
pub(crate) use fork::ForkMark;
pub(crate) use fork::{PerProcess, Process};
#[cfg(feature = "net")]
pub(crate) use look_up::{Families, look_up};
#[cfg(feature = "net")]
pub(crate) use memory::{discard_pages, note_heap_growth, prefetch_all};
pub(crate) use memory::{free_and_merge, merge_freed_blocks, prefetch};
#[cfg(feature = "net")]
pub use poller::BorrowedSocket;
#[cfg(feature = "net")]
pub(crate) use poller::borrow;
pub(crate) use poller::{
    ClockSteps, NestedFd, Poller, RawSource, Readiness, Token, Trigger, Wait, Waker,
};
pub use poller::{Interest, Source};
#[cfg(any(feature = "hyper", feature = "tokio"))]
pub(crate) use socket::Unfilled;
#[cfg(all(feature = "handover", unix))]
pub(crate) use socket::passing;
#[cfg(feature = "net")]
pub(crate) use socket::{acks, allow_ipv4_too, forked, stream};
pub(crate) use thread::{Scheduling, Usage, affinity, usage};

/// Turns the -1 of a failed C call into the system's error.
#[cfg(any(target_os = "linux", feature = "net", feature = "task", all(feature = "process", unix)))]
fn check<T: From<i8> + PartialEq>(result: T) -> std::io::Result<T> {
    if result == T::from(-1) { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
