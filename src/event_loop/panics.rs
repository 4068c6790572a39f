//! What a loop does with the panics that it catches, and what it tells its panic hook.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};

use super::recorder::SpanKind;
use super::shared::Shared;
use super::{Context, TimerId, WatchId};
use crate::platform;
use crate::util::{Hook, panic_message};

/// What a panic in a callback does to its loop.
///
/// Either way it is reported as a `tracing` error and counted in [`Stats`](crate::Stats), and the
/// watch or timer that panicked is removed, unless a [hook](crate::Builder::on_panic) keeps it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PanicPolicy {
    /// The loop goes on.
    #[default]
    Catch,
    /// The loop finishes its turn, then the panic continues out of `run`. Use this in tests, or
    /// an assertion inside a callback cannot fail them.
    Propagate,
}

/// A panic that the loop has caught, as [`Builder::on_panic`](crate::Builder::on_panic) is told of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CaughtPanic {
    /// Its text, if its payload was text.
    pub message: Option<String>,
    /// The type name of the closure, session or future that panicked.
    pub callback: &'static str,
    /// What it ends, beyond the one call.
    pub ends: PanicEnds,
}

/// What a [`CaughtPanic`] ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PanicEnds {
    /// Only that call: of a task, a one-shot timer, a destructor, or a callback for one datagram or packet.
    Call,
    /// This periodic or reusable timer, unless the hook keeps it.
    Timer(TimerId),
    /// This watch, unless the hook keeps it.
    Watch(WatchId),
    /// A TCP or UDP session, which is closed.
    Session,
    /// A subscription to a broadcast channel.
    Subscription,
    /// A future, which is dropped. The panic also goes to whoever awaits its `JoinHandle`.
    Future,
}

/// What a [panic hook](crate::Builder::on_panic) wants done with the timer or watch that panicked.
///
/// It makes no difference to other panics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AfterPanic {
    /// Removes it, as a loop with no hook does.
    #[default]
    Remove,
    /// Keeps it, as if its callback had returned. The callback's state is as the panic left it.
    Keep,
}

/// The value that a panic carries.
pub(super) type PanicPayload = Box<dyn Any + Send>;

pub(super) type PanicHook = Hook<dyn Fn(&mut Context, &CaughtPanic) -> AfterPanic + Send + Sync>;

/// A loop's policy for panics, its hook, and the panic that it has yet to propagate.
pub(super) struct Panics {
    policy: PanicPolicy,
    /// `None` if the user gave no hook, and also while the hook runs.
    hook: Option<PanicHook>,
    /// Under [`PanicPolicy::Propagate`], the first panic of this turn.
    to_propagate: Option<PanicPayload>,
}

impl Panics {
    pub(super) fn new(policy: PanicPolicy, hook: Option<PanicHook>) -> Panics {
        Panics { policy, hook, to_propagate: None }
    }

    pub(super) fn policy(&self) -> PanicPolicy {
        self.policy
    }

    /// Counts and logs a panic, and keeps it if the policy is to propagate it. Returns what to tell the hook.
    #[cold]
    pub(super) fn record(
        &mut self,
        shared: &Shared,
        kind: SpanKind,
        callback: &'static str,
        ends: PanicEnds,
        payload: PanicPayload,
    ) -> CaughtPanic {
        shared.counters.panics.add_one();
        platform::note_panic(&*payload);
        let panic = panic_message(&*payload);
        let event_loop = shared.name.as_str();
        tracing::error!(event_loop, ?kind, callback, panic, ?ends, "a callback panicked");
        let message = panic.map(str::to_owned);

        if self.policy == PanicPolicy::Propagate && self.to_propagate.is_none() {
            self.to_propagate = Some(payload);
        } else if let Err(again) = panic::catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            // A payload whose destructor panics could go on doing so for ever.
            std::mem::forget(again);
        }
        CaughtPanic { message, callback, ends }
    }

    /// Resumes the panic that [`record`](Self::record) has kept, if there is one.
    #[inline]
    pub(super) fn propagate(&mut self) {
        if let Some(payload) = self.to_propagate.take() {
            panic::resume_unwind(payload);
        }
    }

    /// Takes back a panic that [`propagate`](Self::propagate) let out too early.
    pub(super) fn postpone(&mut self, payload: PanicPayload) {
        self.to_propagate = Some(payload);
    }

    pub(super) fn has_hook(&self) -> bool {
        self.hook.is_some()
    }

    /// Takes the hook out for a call. Until it is [returned](Self::return_hook) the loop has none, so the
    /// hook is not told of panics that it causes, which might never end.
    pub(super) fn take_hook(&mut self) -> Option<PanicHook> {
        self.hook.take()
    }

    pub(super) fn return_hook(&mut self, hook: PanicHook) {
        debug_assert!(self.hook.is_none(), "the panic hook was returned without being taken");
        self.hook = Some(hook);
    }
}
