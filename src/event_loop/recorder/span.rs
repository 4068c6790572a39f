//! One stretch of a loop's time.

use crate::timer::Time;

/// What a loop is doing. Logs of panics and of slow callbacks show these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::event_loop) enum SpanKind {
    Watch,
    Timer,
    Timeout,
    /// A post, which the public API calls a task.
    Task,
    /// A post that arms, moves or cancels a timer for another thread.
    TimerChange,
    Deferred,
    Step,
    ShutdownHook,
    /// Code inside `Context::contain`. It is part of a callback, and has no span of its own.
    Contained,
    Sleep,
    /// A sleep that would have ended early for an `Exact` timer, had there been any spin budget left.
    SleepOverBudget,
    /// Waiting for the host, between two turns of a nested loop.
    Host,
    /// Spinning for a timer, or busy polling.
    Spin,
}

/// A callback, a named part of one, or a wait. Spans do not overlap, and the time between two is the
/// loop's own.
#[derive(Clone, Copy, Debug)]
pub(in crate::event_loop) struct Span<Name = &'static str> {
    pub(in crate::event_loop) kind: SpanKind,
    pub(in crate::event_loop) name: Name,
    /// Tells apart the parts that have this name.
    pub(in crate::event_loop) number: Option<u32>,
    pub(in crate::event_loop) start: Time,
    pub(in crate::event_loop) end: Time,
    /// For a timer, when it was due, and for a wait, when it was to end. For any other callback, no timer
    /// that existed when the callback started was due before this.
    pub(in crate::event_loop) due: Time,
}

impl SpanKind {
    /// Every kind, in the order of their discriminants.
    pub(super) const ALL: [SpanKind; 13] = {
        use SpanKind::*;
        [
            Watch,
            Timer,
            Timeout,
            Task,
            TimerChange,
            Deferred,
            Step,
            ShutdownHook,
            Contained,
            Sleep,
            SleepOverBudget,
            Host,
            Spin,
        ]
    };
}

impl<Name> Span<Name> {
    pub(super) fn named<New>(&self, name: New) -> Span<New> {
        let Span { kind, number, start, end, due, .. } = *self;
        Span { kind, name, number, start, end, due }
    }
}
