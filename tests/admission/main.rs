//! Who a TCP server serves: the PROXY protocol, `admit`, the limit for each address, and the backlog.
#![cfg(feature = "net")]

#[path = "../common/mod.rs"]
mod common;

mod backlog;
mod headers;
mod proxies;
mod refusing;
mod rig;
#[cfg(feature = "sim")]
mod simulated;
mod waiting;
