//! Futures on the loop.
#![cfg(feature = "task")]

#[path = "../common/mod.rs"]
mod common;

mod bridge;
#[cfg(feature = "net")]
mod edges;
mod error_queue;
mod layers;
mod nesting;
#[cfg(feature = "net")]
mod sockets;
mod spawning;
mod stalls;
mod time;
mod waiting;
mod wrapping;
