//! Linux's calls about threads.

pub(crate) mod affinity;
mod counters;
mod fault_cost;
mod scheduling;
mod sentinel;
pub(crate) mod usage;

pub(crate) use scheduling::Scheduling;
#[cfg(feature = "process")]
pub(in crate::sys) use scheduling::may_have_seccomp_filter;
