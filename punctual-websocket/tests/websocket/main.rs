//! Most of these run in a simulation, against a peer that sends raw bytes. `loopback` uses real sockets.

#[path = "../../../punctual-rustls/tests/common/configs.rs"]
mod configs;
mod probe;
mod rig;
mod wire;

mod clients;
mod closing;
mod frames;
mod large;
mod loopback;
mod reaching;
mod time_limits;
mod upgrades;
