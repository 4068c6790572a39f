//! Takes the place of `current_host` without the `sim` feature, so that callers need no `cfg`.

use std::ops::Deref;

use super::host::Host;

/// This type has no values, so the compiler removes all the code that handles one.
pub(crate) enum SimulatedHost {}

impl SimulatedHost {
    #[inline]
    pub(crate) fn current() -> Option<SimulatedHost> {
        None
    }
}

impl Deref for SimulatedHost {
    type Target = dyn Host;

    fn deref(&self) -> &Self::Target {
        match *self {}
    }
}
