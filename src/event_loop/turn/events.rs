//! The turn's I/O stage: calling the watches whose descriptors are ready.

use crate::event_loop::local::Scope;
use crate::event_loop::recorder::SpanKind;
use crate::event_loop::{AfterPanic, Context};

impl Context {
    /// Dispatches the `count` events that the wait collected, and then runs what their callbacks deferred.
    ///
    /// Collected events cannot wait for a later turn, so this stage has no slice: only their number limits it.
    #[inline]
    pub(super) fn dispatch_events(&mut self, count: usize) {
        if count == 0 {
            return;
        }
        self.record_own_work();
        self.deferred.enter(Scope::Io);
        for index in 0..count {
            if self.posts.has_first() {
                self.run_first_posts(Context::give_way);
            }
            if index + 1 < count {
                self.watches.prefetch(index + 1);
            }
            self.dispatch(index);
            self.give_way();
        }
        self.run_deferred(Scope::Io, |_| true, Context::give_way);
    }

    #[inline]
    fn dispatch(&mut self, index: usize) {
        let Some((mut watcher, event)) = self.watches.lend(index) else { return };
        let after =
            self.invoke(SpanKind::Watch, &mut *watcher, |watcher, cx| watcher.notify(cx, event));
        if after == Some(AfterPanic::Keep) {
            match self.watches.give_back(event.id(), watcher) {
                Ok(()) => return,
                Err(unwatched) => watcher = unwatched,
            }
        }
        self.watches.remove(&self.shared, event.id());
        self.discard(watcher);
        self.record_own_work();
    }
}
