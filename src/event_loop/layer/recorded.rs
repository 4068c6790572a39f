//! Reading a loop's recorder, from any thread and without waiting for the loop.

use std::time::Instant;

use crate::event_loop::Handle;
use crate::event_loop::clock::ClockKind;
use crate::event_loop::recorder::{self, SpanKind};
use crate::timer::Time;

/// A callback, a named part of one, or a wait. Spans do not overlap, and the time between two is the
/// loop's own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) activity: Activity,
    /// The name of the callback or of the part. It is empty for a wait.
    pub(crate) name: &'static str,
    pub(crate) number: Option<u32>,
    pub(crate) start: Time,
    pub(crate) end: Time,
    /// For a timer, when it was due, and for a wait, when it was to end. For any other callback, no timer
    /// that existed when the callback started was due before this.
    pub(crate) due: Time,
}

/// What a loop was doing in a [`Span`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    /// A watch's callback.
    Io,
    Timer,
    Timeout,
    Post,
    /// A post that arms, moves or cancels a timer for another thread.
    TimerChange,
    /// Deferred work, steps, or a shutdown hook.
    LocalWork,
    Sleep,
    /// A sleep that would have ended early for an `Exact` timer, had there been any spin budget left.
    SleepOverBudget,
    /// Waiting for the host, between two turns of a nested loop.
    Host,
    /// Spinning for a timer, or busy polling.
    Spin,
}

/// A callback that had not returned when the recorder was read.
pub(crate) struct RunningCallback {
    /// The callback's latest part, up to the time of the read.
    pub(crate) part: Span,
    /// When the user's callback began.
    pub(crate) began: Time,
}

impl Handle {
    /// The recorded spans that ended after `time`, oldest first. `None` if the loop has no recorder.
    pub(crate) fn recorded_spans(&self, time: Time) -> Option<Vec<Span>> {
        let ring = self.shared.ring.as_ref()?;
        Some(ring.spans_after(time).into_iter().map(Span::of).collect())
    }

    /// The callback that is running. `None` if there is none, if the loop moved on during the read, or if the
    /// loop has no recorder.
    pub(crate) fn running_callback(&self) -> Option<RunningCallback> {
        let (part, began) = self.shared.ring.as_ref()?.open_span(self.real_time())?;
        Some(RunningCallback { part: Span::of(part), began })
    }

    /// Reads the clock by which spans are timed. It runs even if the loop's time is virtual.
    pub(crate) fn real_time(&self) -> Time {
        self.shared.clock.real_now()
    }

    /// Converts a time on this loop that has come already.
    pub(crate) fn instant_of(&self, time: Time) -> Instant {
        self.shared.clock.instant_of(time)
    }

    /// Whether the loop's time is neither virtual nor simulated.
    pub(crate) fn has_real_clock(&self) -> bool {
        self.shared.clock.kind == ClockKind::Real
    }

    /// Whether the loop belongs to a simulated host.
    pub(crate) fn is_simulated(&self) -> bool {
        self.shared.clock.kind == ClockKind::Simulated
    }
}

impl Span {
    fn of(span: recorder::Span) -> Span {
        let activity = match span.kind {
            SpanKind::Watch => Activity::Io,
            SpanKind::Timer => Activity::Timer,
            SpanKind::Timeout => Activity::Timeout,
            SpanKind::Task => Activity::Post,
            SpanKind::TimerChange => Activity::TimerChange,
            SpanKind::Deferred | SpanKind::Step | SpanKind::ShutdownHook | SpanKind::Contained => {
                Activity::LocalWork
            }
            SpanKind::Sleep => Activity::Sleep,
            SpanKind::SleepOverBudget => Activity::SleepOverBudget,
            SpanKind::Host => Activity::Host,
            SpanKind::Spin => Activity::Spin,
        };
        let recorder::Span { name, number, start, end, due, .. } = span;
        Span { activity, name, number, start, end, due }
    }
}

impl Activity {
    /// Whether the loop had given up its thread, to the system or to its host.
    pub(crate) fn is_sleep(self) -> bool {
        matches!(self, Activity::Sleep | Activity::SleepOverBudget | Activity::Host)
    }
}
