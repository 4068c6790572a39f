//! What a process has one of, and a simulation has one of for each host: processors and statics.

use std::num::NonZero;
use std::sync::{Arc, OnceLock};
use std::{fmt, io, ptr, thread};

use super::simulated;
use crate::unpinned;

/// This machine's own count would make a run differ on another.
const SIMULATED_PROCESSORS: NonZero<usize> = NonZero::new(2).unwrap();

/// How many threads the process can run at once, even if this thread is
/// [pinned](crate::PoolBuilder::pinned). Inside a simulated host it is two, on any machine.
///
/// It may read several files, so do not call it often on a loop.
///
/// # Errors
///
/// Those of [`std::thread::available_parallelism`].
pub fn available_parallelism() -> io::Result<NonZero<usize>> {
    match simulated::current() {
        Some(_) => Ok(SIMULATED_PROCESSORS),
        None => unpinned(thread::available_parallelism),
    }
}

/// A static that is made on first use, and of which each simulated host has its own.
///
/// The hosts of all simulations share the process's memory, so a plain `static` carries state from one
/// host or run to another. A host loses its value when it crashes or its program ends. Outside a
/// simulation, the process has one value.
///
/// # Examples
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
/// use punctual::HostLocal;
///
/// static REQUESTS: HostLocal<AtomicU64> = HostLocal::new(AtomicU64::default);
///
/// REQUESTS.get().fetch_add(1, Relaxed);
/// assert_eq!(REQUESTS.get().load(Relaxed), 1);
/// ```
pub struct HostLocal<T> {
    make: fn() -> T,
    of_process: OnceLock<Arc<T>>,
}

impl<T: Send + Sync + 'static> HostLocal<T> {
    /// `make` is called once for the process, and once for each simulated host that uses the value.
    pub const fn new(make: fn() -> T) -> HostLocal<T> {
        HostLocal { make, of_process: OnceLock::new() }
    }

    /// The value of the simulated host whose code is running, or else the process's.
    pub fn get(&'static self) -> Arc<T> {
        let make = || Arc::new((self.make)());
        match simulated::current() {
            Some(host) => {
                let value = host.host_local(ptr::from_ref(self).addr(), &|| make());
                value.downcast().expect("an address has one static, of one type")
            }
            None => Arc::clone(self.of_process.get_or_init(make)),
        }
    }
}

impl<T> fmt::Debug for HostLocal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostLocal").finish_non_exhaustive()
    }
}
