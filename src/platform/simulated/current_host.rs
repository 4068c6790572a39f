//! The thread-local that says which simulated host's code is running.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;

use super::host::Host;

thread_local! {
    static CURRENT: RefCell<Option<SimulatedHost>> = const { RefCell::new(None) };
}

/// A shared reference to a [`Host`].
#[derive(Clone)]
pub(crate) struct SimulatedHost(Arc<dyn Host>);

/// The guard from [`SimulatedHost::enter`]. Dropping it makes the previous host current again.
pub(crate) struct Entered {
    previous: Option<SimulatedHost>,
}

impl SimulatedHost {
    pub(crate) fn new(host: impl Host + 'static) -> SimulatedHost {
        SimulatedHost(Arc::new(host))
    }

    /// The host whose code this thread is running, if any.
    #[inline]
    pub(crate) fn current() -> Option<SimulatedHost> {
        // A destructor may ask while the thread ends, after the thread-local has gone.
        CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
    }

    /// Makes this host the current one, until the result is dropped.
    pub(crate) fn enter(self) -> Entered {
        Entered { previous: CURRENT.replace(Some(self)) }
    }
}

impl Deref for SimulatedHost {
    type Target = dyn Host;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.previous.take());
    }
}
