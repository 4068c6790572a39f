//! Echo servers, with and without TLS, whose connections move and panic, and clients that reset and
//! stall.
//!
//! A client sends an eight-byte seed, and then the bytes that follow from it. The seed also says
//! whether both ends add a filter, and after how many bytes.

mod client;
mod mask;
mod server;
mod streams;
mod tls;
mod upgrade;
mod wire;

pub(crate) use client::visit;
pub(crate) use server::serve;
pub(crate) use streams::Streams;
pub(crate) use wire::Bare;

/// The size of each of the two blocking pools: that of TLS handshakes, and that of masks.
pub(crate) const BLOCKING_THREADS: usize = 2;
