//! UDP sockets and servers, over real sockets.
#![cfg(feature = "net")]

#[path = "../common/mod.rs"]
mod common;

mod buffers;
mod faults;
mod giving_way;
mod keys;
mod links;
mod marks;
mod moving;
mod peers;
mod routes;
mod server;
mod socket;
mod stamps;
mod timed;
