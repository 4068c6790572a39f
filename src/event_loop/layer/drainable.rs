//! The parts of a loop's layers that hold output, which the loop drains before it ends.

#![cfg_attr(
    not(all(feature = "net", feature = "pace")),
    allow(dead_code, reason = "those layers have the drainables")
)]

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::Instant;

use crate::collections::{Key, Registry};
use crate::event_loop::Context;
use crate::platform::next_serial;

/// Something that accepts output, and needs its loop to go on running until that has left: a socket, a table
/// of connections, or a pacer.
pub(crate) trait Drainable {
    /// What the drainable's output is waiting for. `None` if it has all left.
    fn pending_output(&self) -> Option<PendingOutput>;

    /// The loop is about to drain, and has unset every timer and paused every watch. The drainable must set
    /// again those that its output needs, and stop taking input.
    fn begin_drain(self: Rc<Self>, cx: &mut Context);

    /// The loop will wait no longer.
    fn end_drain(self: Rc<Self>, _: &mut Context) {}

    /// Whether the output goes to the user's code, which may pass it on to a session. If so, the drainable is
    /// drained before the sessions close.
    fn feeds_sessions(&self) -> bool {
        false
    }
}

/// What a drainable's unsent output is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PendingOutput {
    /// The next piece is due at this time, by the loop's clock.
    Until(Instant),
    /// A peer, a disk or the system. Those take real time, even if the loop's is virtual.
    Blocked,
}

/// A drainable's place in its loop's table. The drainable owns it, and dropping it gives the place up.
pub(crate) struct DrainRegistration {
    table: Weak<Drainables>,
    key: Key,
}

/// A loop's table of drainables, which is in its storage.
#[derive(Default)]
pub(in crate::event_loop) struct Drainables(RefCell<Registry<Weak<dyn Drainable>>>);

impl Context {
    /// Has the loop drain `drainable` before it ends, for as long as the result is kept.
    pub(crate) fn register_drainable<T: Drainable + 'static>(
        &mut self,
        drainable: &Weak<T>,
    ) -> DrainRegistration {
        let table = Drainables::of(self);
        let key = table.0.borrow_mut().insert(next_serial(), Weak::<T>::clone(drainable));
        DrainRegistration { table: Rc::downgrade(&table), key }
    }
}

impl Drainables {
    pub(in crate::event_loop) fn of(cx: &mut Context) -> Rc<Drainables> {
        cx.storage.get_or_insert_with(Drainables::default)
    }

    pub(in crate::event_loop) fn keys(&self) -> Vec<Key> {
        self.0.borrow().keys()
    }

    pub(in crate::event_loop) fn get(&self, key: Key) -> Option<Rc<dyn Drainable>> {
        self.0.borrow_mut().get_mut(key)?.upgrade()
    }

    pub(in crate::event_loop) fn remove(&self, key: Key) {
        self.0.borrow_mut().remove(key);
    }
}

impl Drop for DrainRegistration {
    fn drop(&mut self) {
        if let Some(table) = self.table.upgrade() {
            table.remove(self.key);
        }
    }
}
