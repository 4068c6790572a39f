//! One publisher, and subscribers on several loops.
#![cfg(feature = "broadcast")]

#[path = "../common/mod.rs"]
mod common;

mod delivery;
#[cfg(feature = "net")]
mod feeds;
mod lag;
#[cfg(feature = "net")]
#[path = "../tcp/probe.rs"]
#[allow(dead_code, reason = "the TCP tests use the rest")]
mod probe;
mod rig;
