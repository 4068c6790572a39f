//! The simulation: that it agrees with the kernel, and what its links, faults and limits do.
//! Also the library's timeouts, where the kernel is not the subject.
#![cfg(feature = "sim")]

#[path = "../common/mod.rs"]
mod common;

mod acknowledgements;
#[cfg(feature = "task")]
mod addresses;
#[cfg(feature = "task")]
mod alike;
mod auto_traits;
mod closing;
mod connecting;
mod dates;
mod draining;
mod failing_over;
mod faults;
mod handshakes;
mod hosts;
mod isolation;
mod keep_alive;
mod limits;
mod links;
#[cfg(feature = "task")]
mod look_ups;
mod rig;
mod seeds;
mod shaping;
mod sharing;
mod stalls;
#[cfg(feature = "task")]
mod states;
mod timed_sends;
mod timeouts;
mod udp_rooms;
mod udp_sessions;
