//! A WebSocket echo server whose sessions move, and tungstenite clients that send fragments and pings.
//!
//! The request's path has a seed. From that, both ends know every message, and how the connection is to end.

mod client;
mod plan;
mod server;

pub(crate) use client::visit;
pub(crate) use server::serve;
