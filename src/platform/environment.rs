//! The time, ids, randomness and host names: the process's own, or else the current simulated host's.

use std::any::Any;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use super::simulated::{SimulatedHost, cannot_simulate};
#[cfg(feature = "net")]
use crate::sys::Families;
use crate::util::panic_message;

/// The time, for code that has no loop to ask.
#[cfg(any(feature = "broadcast", feature = "net", feature = "task"))]
#[inline]
pub(crate) fn now() -> std::time::Instant {
    match SimulatedHost::current() {
        Some(host) => host.origin() + host.elapsed(),
        None => std::time::Instant::now(),
    }
}

/// The wall clock, since 1970.
#[cfg(feature = "net")]
pub(crate) fn date() -> std::time::Duration {
    match SimulatedHost::current() {
        Some(host) => host.date(),
        None => real_date().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
    }
}

/// The system's wall clock, even inside a simulation.
#[allow(clippy::disallowed_methods, reason = "this is the one place that reads it")]
pub(crate) fn real_date() -> SystemTime {
    SystemTime::now()
}

/// The next number of `counter`, which is shared by the whole process.
///
/// A simulation counts for itself, in a range of its own, so that its ids sort and hash in the same
/// way in every run.
#[inline]
pub(crate) fn next_id(counter: &AtomicU64) -> u64 {
    const SIMULATED_RANGE: u64 = 1 << 63;
    match SimulatedHost::current() {
        Some(host) => SIMULATED_RANGE | host.next_id(),
        None => counter.fetch_add(1, Relaxed),
    }
}

/// A number for a new entry of a `Registry`. No two calls return the same.
#[inline]
pub(crate) fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    next_id(&NEXT)
}

/// A new generator. In a simulation, the seed decides its numbers.
#[cfg(feature = "net")]
pub(crate) fn random() -> fastrand::Rng {
    match SimulatedHost::current() {
        Some(host) => host.random(),
        None => fastrand::Rng::new(),
    }
}

/// Resolves a host name. Outside a simulation, this may block.
///
/// If the name has no address, a look-up of both families fails, and one of a single family is empty.
#[cfg(feature = "net")]
pub(crate) fn look_up(
    name: &str,
    port: u16,
    families: Families,
) -> io::Result<Vec<std::net::SocketAddr>> {
    match SimulatedHost::current() {
        Some(host) => host.look_up(name, port, families),
        None => crate::sys::look_up(name, port, families),
    }
}

/// How much simulated time a look-up that starts now spends waiting. Outside a simulation, it is zero.
#[cfg(feature = "net")]
pub(crate) fn look_up_delay(name: &str, families: Families) -> std::time::Duration {
    match SimulatedHost::current() {
        Some(host) => host.look_up_delay(name, families),
        None => std::time::Duration::ZERO,
    }
}

/// Tells a simulation of a panic that has been caught, and might otherwise pass unseen.
#[cold]
pub(crate) fn note_panic(payload: &(dyn Any + Send)) {
    if let Some(host) = SimulatedHost::current() {
        host.note_panic(panic_message(payload).unwrap_or("no message"));
    }
}

/// Inside a simulated host, notes in the trace that `what` cannot be simulated, and fails with
/// `Unsupported`.
#[inline]
pub(crate) fn refuse_in_simulation(what: &str) -> io::Result<()> {
    let Some(host) = SimulatedHost::current() else { return Ok(()) };
    let error = cannot_simulate(what);
    host.note(&error.to_string());
    Err(error)
}
