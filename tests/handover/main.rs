//! Handing servers to a new process. Most tests play both processes in one, each with a pool of its own.
#![cfg(all(feature = "handover", unix))]

#[path = "../common/mod.rs"]
mod common;
#[path = "../../src/net/transit/format.rs"]
#[allow(dead_code)]
mod format;

mod client;
mod probe;
mod rig;
#[path = "../common/same.rs"]
mod same;
mod wire;

mod failures;
mod listeners;
mod refusals;
mod sample;
#[cfg(feature = "broadcast")]
mod streams;
mod tcp;
mod udp;
