//! What is between the hosts: packets, and the links and queues that they cross.

mod address;
mod link;
mod packet;
mod paths;

pub(super) use address::{as_seen_from, unmapped};
pub use link::Link;
pub(super) use packet::{Ack, Body, Packet, Segment, TCP_HEADER, ip_header};
pub(super) use paths::{Path, Paths};
