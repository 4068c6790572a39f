//! The policy itself: what the loop asks it, and what the loop reports to it.

use std::time::Duration;

use super::budget::Budget;
use super::contention::Contention;
use super::lead::{self, Lead, MAX_LEAD};
use super::plan::{Deadlines, SpinFor, WaitMode, WaitPlan};
use super::sharing::Sharing;
use super::sleep_debt::SleepDebt;
use crate::timer::queue::TimerQueue;
use crate::timer::time::Time;

/// The most of a core that spinning for `Standard` timers takes.
const STANDARD_SHARE: f64 = 0.02;
/// A sleep that ends later than this, and `PREEMPTION_FACTOR` times later than usual, was not a slow
/// wake-up: another thread had the core.
const LEAST_PREEMPTION: Duration = Duration::from_micros(250);
const PREEMPTION_FACTOR: u32 = 8;
/// About what the loop takes from getting control to calling a timer. A lead must cover this too.
const DISPATCH_TIME: Duration = Duration::from_micros(1);

/// How the system schedules the loop's thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SchedulingClass {
    Ordinary,
    /// Ordinary threads on the same core run only while the loop sleeps.
    RealTime,
}

#[derive(Debug)]
pub(crate) struct WakePolicy {
    standard_lead: Lead,
    exact_lead: Lead,
    /// Pays for all spinning.
    budget: Budget,
    /// Spinning for `Standard` timers is charged to this budget as well.
    standard_budget: Budget,
    /// When the loop last said that it would want control, which is what a delay is measured from.
    /// It is `NEVER` once the loop has had that control.
    target: Time,
    /// Whether the loop was asleep at `target`, so that the delay was the system's and not a callback's.
    was_asleep_at_target: bool,
    contention: Contention,
    sharing: Sharing,
    /// `Some` only on a real-time thread.
    sleep_debt: Option<SleepDebt>,
    /// How long the loop polls for events before it sleeps.
    busy_poll: Duration,
}

impl WakePolicy {
    /// `spin_budget` is the share of a core that spinning may take.
    pub(crate) fn new(spin_budget: f64, busy_poll: Duration, class: SchedulingClass) -> WakePolicy {
        WakePolicy {
            standard_lead: Lead::new(&lead::STANDARD),
            exact_lead: Lead::new(&lead::EXACT),
            budget: Budget::new(spin_budget, lead::EXACT.longest),
            standard_budget: Budget::new(spin_budget.min(STANDARD_SHARE), lead::STANDARD.longest),
            target: Time::NEVER,
            was_asleep_at_target: false,
            contention: Contention::default(),
            sharing: Sharing::default(),
            sleep_debt: (class == SchedulingClass::RealTime).then(SleepDebt::default),
            busy_poll,
        }
    }

    // What the loop asks.

    /// When the timers need the loop: at the first deadline, or when the spin for one starts.
    #[inline]
    pub(crate) fn needed_at(&self, deadlines: Deadlines) -> Time {
        self.standard_spin_start(deadlines.first).min(self.exact_spin_start(deadlines))
    }

    /// Whether the loop should now start nothing but timers, and for which kind of deadline.
    pub(crate) fn should_spin(&self, deadlines: Deadlines, now: Time) -> Option<SpinFor> {
        if (self.exact_spin_start(deadlines)..deadlines.exact).contains(&now) {
            Some(SpinFor::Exact)
        } else if (self.standard_spin_start(deadlines.first)..deadlines.first).contains(&now) {
            Some(SpinFor::Standard)
        } else {
            None
        }
    }

    /// When to run the first `Exact` timer's hook, if it has one that can end before any timer is due.
    ///
    /// That is as late as is safe, because the caches cool while the loop spins.
    pub(crate) fn warm_up_at(
        &self,
        spin: SpinFor,
        deadlines: Deadlines,
        now: Time,
    ) -> Option<Time> {
        let Deadlines { first, exact, warm_up } = deadlines;
        let start = (exact - warm_up * 3 / 2).max(now);
        let is_wanted = spin == SpinFor::Exact && self.can_afford_hook(deadlines);
        (is_wanted && start + warm_up <= first).then_some(start)
    }

    /// Plans a wait. `other` is when something that gets no lead needs the loop.
    #[inline]
    pub(crate) fn plan_wait<T>(
        &mut self,
        timers: &mut TimerQueue<T>,
        deadlines: Deadlines,
        other: Time,
        now: Time,
    ) -> WaitPlan {
        debug_assert!(deadlines.first <= deadlines.exact, "`first` counts the `Exact` timers too");
        let poll_until = now + self.busy_poll;
        if deadlines.first == Time::NEVER {
            return WaitPlan {
                wake_at: other,
                next_wake_at: None,
                is_over_budget: false,
                poll_until,
            };
        }
        let may_spin_from = self.may_spin_from(now);
        let for_exact = self.exact_spin_start(deadlines).max(may_spin_from).min(deadlines.exact);
        let spin_start = self.standard_spin_start(deadlines.first);
        self.sharing.note_wait(timers.next_sequence(), now);
        // Sharing saves nothing if the loop will be awake anyway, to spin or to poll.
        let for_first = if spin_start < deadlines.first || deadlines.first <= poll_until {
            spin_start.max(may_spin_from).min(deadlines.first)
        } else {
            self.sharing.wake_time(timers, deadlines.first)
        };

        let for_timers = for_first.min(for_exact);
        let wake_at = for_timers.min(other);
        if now < wake_at {
            self.set_target(for_timers);
        }
        let is_over_budget = wake_at > deadlines.exact - self.exact_lead.wanted();
        let next_wake_at = self.sharing.booked_after(wake_at);
        WaitPlan { wake_at, next_wake_at, is_over_budget, poll_until }
    }

    /// What to do next in a wait that has not yet reached its end.
    #[inline]
    pub(crate) fn wait_mode(&mut self, plan: WaitPlan, now: Time) -> WaitMode {
        if plan.poll_until <= now {
            return WaitMode::Sleep { until: plan.wake_at };
        }
        let may_spin_from = self.may_spin_from(now);
        if now < may_spin_from {
            WaitMode::Sleep { until: may_spin_from.min(plan.wake_at) }
        } else {
            WaitMode::BusyPoll
        }
    }

    /// How early the loop would wake for an `Exact` timer, if it had the budget.
    pub(crate) fn wanted_exact_lead(&self) -> Duration {
        self.exact_lead.wanted()
    }

    // What the loop reports.

    /// The loop has control, after a wait or between two callbacks. Returns [`needed_at`](Self::needed_at).
    /// If that is still to come, the loop need not call this again before then, unless its timers change.
    #[inline]
    pub(crate) fn note_control(&mut self, deadlines: Deadlines, now: Time) -> Time {
        let needed_at = self.needed_at(deadlines);
        if now < needed_at {
            self.set_target(needed_at);
            return needed_at;
        }
        // With any other target, the lateness is not a delay: the timer was armed too late for the loop
        // to plan for it, or the loop chose to be late.
        if self.target == needed_at {
            self.learn(now.since(needed_at));
        }
        self.target = Time::NEVER;
        needed_at
    }

    /// The loop slept.
    #[inline]
    pub(crate) fn note_sleep(&mut self, from: Time, until: Time) {
        self.was_asleep_at_target = from <= self.target && self.target <= until;
        self.contention.note_sleep(from, until);
        if let Some(debt) = &mut self.sleep_debt {
            debt.note_sleep(from, until);
        }
    }

    /// The loop spun, or ran a warm-up hook.
    pub(crate) fn note_spin(&mut self, spin: SpinFor, from: Time, until: Time) {
        self.budget.charge(from, until);
        if spin == SpinFor::Standard {
            self.standard_budget.charge(from, until);
        }
    }

    /// The loop has fired the timers that were due.
    pub(crate) fn note_pass(&mut self, ended: Time) {
        self.sharing.note_pass(ended);
    }

    /// The loop got control `delay` after it wanted it. The leads follow the delay, unless it was a
    /// preemption or longer than any lead could cover.
    pub(crate) fn learn(&mut self, delay: Duration) {
        let slowest_wake_up = LEAST_PREEMPTION.max(PREEMPTION_FACTOR * self.standard_lead.wanted());
        if self.was_asleep_at_target && delay > slowest_wake_up {
            self.contention.note_preemption();
        } else if delay <= MAX_LEAD {
            self.standard_lead.learn(delay + DISPATCH_TIME);
            self.exact_lead.learn(delay + DISPATCH_TIME);
        }
        if self.contention.is_core_shared() {
            // Covering rare delays of microseconds would cost more timers a delay of milliseconds.
            self.exact_lead.limit_to(self.standard_lead.wanted() * 5 / 4);
        }
    }

    #[inline]
    fn set_target(&mut self, target: Time) {
        self.target = target;
        self.was_asleep_at_target = false;
    }

    /// When the spin for a `Standard` timer starts. That is `deadline` itself if it gets no lead.
    #[inline]
    fn standard_spin_start(&self, deadline: Time) -> Time {
        if deadline == Time::NEVER || self.sharing.are_deadlines_dense() {
            return deadline;
        }
        // Halved, so that `Exact` timers come first when the whole budget is short.
        let share_of_whole = self.budget.longest_lead(deadline) / 2;
        let affordable = self.standard_budget.longest_lead(deadline).min(share_of_whole);
        deadline - self.standard_lead.wanted().min(affordable)
    }

    /// When the spin for the first `Exact` timer starts, with time for its hook if it can afford one.
    #[inline]
    fn exact_spin_start(&self, deadlines: Deadlines) -> Time {
        if deadlines.exact == Time::NEVER {
            return Time::NEVER;
        }
        let mut lead = self.exact_lead.wanted();
        if self.can_afford_hook(deadlines) {
            lead = (lead + deadlines.warm_up).min(MAX_LEAD);
        }
        deadlines.exact - lead.min(self.budget.longest_lead(deadlines.exact))
    }

    /// Whether there is a warm-up hook to run, and the budget for it. A hook may take budget that would
    /// cover rare delays, but not what covers the usual ones.
    #[inline]
    fn can_afford_hook(&self, deadlines: Deadlines) -> bool {
        let usual_lead = self.exact_lead.wanted().min(self.standard_lead.wanted());
        !deadlines.warm_up.is_zero()
            && usual_lead + deadlines.warm_up <= self.budget.longest_lead(deadlines.exact)
    }

    /// From when the loop may spin or busy-poll: `now`, unless a real-time thread must sleep first.
    #[inline]
    fn may_spin_from(&mut self, now: Time) -> Time {
        match &mut self.sleep_debt {
            Some(debt) => debt.may_spin_from(now),
            None => now,
        }
    }
}
