//! Calling the user's code from inside a layer's callback, so that diagnostics and reports of panics name
//! that code and not the layer.

use crate::event_loop::Context;
#[cfg(any(feature = "broadcast", feature = "net", feature = "task"))]
use crate::event_loop::PanicEnds;
#[cfg(feature = "task")]
use crate::event_loop::{CaughtPanic, panics::PanicPayload, recorder::SpanKind};

impl Context {
    /// Calls the user's `f` under its own type name.
    #[cfg(any(feature = "net", feature = "pace", feature = "task"))]
    #[inline(always)]
    pub(crate) fn call<R>(&mut self, f: impl FnOnce(&mut Context) -> R) -> R {
        self.run_as(std::any::type_name_of_val(&f), f)
    }

    /// Like [`run_as`](Self::run_as), for a name that costs something to find. `f` must contain its own panics.
    #[cfg(any(feature = "net", feature = "task"))]
    #[inline(always)]
    pub(crate) fn run_named<R>(
        &mut self,
        name: impl FnOnce() -> &'static str,
        f: impl FnOnce(&mut Context) -> R,
    ) -> R {
        let entered = self.enter_name(name);
        let result = f(self);
        if let Some(entered) = entered {
            self.leave(entered);
        }
        result
    }

    /// Like [`contain`](Self::contain), for a caller that knows the user's `name` for `f`, and that `ends`
    /// something if `f` panics.
    #[cfg(any(feature = "broadcast", feature = "net", feature = "task"))]
    #[inline(always)]
    pub(crate) fn contain_as<R>(
        &mut self,
        ends: PanicEnds,
        name: impl FnOnce() -> &'static str,
        f: impl FnOnce(&mut Context) -> R,
    ) -> Option<R> {
        self.catch_panic(ends, name, f)
    }

    /// Tells the panic hook of a future's panic, and does no more: whoever awaits the future may yet claim it.
    #[cfg(feature = "task")]
    pub(crate) fn announce_future_panic(&mut self, future: &'static str, payload: &PanicPayload) {
        let message = crate::util::panic_message(&**payload).map(str::to_owned);
        self.defer_panic_hook(CaughtPanic { message, callback: future, ends: PanicEnds::Future });
    }

    /// Logs and counts a future's panic that nobody has claimed, and applies the panic policy to it.
    #[cfg(feature = "task")]
    pub(crate) fn record_future_panic(&mut self, future: &'static str, payload: PanicPayload) {
        self.panics.record(&self.shared, SpanKind::Contained, future, PanicEnds::Future, payload);
    }
}
