//! Running one callback: containing its panic, and recording it.
//!
//! Every callback that the loop calls goes through [`Context::invoke`].

mod recording;

use std::panic::{self, AssertUnwindSafe};

use super::callback::{Named, RunOnce};
use super::panics::PanicPayload;
use super::recorder::SpanKind;
use super::{AfterPanic, CaughtPanic, Context, PanicEnds};

impl Context {
    /// Calls a callback. Returns `None` if it panicked, or if an earlier one has forked and this is the
    /// child, where the rest of the turn would do the parent's work a second time.
    #[inline]
    pub(super) fn invoke<C: Named + ?Sized, R>(
        &mut self,
        kind: SpanKind,
        callback: &mut C,
        call: impl FnOnce(&mut C, &mut Context) -> R,
    ) -> Option<R> {
        if !self.process.is_current() {
            return None;
        }
        let entered = if self.recorder.is_some() {
            Some(self.enter_callback(kind, callback.name()))
        } else {
            None
        };
        let result = panic::catch_unwind(AssertUnwindSafe(|| call(callback, self)));
        if let Some(entered) = entered {
            self.leave(entered);
        }
        match result {
            Ok(returned) => Some(returned),
            Err(payload) => {
                self.handle_panic(kind, callback.name(), PanicEnds::Call, payload);
                None
            }
        }
    }

    /// Like `invoke`, for a closure that runs once and returns nothing.
    #[inline]
    pub(super) fn invoke_once(&mut self, kind: SpanKind, callback: &mut dyn RunOnce) {
        self.invoke(kind, callback, |callback, cx| callback.run(cx));
    }

    /// Runs `f` inside the current callback. If it panics, returns `None`, and the panic hook hears later
    /// that this `ends` something.
    #[inline(always)]
    pub(super) fn catch_panic<R>(
        &mut self,
        ends: PanicEnds,
        name: impl FnOnce() -> &'static str,
        f: impl FnOnce(&mut Context) -> R,
    ) -> Option<R> {
        match panic::catch_unwind(AssertUnwindSafe(|| f(self))) {
            Ok(returned) => Some(returned),
            Err(payload) => {
                self.handle_panic(SpanKind::Contained, name(), ends, payload);
                None
            }
        }
    }

    /// Runs the closure of a periodic timer or a watch, and returns whether to keep that timer or watch.
    /// After a panic the hook decides. It can be asked at once, as no layer is in the middle of anything.
    #[inline(always)]
    pub(super) fn run_or_ask_hook(
        &mut self,
        kind: SpanKind,
        ends: PanicEnds,
        name: impl FnOnce() -> &'static str,
        f: impl FnOnce(&mut Context),
    ) -> AfterPanic {
        match panic::catch_unwind(AssertUnwindSafe(|| f(self))) {
            Ok(()) => AfterPanic::Keep,
            Err(payload) => {
                let panic = self.panics.record(&self.shared, kind, name(), ends, payload);
                self.call_panic_hook(&panic)
            }
        }
    }

    /// Drops something of the user's, whose destructor may panic.
    #[inline]
    pub(super) fn discard<T>(&mut self, value: T) {
        self.contain(|_| drop(value));
    }

    /// Tells the hook of a panic when the current batch ends. A layer may have its state borrowed now.
    #[cold]
    pub(super) fn defer_panic_hook(&mut self, panic: CaughtPanic) {
        if self.panics.has_hook() {
            self.defer(move |cx| _ = cx.call_panic_hook(&panic));
        }
    }

    #[cold]
    fn handle_panic(
        &mut self,
        kind: SpanKind,
        callback: &'static str,
        ends: PanicEnds,
        payload: PanicPayload,
    ) {
        let panic = self.panics.record(&self.shared, kind, callback, ends, payload);
        self.defer_panic_hook(panic);
    }

    #[cold]
    fn call_panic_hook(&mut self, panic: &CaughtPanic) -> AfterPanic {
        let Some(hook) = self.panics.take_hook() else { return AfterPanic::Remove };
        let answer = self.catch_panic(PanicEnds::Call, || "the panic hook", |cx| hook(cx, panic));
        self.panics.return_hook(hook);
        answer.unwrap_or(AfterPanic::Remove)
    }
}
