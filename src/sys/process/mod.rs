//! Child processes, on Unix.
//!
//! | file | its job |
//! | --- | --- |
//! | `exit` | waiting for one child, and signalling it |
//! | `pipe` | the parent's ends of a child's pipes |
//! | `mask` | the calling thread's blocked signals |
//! | `scheduling` | the CPUs and priority of a child, and of the threads that start it |

mod exit;
mod mask;
mod pipe;
#[cfg(target_os = "linux")]
mod scheduling;

pub(crate) use exit::{are_statuses_discarded, send_signal, wait_without_reaping};
pub(crate) use mask::unblock_signals_in_child;
pub(crate) use pipe::{QuietWriter, nonblocking_reader, unread_bytes};
#[cfg(target_os = "linux")]
pub(crate) use scheduling::{make_thread_ordinary, stop_preempting};

/// Only on Linux does the library pin a thread or raise its priority.
#[cfg(not(target_os = "linux"))]
pub(crate) fn make_thread_ordinary() -> std::io::Result<()> {
    Ok(())
}

/// Only Linux has a policy for this.
#[cfg(not(target_os = "linux"))]
pub(crate) fn stop_preempting() -> std::io::Result<()> {
    Ok(())
}
