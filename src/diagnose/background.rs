//! What the diagnostics' background threads have in common.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use crate::util::{explain, lock};
use crate::{Handle, unpinned};

/// The loops that were built from one `Diagnostics`. Clones share the list.
#[derive(Clone, Default)]
pub(super) struct LoopList(Arc<Mutex<Vec<Handle>>>);

impl LoopList {
    /// Adds a loop, and forgets those that have closed.
    pub(super) fn add(&self, handle: Handle) {
        let mut loops = lock(&self.0);
        loops.retain(|handle| !handle.is_closed());
        loops.push(handle);
    }

    pub(super) fn handles(&self) -> Vec<Handle> {
        lock(&self.0).clone()
    }
}

/// Starts a detached thread, which does not inherit a loop's pinning.
pub(super) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    match unpinned(|| thread::Builder::new().name(name.to_owned()).spawn(run)) {
        Ok(_detached) => Ok(()),
        Err(error) => Err(explain(error, "start a thread for diagnostics")),
    }
}

/// Calls a hook of the user's. Its panic has been printed by the time it is caught, and the next report should
/// still be made, so the panic is ignored.
pub(super) fn call_hook(f: impl FnOnce()) {
    _ = panic::catch_unwind(AssertUnwindSafe(f));
}
