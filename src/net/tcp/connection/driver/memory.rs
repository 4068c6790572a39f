//! Keeping a connection's server within its memory budget.

use super::Driver;
use crate::net::CloseReason;
use crate::net::tcp::freeing;
use crate::net::tcp::machine::Wait;
use crate::net::tcp::owner::{Budget, Evictable};

impl Driver<'_> {
    /// Tells the budget what the connection holds. If that evicts the connection, this ends it.
    #[inline]
    pub(super) fn report_memory(&mut self, wait: &Wait) {
        // The budget reaches a connection through its mailbox, so one that is counted must have a mailbox.
        let budget = self.conn.owner.budget();
        let is_counted = wait.held_memory >= Budget::LEAST_COUNTED && budget.is_some();
        if !is_counted && self.conn.existing_mailbox().is_none() {
            return;
        }
        if !self.mailbox().report(wait.queued_bytes, wait.held_memory) {
            self.end(CloseReason::MemoryBudget);
        }
        if let Some(budget) = budget
            && is_counted
            && budget.is_overrun()
        {
            self.free_ended(budget);
        }
    }

    /// Frees the buffers of this loop's connections that have left the budget, even if a timer is due.
    #[cold]
    fn free_ended(&mut self, budget: &Budget) {
        for id in budget.take_ended(&self.cx.handle()) {
            Driver::with(self.cx, id, |mut driver| driver.free_buffers());
        }
    }

    fn free_buffers(&mut self) {
        self.end(CloseReason::MemoryBudget);
        let unsent = self.machine_mut().take_unsent();
        if let Some(unsent) = unsent {
            freeing::release_in_steps(self.cx, freeing::free_unshared(unsent.into_buffers()));
        }
        self.machine_mut().free_input();
        self.mailbox().free_data();
        let held = self.machine().held_memory();
        self.mailbox().report(0, held);
    }
}
