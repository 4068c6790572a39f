//! TCP servers and clients, over real sockets.
#![cfg(feature = "net")]

#[path = "../common/mod.rs"]
mod common;

mod client;
mod closing;
mod draining;
mod faults;
mod filters;
mod framing;
mod giving_way;
mod graceful_close;
mod joining;
#[cfg(target_os = "linux")]
mod memory;
mod moving;
#[cfg(target_os = "linux")]
mod name_server;
mod options;
mod probe;
mod reaching;
mod receiving;
mod sending;
mod server;
mod sessions;
mod timers;
mod visiting;
