//! Hosts: their names, addresses, ports and wall clocks.

mod host;
mod ports;
mod table;

pub(in crate::sim) use host::HostId;
pub(super) use host::HostState;
pub(super) use ports::{Binding, Protocol};
pub(super) use table::Hosts;
