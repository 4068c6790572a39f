//! A simulation's hosts, their sockets and the network between them: the stand-in for the kernel.
//!
//! This module runs none of the user's code, and knows nothing of loops. All chance comes from one
//! seeded generator, and every table is ordered, so that a seed fixes the run.
//!
//! Each part imports only those above it:
//!
//! | part | its job |
//! | --- | --- |
//! | `hosts` | each host's names, addresses, ports and wall clock |
//! | `wire` | packets, and the links and queues that they cross |
//! | `trace` | the record of a run, and its digest |
//! | `options` | the options that every kind of socket has |
//! | `tcp`, `udp` | the state of one socket. They send nothing themselves, and time is an argument |
//! | `kernel` | owns all of the above, and moves packets between sockets as time passes |
//! | `handles` | the host, socket and poller that a program holds, as `platform::simulated` defines them |

mod handles;
mod hosts;
mod kernel;
mod options;
mod tcp;
mod trace;
mod udp;
mod wire;

pub(super) use handles::{Network, Poller};
pub(super) use hosts::HostId;
pub(super) use kernel::{Kernel, PollerId};
pub use wire::Link;
