//! Handles to the kernel. The host, the socket and the poller implement `platform::simulated`'s
//! traits.

mod host;
mod network;
mod poller;
mod socket;

pub(in crate::sim) use network::Network;
pub(in crate::sim) use poller::Poller;
