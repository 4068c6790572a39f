//! Which system calls the Linux backend makes, and what it does when they fail.
#![cfg(all(target_os = "linux", not(punctual_portable)))]
#![allow(dead_code, reason = "which helpers are used depends on the features")]

#[path = "../common/mod.rs"]
mod common;

#[cfg(feature = "net")]
mod congestion;
mod dates;
mod event_loop;
#[cfg(feature = "net")]
mod gathering;
mod intercept;
#[cfg(feature = "net")]
#[path = "../udp/peers.rs"]
mod peers;
#[cfg(feature = "net")]
#[path = "../tcp/probe.rs"]
mod probe;
#[cfg(feature = "net")]
mod tcp;
#[cfg(feature = "net")]
mod tcp_options;
#[cfg(feature = "net")]
mod udp;
#[cfg(feature = "net")]
mod udp_options;
