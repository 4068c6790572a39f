//! Running sequences of steps: straight after the callback that started them, and in the turn's stage for
//! those that were parked.

use std::ops::ControlFlow;

use crate::event_loop::Context;
use crate::event_loop::fairness::Slice;
use crate::event_loop::local::{Origin, Scope, Sequence};
use crate::event_loop::recorder::SpanKind;

impl Context {
    #[inline]
    pub(super) fn has_step_work(&self) -> bool {
        self.steps.len() > 0 || self.deferred.waiting(Scope::Steps) > 0
    }

    /// Runs the sequences that are ready. Then it gives a slice each to the first `parked` of those that
    /// are parked, while `stage` lasts.
    #[inline]
    pub(super) fn resume_steps(&mut self, parked: usize, stage: &mut Slice) {
        self.run_ready_steps();
        for _ in 0..parked {
            if !self.start_in(stage) || !self.steps.unpark() {
                break;
            }
            self.run_ready_steps();
        }
    }

    /// Gives one slice to the ready sequences that no timer started. Timers fire whenever a sequence stops.
    pub(super) fn run_ready_steps(&mut self) {
        let mut slice = self.fairness.new_slice();
        while self.steps.has_ready_from(Origin::Other) {
            self.run_next_sequence(Origin::Other, &mut slice);
            self.run_timers();
        }
    }

    /// Runs the first ready sequence of `origin` until it ends or stops. If `slice` is then over, this parks
    /// them all.
    #[inline]
    pub(super) fn run_next_sequence(&mut self, origin: Origin, slice: &mut Slice) {
        if self.start_in(slice)
            && let Some(sequence) = self.steps.take_ready(origin)
        {
            self.run_sequence(origin, sequence, slice);
        }
        if slice.is_over() {
            self.steps.park(origin);
        }
    }

    /// Takes one step of `sequence`, and more while [`may_take_another_step`](Self::may_take_another_step).
    #[inline]
    pub(in crate::event_loop) fn run_sequence(
        &mut self,
        origin: Origin,
        mut sequence: Sequence,
        slice: &mut Slice,
    ) {
        let mut steps = 0;
        let flow = self.invoke(SpanKind::Step, sequence.stepper(), |stepper, cx| {
            stepper.run(cx, slice, &mut steps)
        });
        if flow == Some(ControlFlow::Continue(())) {
            self.steps.put_back(origin, sequence, steps);
        } else {
            self.steps.note_end(&sequence);
            self.discard(sequence);
        }
    }

    /// Whether a sequence may take its next step without returning to the loop. If so, this counts the step.
    #[inline(always)]
    pub(in crate::event_loop) fn may_take_another_step(&mut self, slice: &mut Slice) -> bool {
        // A report of a slow callback is about one step, so each must then be timed by itself.
        let is_timed =
            self.recorder.as_ref().is_some_and(|recorder| recorder.reports_slow_callbacks());
        !is_timed && !self.timers_need_the_loop() && self.start_in(slice)
    }
}
