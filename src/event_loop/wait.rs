//! The start of a turn: sleeping, spinning or jumping until there is something to do.

use std::io;
use std::time::Duration;

use super::Context;
use super::clock::ClockKind;
use super::defer::Scope;
use crate::sys::Wait;
use crate::timer::Time;

impl Context {
    /// Returns the number of events collected, and the time.
    #[inline]
    pub(super) fn wait(&mut self, max_wait: Option<Duration>) -> io::Result<(usize, Time)> {
        let now = self.shared.clock.now();
        let limit = max_wait.map_or(Time::NEVER, |max_wait| now + max_wait);
        let (first, first_exact) = self.timers.next_wake();
        let has_work = self.local.waiting(Scope::Later) + self.tasks.len() > 0;
        let due = if has_work { now } else { first.min(limit) };
        match self.shared.clock.kind {
            ClockKind::Real => self.wait_until(due, first_exact, now),
            ClockKind::Virtual => self.jump_to(due),
        }
    }

    #[inline]
    fn wait_until(&mut self, due: Time, exact: Time, mut now: Time) -> io::Result<(usize, Time)> {
        let wake_at = due.min(self.spinner.wake_time(exact, now));
        let mut slept = false;
        while now < wake_at {
            if !self.shared.queue.try_sleep() {
                return self.poll(now);
            }
            let (events, woken, after) = self.sleep(wake_at, now)?;
            if events > 0 || woken {
                return Ok((events, after));
            }
            (now, slept) = (after, true);
        }

        if slept {
            self.spinner.woke_after(now.since(wake_at));
        } else {
            let (events, after) = self.poll(now)?;
            if events > 0 || after >= due || self.shared.queue.has_work() {
                return Ok((events, after));
            }
            now = after;
        }
        Ok((0, if now < due { self.spin(now, due) } else { now }))
    }

    fn jump_to(&mut self, due: Time) -> io::Result<(usize, Time)> {
        let (mut events, now) = self.poll(self.shared.clock.now())?;
        if events > 0 || self.shared.queue.has_work() {
            return Ok((events, now));
        }
        if due != Time::NEVER {
            self.shared.clock.jump_to(due);
        }
        while due == Time::NEVER && events == 0 && self.shared.queue.try_sleep() {
            events = self.sleep(Time::NEVER, self.shared.clock.real_now())?.0;
        }
        Ok((events, self.shared.clock.now()))
    }

    /// Collects the events that are ready, without blocking.
    #[inline]
    fn poll(&mut self, now: Time) -> io::Result<(usize, Time)> {
        if self.watches.is_empty() {
            return Ok((0, now));
        }
        Ok((self.poller.wait(Wait::No)?, self.shared.clock.now()))
    }

    /// Blocks, after `try_sleep` has agreed. Returns the number of events, whether another thread
    /// woke the loop, and the real time.
    #[inline]
    fn sleep(&mut self, until: Time, now: Time) -> io::Result<(usize, bool, Time)> {
        let wait = match until {
            Time::NEVER => Wait::Forever,
            _ => Wait::Until { deadline: until.since(Time::ZERO), now: now.since(Time::ZERO) },
        };
        self.shared.load.end_work(now);
        let events = self.poller.wait(wait);
        let woken = self.shared.queue.woke();
        let now = self.shared.clock.real_now();
        self.shared.load.begin_work(now);
        Ok((events?, woken, now))
    }

    /// Starts nothing else meanwhile: any callback could outlast what remains.
    fn spin(&mut self, from: Time, until: Time) -> Time {
        self.spinner.charge(from, until);
        self.shared.load.end_work(from);
        let mut now = from;
        while now < until {
            // No `spin_loop` hint: a hypervisor takes a run of those for a contended lock, and
            // gives the core away.
            now = self.shared.clock.real_now();
        }
        self.shared.load.begin_work(now);
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::EventLoop;

    #[test]
    fn spinning_is_not_load() {
        let mut event_loop = EventLoop::new().unwrap();
        let from = event_loop.shared.clock.real_now();
        event_loop.shared.load.begin_work(from);

        let ended = event_loop.spin(from, from + Duration::from_millis(1));

        assert_eq!(event_loop.shared.load.share(ended), 0.0);
        assert!(event_loop.shared.load.share(ended + Duration::from_millis(1)) > 0.0);
    }
}
