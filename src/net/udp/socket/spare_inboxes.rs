//! The receive buffers that a loop's UDP sockets share.

use std::cell::RefCell;
use std::rc::Weak;

use crate::Context;
use crate::event_loop::layer::LayerState;
use crate::sys::datagram::Inbox;

const MAX_SPARES: usize = 4;

/// The inboxes that hold no batch now. One is enough for all of a loop's sockets, unless the delivery of
/// a batch has to wait for the next turn.
pub(super) struct SpareInboxes(RefCell<Vec<Inbox>>);

impl LayerState for SpareInboxes {
    fn new(_: &mut Context, _: &Weak<Self>) -> Self {
        SpareInboxes(RefCell::default())
    }
}

impl SpareInboxes {
    /// A spare inbox, or else a new one.
    #[inline]
    pub(super) fn take(&self) -> Inbox {
        self.0.borrow_mut().pop().unwrap_or_default()
    }

    #[inline]
    pub(super) fn put_back(&self, inbox: Inbox) {
        debug_assert!(inbox.is_empty(), "an inbox was given back with datagrams undelivered");
        let mut spares = self.0.borrow_mut();
        if spares.len() < MAX_SPARES {
            spares.push(inbox);
        }
    }
}
