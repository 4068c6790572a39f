//! Callbacks that wait for a queue of output to drain: the `on_drain` of a UDP socket or a pacer.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::event_loop::{Context, Reply};

/// The callbacks that wait on one queue, by the level that each waits for. The queue's owner chooses the
/// unit, such as bytes or packets.
///
/// The loop keeps the callbacks, and this keeps only the replies that trigger them. So the owner can
/// notify without a `Context`, no callback runs inline, and one that holds its own queue still gets
/// dropped with the loop.
#[derive(Default)]
pub(crate) struct DrainWaiters {
    by_level: RefCell<BTreeMap<usize, Vec<Reply<()>>>>,
}

impl DrainWaiters {
    /// Has `f` run once, soon after [`notify`](Self::notify) reports `level` or less. Call `notify`
    /// next, since the queue may be that short already.
    pub(crate) fn add(
        &self,
        cx: &mut Context,
        level: usize,
        f: impl FnOnce(&mut Context) + 'static,
    ) {
        let reply = cx.on_notice(|cx, drained| {
            // An error means that the waiter was cancelled, or that the loop shut down first.
            if let Ok(()) = drained {
                cx.call(f);
            }
        });
        self.by_level.borrow_mut().entry(level).or_default().push(reply);
    }

    /// Reports that the queue now holds `queued`. The callbacks that this satisfies run soon: the
    /// highest level first, and those of one level in the order that they were added.
    #[inline]
    pub(crate) fn notify(&self, queued: usize) {
        if !self.by_level.borrow().is_empty() {
            self.wake_satisfied(queued);
        }
    }

    fn wake_satisfied(&self, queued: usize) {
        let mut by_level = self.by_level.borrow_mut();
        while let Some(highest) = by_level.last_entry()
            && queued <= *highest.key()
        {
            for reply in highest.remove() {
                reply.send(());
            }
        }
    }

    /// Drops every callback without running it. A loop that is being dropped needs this, because a
    /// callback that waits for room would only send more.
    pub(crate) fn cancel_all(&self) {
        self.by_level.take();
    }
}
