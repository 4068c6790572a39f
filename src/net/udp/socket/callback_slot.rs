//! Where a socket keeps the user's callback for one kind of event.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use crate::Context;
use crate::event_loop::layer::LayerState;

/// One socket's place for a callback, whose `dyn` type is `F`.
///
/// The callback itself is in a table that the loop owns. If the socket owned it, a callback that holds
/// a clone of its socket would never be dropped.
pub(super) struct CallbackSlot<F: ?Sized + 'static> {
    socket_id: u64,
    /// Dangles until a callback is set, and after the loop has gone.
    table: RefCell<Weak<CallbackTable<F>>>,
}

/// The callbacks of one kind, for all of a loop's sockets.
struct CallbackTable<F: ?Sized> {
    by_socket_id: RefCell<BTreeMap<u64, Rc<RefCell<F>>>>,
}

impl<F: ?Sized + 'static> LayerState for CallbackTable<F> {
    fn new(_: &mut Context, _: &Weak<Self>) -> Self {
        CallbackTable { by_socket_id: RefCell::default() }
    }
}

impl<F: ?Sized> CallbackSlot<F> {
    pub(super) fn new(socket_id: u64) -> CallbackSlot<F> {
        CallbackSlot { socket_id, table: RefCell::default() }
    }

    /// Replaces any earlier callback.
    pub(super) fn set(&self, cx: &mut Context, callback: Rc<RefCell<F>>) {
        let table = cx.layer::<CallbackTable<F>>();
        self.table.replace(Rc::downgrade(&table));
        let earlier = table.by_socket_id.borrow_mut().insert(self.socket_id, callback);
        // The table is no longer borrowed, because this may drop another socket, and so its slot.
        drop(earlier);
    }

    pub(super) fn get(&self) -> Option<Rc<RefCell<F>>> {
        let table = self.table.borrow().upgrade()?;
        table.by_socket_id.borrow().get(&self.socket_id).cloned()
    }
}

impl<F: ?Sized> Drop for CallbackSlot<F> {
    fn drop(&mut self) {
        if let Some(table) = self.table.get_mut().upgrade() {
            let callback = table.by_socket_id.borrow_mut().remove(&self.socket_id);
            // The table is no longer borrowed, as in `set`.
            drop(callback);
        }
    }
}
