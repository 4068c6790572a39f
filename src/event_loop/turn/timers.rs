//! Keeping timers on time between any two callbacks: firing those that are due, and running the work that
//! they leave.
//!
//! A *pass* fires the timers of one class that were due when it began. *Timer work* is what prompt timers
//! have deferred, and the sequences of steps that they have started. A function here that takes `now` and
//! returns a `Time` returns the time afterwards, which spares its caller a read of the clock.
//!
//! ```text
//! run_timers                     after every callback: is there anything to do?
//!   run_timers_at
//!     run_prompt_timers          `Standard` and `Exact` timers
//!       update_and_check           other threads' changes, and upkeep; then
//!         check_deadlines            has the first deadline's lead begun?
//!           meet_deadlines             spins for it, and then
//!             make_pass                  fire_prompt_timers, and after that run_timer_work
//!     run_slack_timers           `Within` timers, with run_prompt_timers between any two
//! ```
//!
//! Both classes fire in `fire_due_timers`, which calls `fire` for each timer.

use crate::event_loop::Context;
use crate::event_loop::fairness::Urgent;
use crate::event_loop::local::{Origin, Scope};
use crate::event_loop::recorder::SpanKind;
use crate::event_loop::timers::{Class, Firing, TimerCallback};
use crate::timer::{Due, SpinFor, Time};

/// The most pieces of the timer queues' upkeep after one callback. Each moves 30 timers.
const UPKEEP_AFTER_A_CALLBACK: usize = 4;
/// The same at the end of a turn.
const UPKEEP_AFTER_A_TURN: usize = 32;

/// What follows a pass of prompt timers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AfterPass {
    RunTimerWork,
    /// The caller is running timer work already, and that must not nest.
    Return,
}

impl Context {
    /// Whether a timer is due, the spin for one should start, or another thread has a change to make.
    #[inline(always)]
    pub(in crate::event_loop) fn timers_need_the_loop(&self) -> bool {
        self.shared.queue.has_timer_changes()
            || self.timers.earliest_firing() != Time::NEVER && self.is_due_by_clock()
    }

    fn is_due_by_clock(&self) -> bool {
        let now = self.shared.clock.now();
        !self.timers.is_quiet_at(now) && self.timers.needed_at(&self.wake_policy) <= now
    }

    /// Does whatever the timers need now. It reads the clock only if there is a timer.
    #[inline]
    pub(super) fn run_timers(&mut self) {
        if self.timers.has_work_left() || self.shared.queue.has_timer_changes() {
            self.run_timers_at(self.shared.clock.now());
        } else if self.timers.earliest_firing() != Time::NEVER {
            let now = self.shared.clock.now();
            if !self.timers.is_quiet_at(now) {
                self.run_timers_at(now);
            }
        }
    }

    #[inline(never)]
    pub(super) fn run_timers_at(&mut self, now: Time) {
        let now = self.run_prompt_timers(now);
        self.run_slack_timers(now);
    }

    /// Does some of the queues' upkeep at the end of a turn, and stops for any timer that comes due.
    #[inline]
    pub(super) fn do_timer_upkeep(&mut self, now: Time) {
        for _ in 0..UPKEEP_AFTER_A_TURN {
            if !self.timers.do_upkeep(now) {
                break;
            }
            // `run_timers` does up to four more pieces of upkeep, so call it only when a timer needs it.
            if !self.timers_need_the_loop() {
                continue;
            }
            self.run_timers();
            // Timers that are waiting for other work to have its share must not wait for upkeep as well.
            if self.timers_need_the_loop() {
                break;
            }
        }
    }

    /// Attends to the `Standard` and `Exact` timers, and goes on with timer work that had to wait for its
    /// next slice.
    fn run_prompt_timers(&mut self, now: Time) -> Time {
        let now = self.update_and_check(now, AfterPass::RunTimerWork);
        if !(self.timers.has_work_left() && self.has_timer_work()) {
            return now;
        }
        let now = self.run_timer_work(self.shared.clock.now());
        // The caller is about to start an ordinary callback, and a deadline may have come close meanwhile.
        self.check_deadlines(now, AfterPass::RunTimerWork)
    }

    /// Attends to the `Within` timers. Prompt timers come between any two of their callbacks.
    fn run_slack_timers(&mut self, now: Time) {
        if now < self.timers.earliest_firing_in(Class::Slack)
            && self.deferred.waiting(Scope::SlackTimers) == 0
        {
            return;
        }
        let between = |cx: &mut Context| _ = cx.run_prompt_timers(cx.shared.clock.now());
        self.run_urgent(Urgent::SlackTimers, Scope::SlackTimers, between, |cx| {
            cx.fire_due_timers(Class::Slack, Urgent::SlackTimers, cx.shared.clock.now(), between);
        });
        self.note_work_left();
    }

    /// Brings the queues up to date, with other threads' changes and with upkeep, and then meets any deadline.
    fn update_and_check(&mut self, mut now: Time, after: AfterPass) -> Time {
        if self.shared.queue.has_timer_changes() {
            self.apply_timer_changes(|cx| _ = cx.check_deadlines(cx.shared.clock.now(), after));
            now = self.shared.clock.now();
        }
        if self.timers.next_upkeep() <= now {
            for _ in 0..UPKEEP_AFTER_A_CALLBACK {
                if self.timers.needed_at(&self.wake_policy) <= now || !self.timers.do_upkeep(now) {
                    break;
                }
                // One piece can take 30 µs, if its timers go to the queue's overflow.
                now = self.shared.clock.now();
            }
        }
        self.check_deadlines(now, after)
    }

    /// Tells the wake-up policy that the loop has control, and meets any deadline that is close enough.
    #[inline]
    fn check_deadlines(&mut self, now: Time, after: AfterPass) -> Time {
        let needed_at = self.wake_policy.note_control(self.timers.deadlines(), now);
        if needed_at <= now {
            return self.meet_deadlines(now, after);
        }
        self.timers.set_quiet_until(needed_at);
        now
    }

    /// Fires what is due, and then spins for a deadline that is too close to start any other callback.
    ///
    /// It spins for one deadline only, so that some callback runs between any two. The exception is an
    /// `Exact` timer that comes straight after a `Standard` one.
    #[inline(never)]
    fn meet_deadlines(&mut self, mut now: Time, after: AfterPass) -> Time {
        if self.timers.earliest_firing_in(Class::Prompt) <= now {
            now = self.make_pass(now, after);
        }
        let mut has_spun = false;
        loop {
            self.timers.drop_stale_deadlines();
            let deadlines = self.timers.deadlines();
            let Some(spin_for) = self.wake_policy.should_spin(deadlines, now) else { return now };
            if has_spun && spin_for == SpinFor::Standard || !self.may_fire_prompt_timers(now) {
                return now;
            }
            now = self.spin_for_deadline(spin_for, deadlines, now);
            if now < self.timers.deadlines().first {
                // The spin ended early, because the timers may have changed.
                continue;
            }
            has_spun = true;
            let is_last = deadlines.exact <= now;
            now = self.make_pass(now, after);
            if is_last {
                return now;
            }
        }
    }

    fn make_pass(&mut self, now: Time, after: AfterPass) -> Time {
        let now = self.fire_prompt_timers(now);
        if after == AfterPass::RunTimerWork && self.has_timer_work() {
            self.run_timer_work(now)
        } else {
            now
        }
    }

    /// Makes a pass of prompt timers, if fairness allows. What they defer or start becomes timer work.
    fn fire_prompt_timers(&mut self, now: Time) -> Time {
        if !self.may_fire_prompt_timers(now) {
            return now;
        }
        let deferred_before = self.deferred.total(Scope::PromptTimers);
        let interrupted_scope = self.deferred.enter(Scope::PromptTimers);
        let interrupted_origin = self.steps.set_origin(Origin::Timer);
        let ended = self.fire_due_timers(Class::Prompt, Urgent::Timers, now, |_| ());
        self.steps.set_origin(interrupted_origin);
        self.deferred.enter(interrupted_scope);

        self.wake_policy.note_pass(ended);
        let deferred = self.deferred.total(Scope::PromptTimers);
        if deferred > deferred_before {
            self.fairness.note_deferring_pass(deferred);
        }
        ended
    }

    fn may_fire_prompt_timers(&mut self, now: Time) -> bool {
        !self.fairness.are_timers_too_far_ahead(self.deferred.started(Scope::PromptTimers))
            && self.fairness.admits(Urgent::Timers, now)
    }

    /// Fires the timers of `class` that are due at `started`, for as long as `source` is admitted, and
    /// runs `between` after each.
    ///
    /// After a spin, `started` is just ahead of the clock, and each timer waits out the rest itself.
    fn fire_due_timers(
        &mut self,
        class: Class,
        source: Urgent,
        started: Time,
        between: impl Fn(&mut Context),
    ) -> Time {
        let mut now = self.shared.clock.now();
        let interrupted = self.fairness.switch_to(Some(source), now);
        self.timers.note_pass(class);
        let pass = self.timers.queue_mut(class).begin_pass(started);
        while let Some((due, callback)) = self.timers.queue_mut(class).pop(&pass) {
            self.fairness.note_callback(source);
            self.timers.note_firing(now);
            let late = if self.recorder.is_some() { self.record_timer(due) } else { None };
            self.fire(class, due, callback, now);
            if let Some(late) = late {
                self.report_late_timer(late);
            }
            self.shared.counters.lateness.record(self.timers.fired_at().since(due.firing_time));
            between(self);
            now = self.shared.clock.now();
            if !self.fairness.admits(source, now) {
                self.timers.queue_mut(class).end_pass();
                break;
            }
        }
        self.fairness.switch_to(interrupted, now);
        now
    }

    /// Calls a timer that has been popped from its queue. Then it puts the callback back, or drops it.
    #[inline]
    pub(super) fn fire(&mut self, class: Class, due: Due, mut callback: TimerCallback, now: Time) {
        let id = self.timers.id_of(class, due.key);
        let firing = Firing::new(id, due, now);
        let kind = if class == Class::Timeout { SpanKind::Timeout } else { SpanKind::Timer };
        let next = self.invoke(kind, &mut *callback, |timer, cx| timer.fire(cx, firing));
        let spent = match next.flatten() {
            // The queue refuses the callback if that has cancelled its own timer.
            Some(next) => self.timers.queue_mut(class).put_back(due.key, callback, next).err(),
            None => {
                self.timers.remove(&self.shared, id);
                Some(callback)
            }
        };
        self.discard(spent);
    }

    #[inline]
    fn has_timer_work(&self) -> bool {
        self.deferred.waiting(Scope::PromptTimers) > 0 || self.steps.has_ready_from(Origin::Timer)
    }

    /// Runs timer work for as long as fairness allows. Timers fire between any two pieces of it.
    fn run_timer_work(&mut self, now: Time) -> Time {
        let interrupted_source = self.fairness.switch_to(Some(Urgent::TimerWork), now);
        let interrupted_origin = self.steps.set_origin(Origin::Timer);
        let mut slice = self.fairness.new_slice();
        // What steps defer waits for the other steps, so that one flush serves them all.
        let mut deferred_by_steps = 0;
        let mut is_first = true;
        while self.has_timer_work() {
            if !is_first {
                self.update_and_check(self.shared.clock.now(), AfterPass::Return);
            }
            is_first = false;
            if !self.start_urgent(Urgent::TimerWork) {
                break;
            }
            let waiting = self.deferred.waiting(Scope::PromptTimers);
            if waiting > deferred_by_steps || !self.steps.has_ready_from(Origin::Timer) {
                self.run_one_deferred(Scope::PromptTimers);
                deferred_by_steps = 0;
            } else {
                let interrupted_scope = self.deferred.enter(Scope::PromptTimers);
                self.run_next_sequence(Origin::Timer, &mut slice);
                self.deferred.enter(interrupted_scope);
                deferred_by_steps = self.deferred.waiting(Scope::PromptTimers);
            }
        }
        self.steps.set_origin(interrupted_origin);
        self.note_work_left();
        let now = self.shared.clock.now();
        self.fairness.switch_to(interrupted_source, now);
        now
    }

    /// Has `give_way` come back to the timers if fairness has cut their work short.
    fn note_work_left(&mut self) {
        let has_work_left = self.has_timer_work() || self.deferred.waiting(Scope::SlackTimers) > 0;
        self.timers.set_work_left(has_work_left);
    }
}
