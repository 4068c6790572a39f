//! One turn of the loop.

use std::io;
use std::time::Duration;

use super::Context;
use super::defer::Scope;
use super::queue::BATCH;
use crate::timer::Time;

/// The most pieces of the timer queue's upkeep in one turn. Each files 30 timers.
const UPKEEP_STEPS: usize = 32;
/// A pass this long, with timers due again at its end, suggests that they cannot keep up.
const LONG_PASS: Duration = Duration::from_micros(250);

/// Keeps timers that cannot keep up from reducing everything else to one callback per pass.
#[derive(Default)]
pub(super) struct Overload {
    last_pass_was_behind: bool,
    no_pass_before: Time,
}

impl Context {
    pub(super) fn turn(&mut self, max_wait: Option<Duration>) -> io::Result<()> {
        self.shared.meters.turns.add_one();
        self.overload.no_pass_before = Time::ZERO;
        self.timers.begin_turn();

        let (events, now) = self.wait(max_wait)?;
        self.timers.advance(now);
        let mut first_pass = Some(now);
        if self.local.waiting(Scope::Later) > 0 {
            self.run_deferred(Scope::Later, Context::run_due_timers);
            first_pass = self.now_if_timer_due();
        }
        if let Some(now) = first_pass.filter(|&now| self.timers.nothing_before() <= now) {
            self.run_pass(now);
        }
        self.run_batch(|cx| cx.dispatch_events(events));
        self.run_batch(|cx| cx.run_tasks(Context::run_due_timers));
        self.tend_timers(now);

        self.guard.propagate();
        Ok(())
    }

    #[inline]
    fn run_batch(&mut self, batch: impl FnOnce(&mut Context)) {
        self.local.enter(Scope::Batch);
        batch(self);
        self.run_deferred(Scope::Batch, Context::run_due_timers);
    }

    #[inline]
    fn dispatch_events(&mut self, count: usize) {
        let mut task_budget = BATCH;
        for index in 0..count {
            if self.shared.queue.has_first() {
                self.run_first_tasks(&mut task_budget, Context::run_due_timers);
            }
            if index + 1 < count {
                self.prepare_dispatch(self.poller.event(index + 1).0);
            }
            let (token, readiness) = self.poller.event(index);
            self.dispatch(token, readiness);
            self.run_due_timers();
        }
    }

    #[inline]
    fn tend_timers(&mut self, now: Time) {
        for _ in 0..UPKEEP_STEPS {
            if !self.timers.tend(now) {
                break;
            }
            self.run_due_timers();
        }
    }

    /// The step between any two callbacks.
    #[inline]
    fn run_due_timers(&mut self) {
        if let Some(now) = self.now_if_timer_due()
            && now >= self.overload.no_pass_before
        {
            self.run_pass(now);
        }
    }

    fn fire_amid_deferred(&mut self) {
        if self.local.waiting(Scope::Pass) > 0
            && let Some(now) = self.now_if_timer_due()
        {
            self.local.enter(Scope::Pass);
            self.fire_timers(now);
            self.local.enter(Scope::Later);
        }
    }

    fn run_pass(&mut self, started: Time) {
        let interrupted = self.local.enter(Scope::Pass);
        let mut ended = self.fire_timers(started);
        if self.local.waiting(Scope::Pass) > 0 {
            // Timers may come between these jobs too. What those defer gets a second round, with
            // nothing between, so that the pass ends.
            self.run_deferred(Scope::Pass, Context::fire_amid_deferred);
            self.run_deferred(Scope::Pass, |_| ());
            ended = self.shared.clock.now();
        }
        self.local.enter(interrupted);
        self.overload.note_pass(started, ended, self.timers.nothing_before());
    }
}

impl Overload {
    /// After two long passes in a row that left timers due, the rest of the turn gets as much
    /// time as the pass took. One alone may be the system's pause, not the timers' doing.
    #[inline]
    fn note_pass(&mut self, started: Time, ended: Time, next_due: Time) {
        let behind = next_due <= ended && ended.since(started) >= LONG_PASS;
        if behind && self.last_pass_was_behind {
            self.no_pass_before = ended + ended.since(started);
        }
        self.last_pass_was_behind = behind;
    }
}
