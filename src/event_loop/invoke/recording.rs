//! Telling the recorder and the observer what the loop does. Without a recorder, each of these costs one
//! branch.

use crate::event_loop::Context;
use crate::event_loop::clock::ClockKind;
use crate::event_loop::layer::LateFiring;
use crate::event_loop::recorder::{Entered, SpanKind};
use crate::timer::{Due, Time};

/// Leaves a name when it is dropped, so that a panic leaves the name too.
struct NameGuard<'a> {
    cx: &'a mut Context,
    entered: Option<Entered>,
}

impl Context {
    /// Runs `f` as a part of the current callback that has its own name.
    #[inline(always)]
    pub(in crate::event_loop) fn run_under_name<R>(
        &mut self,
        name: &'static str,
        number: Option<u32>,
        f: impl FnOnce(&mut Context) -> R,
    ) -> R {
        let recorder = self.recorder.as_deref_mut();
        let entered =
            recorder.map(|recorder| recorder.enter_name(&self.shared.clock, name, number));
        let guard = NameGuard { cx: self, entered };
        f(guard.cx)
    }

    /// Returns what to pass to `leave`, or `None` if the loop has no recorder.
    #[cfg(any(feature = "net", feature = "task"))]
    #[inline(always)]
    pub(in crate::event_loop) fn enter_name(
        &mut self,
        name: impl FnOnce() -> &'static str,
    ) -> Option<Entered> {
        let recorder = self.recorder.as_deref_mut()?;
        Some(recorder.enter_name(&self.shared.clock, name(), None))
    }

    #[inline(never)]
    pub(super) fn enter_callback(&mut self, kind: SpanKind, name: &'static str) -> Entered {
        let Some(recorder) = self.recorder.as_deref_mut() else { return Entered::Nothing };
        recorder.enter_callback(&self.shared.clock, kind, name, self.timers.earliest_firing())
    }

    #[inline(never)]
    pub(in crate::event_loop) fn leave(&mut self, entered: Entered) {
        let Some(recorder) = self.recorder.as_deref_mut() else { return };
        let next_timer_work = || self.timers.earliest_firing().min(self.timers.next_upkeep());
        if let Some(ended) = recorder.leave(&self.shared.clock, entered, next_timer_work) {
            self.sample_if_due(ended);
        }
    }

    /// Records a sleep, or a nested loop's wait for its host, that was meant to end at `due`.
    #[inline]
    pub(in crate::event_loop) fn record_sleep(
        &mut self,
        kind: SpanKind,
        start: Time,
        end: Time,
        due: Time,
    ) {
        if let Some(recorder) = &mut self.recorder
            && recorder.record_wait(kind, start, end, due)
            && let Some(observer) = &self.observer
        {
            // The loop did not ask the system for a host's wait, so it cannot say how that ended.
            let asked_until = if kind == SpanKind::Host { Time::NEVER } else { due };
            observer.after_sleep(start, end, asked_until);
        }
    }

    /// Records a spin for a timer, or busy polling, that was meant to end at `due`.
    #[inline]
    pub(in crate::event_loop) fn record_spin(&mut self, start: Time, end: Time, due: Time) {
        if let Some(recorder) = &mut self.recorder {
            recorder.record_wait(SpanKind::Spin, start, end, due);
        }
    }

    /// Keeps the time since the latest callback out of the next one's span.
    #[inline]
    pub(in crate::event_loop) fn record_own_work(&mut self) {
        if let Some(recorder) = &mut self.recorder {
            recorder.note_own_work();
        }
    }

    /// Has the observer sample the thread, if it is time for that. Returns the time afterwards.
    #[inline]
    pub(in crate::event_loop) fn sample_if_due(&mut self, now: Time) -> Time {
        match &self.recorder {
            Some(recorder) if recorder.is_time_to_sample(now, || self.timers.earliest_firing()) => {
                self.sample(now)
            }
            _ => now,
        }
    }

    /// Notes that a timer is about to be called. If the observer wants to explain why it is late, this
    /// returns what to pass to `report_late_timer` afterwards.
    #[inline(never)]
    pub(in crate::event_loop) fn record_timer(&mut self, timer: Due) -> Option<LateFiring> {
        // A virtual deadline means nothing beside the real times of the spans.
        if self.shared.clock.kind == ClockKind::Virtual {
            return None;
        }
        let due = timer.firing_time;
        let fired = self.timers.fired_at();
        self.recorder.as_deref_mut()?.note_timer_due(due);
        if !self.observer.as_deref()?.wants_to_explain(due, fired) {
            return None;
        }
        let sampled = self.sample(fired);
        let exact_lead = timer.is_exact.then(|| self.wake_policy.wanted_exact_lead());
        Some(LateFiring { due, fired, sampled, exact_lead })
    }

    /// Hands the observer a late timer, whose callback has just returned.
    #[cold]
    pub(in crate::event_loop) fn report_late_timer(&mut self, firing: LateFiring) {
        if let Some(recorder) = &self.recorder
            && let Some(observer) = self.observer.clone()
        {
            let name = recorder.latest_name();
            observer.explain(self, name, firing);
        }
    }

    /// Returns the time afterwards.
    #[cold]
    fn sample(&mut self, now: Time) -> Time {
        debug_assert!(self.observer.is_some(), "only an observer asks for samples");
        let (Some(recorder), Some(observer)) = (&mut self.recorder, &self.observer) else {
            return now;
        };
        let sampled = observer.sample();
        recorder.note_sample(sampled);
        sampled
    }
}

impl Drop for NameGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(entered) = self.entered {
            self.cx.leave(entered);
        }
    }
}
