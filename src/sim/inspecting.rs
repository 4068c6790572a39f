//! Looking into a simulation: its clock, its hosts and its trace.

use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::host::Host;
use super::simulation::Simulation;
use crate::Handle;
use crate::platform::SimulatedHost;

/// Adds a line to the trace, and so to the digest, from a simulated host's code. Anywhere else it does
/// nothing.
pub fn note(text: impl fmt::Display) {
    if let Some(host) = SimulatedHost::current() {
        host.note(&text.to_string());
    }
}

impl Simulation {
    /// The seed that it was made with.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The time on every loop's clock.
    pub fn now(&self) -> Instant {
        self.scheduler.network.origin() + self.elapsed()
    }

    /// How much simulated time has passed.
    pub fn elapsed(&self) -> Duration {
        self.scheduler.network.elapsed()
    }

    /// The host's first address.
    pub fn address(&self, host: Host) -> IpAddr {
        let host = self.id(host);
        self.kernel().hosts[host].addresses[0]
    }

    /// The host's loops: the one that it was started on, and then those of its pools.
    pub fn loops(&self, host: Host) -> Vec<Handle> {
        self.scheduler.open_loops(self.id(host))
    }

    /// Whether the host has neither crashed, nor ended its program by stopping its first loop. A
    /// program ends when its loops have drained their output.
    pub fn is_running(&self, host: Host) -> bool {
        self.scheduler.has_loops(self.id(host))
    }

    /// How many sockets the hosts' programs have open, for finding leaks.
    pub fn open_sockets(&self) -> usize {
        self.kernel().open_sockets()
    }

    /// The latest 65,536 events, a line each with its time: packets, look-ups, faults and [notes](note).
    /// The form is for people, and may change.
    pub fn trace(&self) -> String {
        self.kernel().trace_lines(usize::MAX)
    }

    /// A hash of all that has happened: every event of the trace, and every turn of every loop. It covers
    /// the size of a packet, but not its bytes.
    ///
    /// Two runs of one seed that differ here depend on something outside the simulation. It may change
    /// with the version of this library or of Rust.
    pub fn digest(&self) -> u64 {
        self.kernel().trace.digest()
    }
}
