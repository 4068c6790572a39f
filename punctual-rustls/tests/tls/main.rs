//! TLS against tokio-rustls, against rustls by hand, and against itself, on loopback or in a simulation.

mod clients;
#[cfg(target_os = "linux")]
mod departures;
mod endings;
mod files;
mod handshakes;
mod hosts;
mod look_up_hellos;
mod look_up_waits;
mod look_ups;
mod rig;
#[path = "../../../tests/common/same.rs"]
mod same;
mod stacks;
mod streams;
mod tickets;
mod timeouts;
