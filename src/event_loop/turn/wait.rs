//! The start of a turn: sleeping, polling, or jumping a virtual clock, until there is something to do.

use std::time::Duration;
use std::{io, thread};

use crate::event_loop::Context;
use crate::event_loop::clock::ClockKind;
use crate::event_loop::recorder::SpanKind;
use crate::sys::Wait;
use crate::timer::{Time, WaitMode, WaitPlan};

/// How often busy polling offers the core to another thread, which may be the one it waits for.
const YIELD_EVERY: Duration = Duration::from_micros(20);

/// How a turn's wait ended.
pub(super) struct Wakeup {
    /// How many events the poller has collected.
    pub(super) events: usize,
    pub(super) now: Time,
}

/// How one sleep, or one spell of busy polling, ended. A wait may take several.
struct IdleEnd {
    events: usize,
    /// Whether another thread has posted, or has asked the loop to stop.
    was_woken: bool,
    /// The time, by the real clock.
    now: Time,
}

impl Context {
    /// Waits until a descriptor is ready, a post arrives, a timer needs the loop, or `max_wait` is up.
    #[inline]
    pub(super) fn wait(&mut self, max_wait: Option<Duration>) -> io::Result<Wakeup> {
        let now = self.shared.clock.now();
        let timeouts = self.plan_timeouts(now);
        if self.has_unfinished_work() {
            return self.poll(now);
        }
        let latest = timeouts.min(max_wait.map_or(Time::NEVER, |max_wait| now + max_wait));
        match self.shared.clock.kind {
            ClockKind::Real => {
                let plan = self.timers.plan_wait(&mut self.wake_policy, latest, now);
                self.wait_as_planned(plan, now)
            }
            ClockKind::Virtual => {
                let due = self.timers.next_wake().min(latest);
                self.jump_to(due)
            }
            // The simulation does the waiting, and turns the loop only when it has work.
            ClockKind::Simulated => self.poll(now),
        }
    }

    /// Returns when the timeouts next need the loop. Call this before any wait.
    #[inline]
    pub(in crate::event_loop) fn plan_timeouts(&mut self, now: Time) -> Time {
        self.catch_up.plan(&mut self.timers, &mut self.watches, &self.posts, now)
    }

    /// Whether the last turn has left work that nothing would wake the loop for, so that it must not sleep.
    #[inline]
    pub(in crate::event_loop) fn has_unfinished_work(&self) -> bool {
        self.deferred.has_any() || self.posts.len() + self.steps.len() > 0
    }

    #[inline]
    fn wait_as_planned(&mut self, plan: WaitPlan, mut now: Time) -> io::Result<Wakeup> {
        if plan.wake_at <= now {
            return self.poll(now);
        }
        let kind = if plan.is_over_budget { SpanKind::SleepOverBudget } else { SpanKind::Sleep };
        while now < plan.wake_at {
            let end = match self.wake_policy.wait_mode(plan, now) {
                WaitMode::Sleep { until } if self.shared.queue.try_sleep() => {
                    self.sleep(kind, until, plan.next_wake_at, now)?
                }
                WaitMode::BusyPoll if self.shared.queue.try_poll() => self.busy_poll(plan, now)?,
                // The queue has a post, or a request to stop.
                _ => return self.poll(now),
            };
            now = end.now;
            if end.events > 0 || end.was_woken {
                return Ok(Wakeup { events: end.events, now });
            }
        }
        Ok(Wakeup { events: 0, now })
    }

    /// Moves a virtual clock to `due`, unless there is work now. With nothing due, it sleeps in real time.
    fn jump_to(&mut self, due: Time) -> io::Result<Wakeup> {
        let polled = self.poll(self.shared.clock.now())?;
        if polled.events > 0 || self.shared.queue.has_work() {
            return Ok(polled);
        }
        let mut events = 0;
        if due == Time::NEVER {
            while events == 0 && self.shared.queue.try_sleep() {
                events = self
                    .sleep(SpanKind::Sleep, Time::NEVER, None, self.shared.clock.real_now())?
                    .events;
            }
        } else {
            self.shared.clock.jump_to(due);
        }
        Ok(Wakeup { events, now: self.shared.clock.now() })
    }

    /// Collects the events that are ready, without blocking.
    #[inline]
    fn poll(&mut self, now: Time) -> io::Result<Wakeup> {
        if self.watches.is_empty() {
            return Ok(Wakeup { events: 0, now });
        }
        let events = self.watches.collect(Wait::No)?;
        Ok(Wakeup { events, now: self.shared.clock.now() })
    }

    /// Blocks until `until` at the latest, after the queue's `try_sleep` has agreed. `next` is the wake-up
    /// after that one, if it is known already.
    #[inline]
    fn sleep(
        &mut self,
        kind: SpanKind,
        until: Time,
        next: Option<Time>,
        now: Time,
    ) -> io::Result<IdleEnd> {
        let now = self.sample_if_due(now);
        let wait = match until {
            Time::NEVER => Wait::Forever,
            _ => Wait::Until {
                deadline: until.since(Time::ZERO),
                next: next.map(|next| next.since(Time::ZERO)),
                now: now.since(Time::ZERO),
            },
        };
        if self.timers.take_alarm_is_stale()
            && let Some(poller) = self.watches.system_poller()
        {
            poller.mark_alarm_stale();
        }
        self.shared.load.end_work(now);
        let events = self.watches.collect(wait);
        let was_woken = self.shared.queue.end_sleep();
        let after = self.shared.clock.real_now();
        self.shared.load.begin_work(after);
        self.record_sleep(kind, now, after, until);
        self.wake_policy.note_sleep(now, after);
        Ok(IdleEnd { events: events?, was_woken, now: after })
    }

    /// Like `sleep`, after the queue's `try_poll` has agreed, but the thread stays awake.
    fn busy_poll(&mut self, plan: WaitPlan, mut now: Time) -> io::Result<IdleEnd> {
        self.shared.load.end_work(now);
        let began = now;
        let mut yield_at = now + YIELD_EVERY;
        let mut events = Ok(0);
        while matches!(events, Ok(0))
            && self.shared.queue.is_still_idle()
            && now < plan.wake_at
            && self.wake_policy.wait_mode(plan, now) == WaitMode::BusyPoll
        {
            if now >= yield_at {
                thread::yield_now();
                yield_at = now + YIELD_EVERY;
            }
            events = self.poll(now).map(|polled| polled.events);
            now = self.shared.clock.real_now();
        }
        self.shared.load.begin_work(now);
        self.record_spin(began, now, plan.wake_at);

        let events = events?;
        if events > 0 {
            return Ok(IdleEnd { events, was_woken: false, now });
        }
        // Without one more look, a stream of posts could keep the loop from ever seeing its sockets.
        let Wakeup { events, now } = self.poll(now)?;
        Ok(IdleEnd { events, was_woken: !self.shared.queue.is_still_idle(), now })
    }
}
