//! The public id of a host.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::network::HostId;

/// Identifies one host of a [`Simulation`](super::Simulation), from
/// [`HostBuilder::start`](super::HostBuilder::start).
///
/// A host is a machine with its own addresses, sockets and loops, running one program. This value
/// is only its id, to pass to the simulation's methods. It stays valid across a crash and a
/// restart, and dropping it does nothing.
///
/// # Examples
///
/// ```
/// use punctual::sim::Simulation;
///
/// struct Score(u32);
///
/// let mut sim = Simulation::new(1);
/// let host = sim.host("game").start(|_| Ok(()))?;
/// sim.call(host, |cx| cx.storage().insert(Score(7)))?;
///
/// sim.crash(host);
/// assert!(!sim.is_running(host));
///
/// // The program starts again, on a new loop.
/// sim.restart(host)?;
/// assert!(sim.call(host, |cx| cx.storage().get::<Score>())?.is_none());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host {
    pub(super) id: HostId,
    /// The `serial` of the host's simulation. That differs from run to run, so it is neither shown
    /// nor hashed.
    pub(super) simulation: u64,
}

impl Hash for Host {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Host").field(&self.id.0).finish()
    }
}
