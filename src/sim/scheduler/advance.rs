//! Picking the next thing to happen, and giving a loop its turn.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::time::Duration;

use super::Scheduler;
use crate::EventLoop;
use crate::sim::network::PollerId;

/// The outcome of [`Scheduler::advance`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sim) enum Progress {
    /// Something happened, or the clock moved.
    Made,
    /// The next thing to happen is after the limit.
    AtLimit,
    /// Nothing more can happen.
    Idle,
}

impl Scheduler {
    /// Does one thing that is due: a blocking job, an event of the kernel's, or a loop's turn. If
    /// nothing is due, moves the clock to the next such thing, unless that is after `limit`.
    pub(in crate::sim) fn advance(self: &Rc<Self>, limit: Duration) -> io::Result<Progress> {
        self.propagate_caught_panic();
        let now = self.network.elapsed();

        let due_job = self.jobs.borrow_mut().pop_due(now);
        if let Some((host, job)) = due_job {
            self.on_host(host, job);
            return Ok(Progress::Made);
        }

        self.wake_loops(now);
        if self.is_event_next(now) {
            self.network.kernel().run_event();
            return Ok(Progress::Made);
        }
        if let Some(id) = self.pick_ready_loop(now) {
            self.run_loop(id)?;
            return Ok(Progress::Made);
        }
        Ok(self.advance_clock(limit))
    }

    /// Readies the loops that have had an event or a post, and those whose time has come.
    fn wake_loops(&self, now: Duration) {
        let mut loops = self.loops.borrow_mut();
        for id in self.network.kernel().woken_pollers.drain(..) {
            loops.wake(id, now);
        }
        loops.wake_due(now);
    }

    /// Whether the kernel has an event due that goes before the next turn. If a loop is ready too,
    /// the seed decides. So a loop may run between packets that arrive together, and see a stream
    /// in pieces.
    fn is_event_next(&self, now: Duration) -> bool {
        let mut kernel = self.network.kernel();
        if kernel.next_event_time().is_none_or(|time| time > now) {
            return false;
        }
        if self.loops.borrow().has_ready() { kernel.random.bool() } else { true }
    }

    /// Picks one of the ready loops at random, and records the choice in the digest.
    fn pick_ready_loop(&self, now: Duration) -> Option<PollerId> {
        let mut kernel = self.network.kernel();
        let id = self.loops.borrow_mut().pick_ready(&mut kernel.random)?;
        kernel.trace.add_to_digest((now, id));
        Some(id)
    }

    fn advance_clock(&self, limit: Duration) -> Progress {
        let next_event = self.network.kernel().next_event_time();
        let next_turn = self.loops.borrow().next_time();
        let next_job = self.jobs.borrow().next_time();
        match [next_event, next_turn, next_job].into_iter().flatten().min() {
            None => Progress::Idle,
            Some(next) if next > limit => Progress::AtLimit,
            Some(next) => {
                self.network.advance_to(next);
                Progress::Made
            }
        }
    }

    /// Gives a loop one turn. If the loop has then stopped, or finished draining, goes on with its
    /// end.
    fn run_loop(self: &Rc<Self>, id: PollerId) -> io::Result<()> {
        let is_draining = self.loops.borrow().is_draining(id);
        let turn = self.with_loop(id, |event_loop| self.take_turn(id, event_loop, is_draining));
        let Some(has_ended) = turn.transpose()? else {
            debug_assert!(false, "a ready loop exists, and is not running");
            return Ok(());
        };
        if !has_ended {
            return Ok(());
        }
        let main_loop_of = self.loops.borrow().host_whose_main_loop_is(id);
        match main_loop_of {
            Some(host) => self.end_program(host),
            None if is_draining => self.end_drain(id),
            None => self.begin_drain(id),
        }
        Ok(())
    }

    /// Runs a turn, and schedules the next one, even after a panic. Returns whether the loop has
    /// stopped, or for a draining loop whether it has finished.
    fn take_turn(
        &self,
        id: PollerId,
        event_loop: &mut EventLoop,
        is_draining: bool,
    ) -> io::Result<bool> {
        let now = self.network.elapsed();
        let began_to_spin = self.loops.borrow_mut().count_turn(id, now);
        if began_to_spin {
            let handle = event_loop.handle();
            let line = format!("{}: never waits, so its turns now take time", handle.name());
            self.network.kernel().note(line);
        }

        let result = panic::catch_unwind(AssertUnwindSafe(|| {
            if is_draining {
                let needs_more = event_loop.take_drain_turn()?;
                Ok(!needs_more)
            } else {
                event_loop.take_turn()?;
                Ok(event_loop.has_stopped())
            }
        }));

        // Asked before the sleep, which brings back the timers that fire once a turn.
        let next_timer = event_loop.next_timer();
        let mut next_work = event_loop.go_to_sleep();
        if self.network.kernel().has_events(id) {
            next_work = Some(now);
        }
        self.loops.borrow_mut().end_turn(id, next_work, next_timer, now);

        result.unwrap_or_else(|payload| {
            // If the library has recorded this panic, that message is better: it names the host.
            self.propagate_caught_panic();
            panic::resume_unwind(payload)
        })
    }
}
