//! Child processes.
#![cfg(all(unix, feature = "process"))]

#[path = "../common/mod.rs"]
mod common;

mod exit;
#[cfg(feature = "task")]
mod futures;
#[cfg(target_os = "linux")]
mod inheritance;
mod pipes;
mod rig;
mod shutdown;
