//! How a loop stores the closures that it is given. Small ones take no allocation.

use smallbox::{SmallBox, smallbox};

use super::Context;

/// A stored callback that can give its name, for reports of panics and for diagnostics.
pub(super) trait Named {
    /// The type of the user's closure, which includes the function it was written in.
    fn name(&self) -> &'static str;
}

/// A `FnOnce(&mut Context)` that can be called through a reference, and so without being boxed.
pub(super) trait RunOnce: Named {
    /// Calls the closure. A second call does nothing.
    fn run(&mut self, cx: &mut Context);
}

/// A box with room inside it for a 24-byte closure, and for the tag that says whether that has run.
pub(super) type Inline<T> = SmallBox<T, [u64; 4]>;

/// A closure that stays on its loop's thread: deferred work, a shutdown hook, or a reply's callback.
pub(super) type LocalCallback = Inline<dyn RunOnce>;

/// A closure that any thread has posted to a loop. The public API calls it a task.
pub(super) type Post = Inline<dyn RunOnce + Send>;

/// Holds a closure until it runs.
pub(super) struct Once<F>(Option<F>);

#[inline]
pub(super) fn local(f: impl FnOnce(&mut Context) + 'static) -> LocalCallback {
    smallbox!(Once::new(f))
}

#[inline]
pub(super) fn post(f: impl FnOnce(&mut Context) + Send + 'static) -> Post {
    smallbox!(Once::new(f))
}

impl<F> Once<F> {
    #[inline(always)]
    pub(super) fn new(f: F) -> Once<F> {
        Once(Some(f))
    }
}

impl<F> Named for Once<F> {
    fn name(&self) -> &'static str {
        std::any::type_name::<F>()
    }
}

impl<F: FnOnce(&mut Context)> RunOnce for Once<F> {
    #[inline]
    fn run(&mut self, cx: &mut Context) {
        if let Some(f) = self.0.take() {
            f(cx);
        }
    }
}
