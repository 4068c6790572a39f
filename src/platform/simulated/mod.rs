//! What a simulation must supply in place of the system. `sim` implements these traits.
//!
//! A program makes the same calls in a simulation, and those such as `TcpServer::bind` take no `Context`.
//! So a thread-local says whose code is running: see [`SimulatedHost::current`]. A socket or loop that is
//! made meanwhile belongs to that host, and stays simulated wherever it is used.

#[cfg(feature = "sim")]
mod current_host;
mod host;
#[cfg(not(feature = "sim"))]
mod no_host;
#[cfg(feature = "sim")]
mod poller;
#[cfg(feature = "sim")]
mod socket;

#[cfg(feature = "sim")]
pub(crate) use current_host::SimulatedHost;
#[cfg(feature = "sim")]
pub(crate) use host::Host;
#[cfg(not(feature = "sim"))]
pub(crate) use no_host::SimulatedHost;
#[cfg(feature = "sim")]
pub(crate) use poller::{Poller, Waker};
#[cfg(feature = "sim")]
pub(crate) use socket::{Keepalive, Socket, SocketId, SocketOption};

/// The `Unsupported` error for something that a simulated host has asked for.
pub(super) fn cannot_simulate(what: &str) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::Unsupported, format!("{what} cannot be simulated"))
}
