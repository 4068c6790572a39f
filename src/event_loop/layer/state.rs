//! The state that a layer keeps for each loop, and how that state ends.

use std::rc::{Rc, Weak};

use crate::event_loop::Context;

/// State of which a loop has at most one, such as its table of TCP connections.
///
/// [`Context::layer`] creates it on first use. It is dropped with the loop's [`Storage`](crate::Storage),
/// after the loop's watches and timers.
pub(crate) trait LayerState: Sized + 'static {
    /// Creates the state, which `this` will point to. This must not call `cx.layer::<Self>()`.
    fn new(cx: &mut Context, this: &Weak<Self>) -> Self;

    /// The loop is being dropped. This runs among the [shutdown hooks](Context::on_shutdown), as if it
    /// had been added when the state was created.
    fn on_shutdown(self: Rc<Self>, _cx: &mut Context) {}

    /// The loop is ending without its shutdown hooks: in a forked child, or in a simulated crash. Let go of
    /// whatever could keep the state alive, but do no I/O. If the loop was already draining, `on_shutdown`
    /// may have run too.
    fn on_abandon(self: Rc<Self>, _cx: &mut Context) {}
}

impl Context {
    /// This loop's `L`, which is created if there is none.
    #[inline]
    pub(crate) fn layer<L: LayerState>(&mut self) -> Rc<L> {
        match self.existing_layer() {
            Some(state) => state,
            None => self.create_layer(),
        }
    }

    /// This loop's `L`, if it has one.
    #[inline]
    pub(crate) fn existing_layer<L: LayerState>(&self) -> Option<Rc<L>> {
        self.storage.get()
    }

    /// Forgets this loop's `L`. The next call of [`layer`](Self::layer) creates another, which gets its
    /// own call of `on_shutdown`.
    #[cfg(feature = "task")]
    pub(crate) fn remove_layer<L: LayerState>(&mut self) {
        self.storage.remove::<L>();
    }

    #[cold]
    fn create_layer<L: LayerState>(&mut self) -> Rc<L> {
        let state = Rc::new_cyclic(|this| L::new(self, this));
        self.storage.insert_rc(Rc::clone(&state));
        self.on_shutdown(|cx| {
            if let Some(state) = cx.existing_layer::<L>() {
                state.on_shutdown(cx);
            }
        });
        self.shutdown.add_abandon_hook(|cx| {
            if let Some(state) = cx.existing_layer::<L>() {
                state.on_abandon(cx);
            }
        });
        state
    }
}
