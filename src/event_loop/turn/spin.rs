//! Spinning for a timer that is about to be due, and running its warm-up hook on the way.

use std::time::Duration;

use crate::event_loop::Context;
use crate::event_loop::local::Scope;
use crate::event_loop::recorder::SpanKind;
use crate::timer::{Deadlines, SpinFor, Time};

/// A spin for a timer ends this much early, and the timer's own code waits out the rest.
const RUN_UP: Duration = Duration::from_micros(3);

impl Context {
    /// Spins until the first deadline, and returns the time for a pass. It returns sooner after anything that
    /// may have changed the timers: a warm-up hook, or another thread's request.
    #[inline]
    pub(super) fn spin_for_deadline(
        &mut self,
        spin_for: SpinFor,
        deadlines: Deadlines,
        mut now: Time,
    ) -> Time {
        if let Some(start) = self.wake_policy.warm_up_at(spin_for, deadlines, now) {
            let spun_until = self.spin(now, start);
            self.wake_policy.note_spin(spin_for, now, spun_until.min(start));
            now = spun_until;
            if start <= now && self.warm_up(deadlines, now) {
                return self.shared.clock.now();
            }
        }
        now = self.spin_to_run_up(spin_for, now, deadlines.first);
        if now < deadlines.first {
            self.apply_timer_changes(|_| ());
            return self.shared.clock.now();
        }
        now
    }

    /// Spins until just before `deadline`, and returns that deadline as the time. If another thread's timer
    /// change cuts the spin short, or the spin overshoots, this returns the clock's time.
    fn spin_to_run_up(&mut self, spin_for: SpinFor, from: Time, deadline: Time) -> Time {
        let now = self.spin(from, deadline - RUN_UP);
        let end = if now < deadline - RUN_UP { now } else { deadline };
        self.wake_policy.note_spin(spin_for, from.min(end), end);
        now.max(end)
    }

    /// Spins until `until`, or until another thread has a timer change, and returns the time. Nothing else
    /// starts meanwhile, because any callback could outlast what remains.
    fn spin(&mut self, from: Time, until: Time) -> Time {
        self.shared.load.end_work(from);
        let mut now = self.shared.clock.real_now();
        while now < until && !self.shared.queue.has_timer_changes() {
            // No `spin_loop` hint: a hypervisor takes a run of those for a contended lock, and
            // gives the core away.
            now = self.shared.clock.real_now();
        }
        self.record_spin(from, now, until);
        self.shared.load.begin_work(now);
        now
    }

    /// Runs the first `Exact` timer's hook, if it has one and there is time. Returns whether it did.
    fn warm_up(&mut self, deadlines: Deadlines, now: Time) -> bool {
        if deadlines.first < now + deadlines.warm_up {
            return false;
        }
        let Some(mut hook) = self.timers.pending_warm_up().cloned() else { return false };
        // What the hook defers must not run before the timer, so it joins that timer's work.
        let interrupted = self.deferred.enter(Scope::PromptTimers);
        let returned = self.invoke(SpanKind::Deferred, &mut hook, |hook, cx| hook.run(cx));
        self.deferred.enter(interrupted);
        if self.deferred.waiting(Scope::PromptTimers) > 0 {
            self.timers.set_work_left(true);
        }

        let ended = self.shared.clock.now();
        self.wake_policy.note_spin(SpinFor::Exact, now, ended);
        hook.note_run(deadlines.exact, ended.since(now), returned.is_none());
        self.discard(hook);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::cell::OnceCell;
    use std::rc::Rc;

    use super::*;
    use crate::{EventLoop, Precision};

    #[test]
    fn spinning_is_not_load() {
        let mut event_loop = EventLoop::new().unwrap();
        let from = event_loop.shared.clock.real_now();
        event_loop.shared.load.begin_work(from);

        let ended = event_loop.spin(from, from + Duration::from_millis(1));

        assert_eq!(event_loop.shared.load.share(ended), 0.0);
        assert!(event_loop.shared.load.share(ended + Duration::from_millis(1)) > 0.0);
    }

    /// Whether work that is ready waits for a timer that is due in 500 µs, on a loop whose callbacks
    /// have been taking longer than that.
    fn is_held_back(precision: Precision, spin_budget: f64) -> bool {
        let mut event_loop = EventLoop::builder().spin_budget(spin_budget).build().unwrap();
        let cx = &mut *event_loop;
        for _ in 0..100 {
            cx.wake_policy.learn(Duration::from_micros(900));
        }
        let first = Rc::new(OnceCell::new());
        let [timer, work] = [true, false].map(|is_timer| {
            let first = Rc::clone(&first);
            move |_: &mut Context| _ = first.set(is_timer)
        });
        cx.timer().precision(precision).after(Duration::from_micros(500), timer);
        cx.defer(|_| ());
        cx.defer(work);
        event_loop.run_once(None).unwrap();
        first.get() == Some(&true)
    }

    #[test]
    fn only_an_exact_timer_holds_a_callback_back_for_long_and_only_within_the_budget() {
        // If the thread is paused, any timer can come first.
        let always = |precision, budget| (0..99).all(|_| is_held_back(precision, budget));
        assert!(always(Precision::Exact, 0.1));
        assert!(!always(Precision::Exact, 0.0));
        assert!(!always(Precision::Standard, 0.1));
    }
}
