//! One turn of the loop.
//!
//! [`Context::turn`] is the whole of it. Each *stage* runs one source of work, and then what that source
//! has deferred. All but I/O are limited to a slice of time.
//!
//! Timers have no stage: the loop [gives way](Context::give_way) to them after
//! every callback. Each stage's details are in the file of its name.

mod deferred;
mod events;
#[cfg(test)]
mod fairness_tests;
mod posts;
mod spin;
mod steps;
mod timeouts;
mod timers;
mod wait;

use std::io;
use std::time::Duration;

use self::wait::Wakeup;
use super::Context;
use super::fairness::{Slice, Urgent};
use super::local::{Origin, Scope};

impl Context {
    /// Waits up to `max_wait` for something to do, and then does what is ready.
    pub(super) fn turn(&mut self, max_wait: Option<Duration>) -> io::Result<()> {
        self.shared.counters.turns.add_one();
        self.fairness.begin_turn();
        self.timers.begin_turn();

        let Wakeup { events, now } = self.wait(max_wait)?;
        self.timers.advance(now);
        self.catch_up.note_events(&mut self.watches, events);
        // Sequences that are parked during this turn wait for the next.
        let parked = self.steps.parked_len();

        if self.deferred.waiting(Scope::NextTurn) > 0 {
            // This gives way to the timers that are due, as every stage does.
            self.run_slice_of_deferred(Scope::NextTurn);
        } else if self.timers.may_need_attention() {
            self.run_timers_at(now);
        }
        if self.has_step_work() {
            self.run_stage(Scope::Steps, |cx, slice| cx.resume_steps(parked, slice));
        }
        self.dispatch_events(events);
        self.run_stage(Scope::Posts, |cx, slice| cx.run_posts(slice, Context::give_way));
        if self.has_timeout_work() {
            self.run_stage(Scope::Timeouts, |cx, slice| cx.run_timeouts(now, slice));
        }
        self.do_timer_upkeep(now);

        self.panics.propagate();
        // A callback may have forked.
        self.shared.refuse_if_inherited()
    }

    /// What the loop does after every ordinary callback: it fires the timers that are due, and then runs any
    /// steps that the callback started.
    #[inline(always)]
    fn give_way(&mut self) {
        if self.timers.may_need_attention()
            || self.posts.has_queued_timer_changes()
            || self.steps.has_ready()
        {
            self.run_timers_and_steps();
        }
    }

    fn run_timers_and_steps(&mut self) {
        self.run_timers();
        if self.steps.has_ready_from(Origin::Other) {
            self.run_ready_steps();
        }
    }

    /// Gives an ordinary source a slice, and then one to the work that it has deferred to `scope`. A source
    /// takes on nothing new while any of that work is left, so the work cannot pile up.
    #[inline]
    fn run_stage(&mut self, scope: Scope, source: impl FnOnce(&mut Context, &mut Slice)) {
        if self.deferred.waiting(scope) == 0 {
            self.deferred.enter(scope);
            source(self, &mut self.fairness.new_slice());
        }
        self.run_slice_of_deferred(scope);
    }

    /// Like `run_stage`, for an urgent source, which interrupts another's stage. `between` runs after each
    /// closure that `batch` has deferred.
    fn run_urgent(
        &mut self,
        source: Urgent,
        scope: Scope,
        between: impl Fn(&mut Context),
        batch: impl FnOnce(&mut Context),
    ) {
        let now = self.shared.clock.now();
        if !self.fairness.admits(source, now) {
            return;
        }
        let interrupted_source = self.fairness.switch_to(Some(source), now);
        let interrupted_scope = self.deferred.enter(scope);
        if self.deferred.waiting(scope) == 0 {
            batch(self);
        }
        self.run_deferred(scope, |cx| cx.start_urgent(source), between);
        self.deferred.enter(interrupted_scope);
        self.fairness.switch_to(interrupted_source, self.shared.clock.now());
    }

    /// Counts one more ordinary callback against `slice`. Returns `false` if that is over.
    #[inline(always)]
    fn start_in(&mut self, slice: &mut Slice) -> bool {
        self.fairness.start_in(slice, || self.shared.clock.now())
    }

    /// Counts one more callback against `source`. Returns `false` if that must wait for ordinary work.
    fn start_urgent(&mut self, source: Urgent) -> bool {
        self.fairness.start_urgent(source, self.shared.clock.now())
    }
}
