//! UDP sessions that count their datagrams while they move between loops, and between processes.
//!
//! A client numbers its datagrams from 1, and the session numbers its answers likewise. Nothing is sent twice, so
//! each end must see every number once and in order. So few are on their way at a time that no buffer fills.

mod client;
mod message;
mod server;

pub(crate) use client::visit;
pub(crate) use server::serve;
