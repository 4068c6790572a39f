//! Keeping other threads' messages ahead of the close frame.

use std::sync::{Mutex, MutexGuard, PoisonError};

use punctual::net::{SendError, Sender};

/// A connection's `Sender`, which can be shut to messages while it still takes the close frame.
pub(super) struct Gate {
    pub(super) sender: Sender,
    is_open: Mutex<bool>,
}

impl Gate {
    pub(super) fn new(sender: Sender) -> Gate {
        Gate { sender, is_open: Mutex::new(true) }
    }

    /// Calls `request` if the gate is open, and keeps it open meanwhile.
    pub(super) fn pass(
        &self,
        request: impl FnOnce(&Sender) -> Result<(), SendError>,
    ) -> Result<(), SendError> {
        let is_open = self.lock();
        if *is_open { request(&self.sender) } else { Err(SendError::Closed) }
    }

    /// Returns whether it was open. All that has passed is in the sender's queue by then.
    pub(super) fn shut(&self) -> bool {
        std::mem::replace(&mut self.lock(), false)
    }

    pub(super) fn is_open(&self) -> bool {
        *self.lock()
    }

    fn lock(&self) -> MutexGuard<'_, bool> {
        self.is_open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
