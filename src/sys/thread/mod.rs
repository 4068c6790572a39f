//! The calling thread's CPUs, its priority, and its use of the processor.
//!
//! Except on Linux, the calls of [`affinity`] and [`Scheduling`] fail with `Unsupported`, and
//! [`usage`] gives no reading.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::time::Duration;

#[cfg(all(target_os = "linux", feature = "process"))]
pub(super) use linux::may_have_seccomp_filter;
#[cfg(target_os = "linux")]
pub(crate) use linux::{Scheduling, affinity, usage};
#[cfg(not(target_os = "linux"))]
pub(crate) use unsupported::{Scheduling, affinity, usage};

/// A thread's totals so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// The time that the thread has run on a processor.
    pub(crate) cpu: Duration,
    /// The time that the thread was ready to run, and waited for a processor. `None` if the kernel
    /// does not say.
    pub(crate) queued: Option<Duration>,
    /// How often the thread has left its processor to wait for something.
    pub(crate) blocks: u64,
    /// How often the thread was made to leave its processor.
    pub(crate) preemptions: u64,
    /// The page faults that needed no disk.
    pub(crate) minor_faults: u64,
    /// The page faults that waited for a disk.
    pub(crate) major_faults: u64,
    /// A value that changes whenever the process is stopped or continued, as by `SIGSTOP`.
    pub(crate) stop_mark: Option<Duration>,
}
