//! Which loop this thread is running.

use std::cell::RefCell;

use super::Handle;

thread_local! {
    static CURRENT: RefCell<Option<Handle>> = const { RefCell::new(None) };
}

/// Marks a loop as running on this thread, and as working, until this is dropped.
pub(in crate::event_loop) struct Running {
    this: Handle,
    /// The loop from whose callback this one is being run, if any.
    outer: Option<Handle>,
}

impl Running {
    #[inline]
    pub(in crate::event_loop) fn begin(this: Handle) -> Running {
        this.shared.load.begin_work(this.shared.clock.real_now());
        Running { outer: replace_current(Some(this.clone())), this }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.this.shared.load.end_work(self.this.shared.clock.real_now());
        replace_current(self.outer.take());
    }
}

/// Whether the loop that owns `shared` is the innermost that this thread is running.
#[cfg(feature = "task")]
#[inline]
pub(in crate::event_loop) fn is_innermost(
    shared: &std::sync::Arc<crate::event_loop::shared::Shared>,
) -> bool {
    let is_this_loop = |handle: &Handle| std::sync::Arc::ptr_eq(&handle.shared, shared);
    // While thread-locals are being dropped, no other loop can be told from this one.
    CURRENT.try_with(|current| current.borrow().as_ref().is_some_and(is_this_loop)).unwrap_or(true)
}

/// Does nothing if `CURRENT` is gone: a loop that lives in another thread-local may be dropped after it.
fn replace_current(handle: Option<Handle>) -> Option<Handle> {
    CURRENT.try_with(|current| current.replace(handle)).ok().flatten()
}

impl Handle {
    /// The loop that this thread is running, if any.
    pub fn current() -> Option<Handle> {
        let current = CURRENT.try_with(|current| current.borrow().clone()).ok().flatten();
        current.filter(|handle| !handle.shared.is_inherited())
    }

    /// Whether this thread is running this loop.
    pub fn is_current(&self) -> bool {
        CURRENT.try_with(|current| current.borrow().as_ref() == Some(self)).unwrap_or(false)
    }
}
