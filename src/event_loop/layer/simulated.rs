//! A loop as a simulation drives it: a turn at a time, and never waiting.

use std::io;
use std::time::Duration;

use crate::event_loop::clock::Clock;
use crate::event_loop::ids::LoopId;
use crate::event_loop::post_queue::Lane;
use crate::event_loop::thread::priority::PriorityGuard;
use crate::event_loop::timers::dated;
use crate::event_loop::{Builder, Context, EventLoop, Handle, Priority};
use crate::platform::{Poller, SimulatedHost, simulated};
use crate::timer::Time;

impl Builder {
    /// Makes the simulation's loop with this `number`, on `host`. The options that concern the thread or the
    /// clock have no effect.
    pub(crate) fn build_simulated(
        self,
        number: u32,
        poller: Box<dyn simulated::Poller>,
        host: SimulatedHost,
    ) -> io::Result<EventLoop> {
        self.check()?;
        // Ids count down from the top, so that they are alike in every run, and unlike those of real loops.
        let id = LoopId(!number);
        let clock = Clock::new(self.clock, Some(host));
        let cx = Context::new(self, id, clock, Poller::Simulated(poller))?;
        Ok(EventLoop {
            cx,
            owes_stop: false,
            _priority: PriorityGuard::raise_to(Priority::Normal)?,
        })
    }
}

impl EventLoop {
    /// Runs `f` as the loop would run a callback, but lets its panic through.
    pub(crate) fn lend<R>(&mut self, f: impl FnOnce(&mut Context) -> R) -> R {
        let _running = self.enter();
        f(&mut self.cx)
    }

    /// Ends a sleep, and runs one turn.
    pub(crate) fn take_turn(&mut self) -> io::Result<()> {
        self.cx.shared.queue.end_sleep();
        self.run_once(Some(Duration::ZERO))
    }

    /// Does all that comes before a sleep, and returns when the loop next has work, events aside. Until then,
    /// a post wakes its poller.
    pub(crate) fn go_to_sleep(&mut self) -> Option<Duration> {
        let cx = &mut *self.cx;
        let now = cx.shared.clock.now();
        cx.timers.begin_turn();
        let due = cx.timers.next_wake().min(cx.plan_timeouts(now));
        let has_work = cx.has_unfinished_work() || !cx.shared.queue.try_sleep();
        since_start(if has_work { now } else { due })
    }

    /// When the timers next need the loop. Until `go_to_sleep`, this leaves out those that fire once a turn.
    pub(crate) fn next_timer(&mut self) -> Option<Duration> {
        since_start(self.cx.timers.next_wake())
    }

    /// Whether a turn has taken a request to stop.
    pub(crate) fn has_stopped(&self) -> bool {
        self.owes_stop
    }

    /// Shuts down as far as the loop can without waiting. Returns whether it has output to drain, and so
    /// needs calls of `take_drain_turn` before it is dropped.
    pub(crate) fn begin_shutdown(&mut self) -> bool {
        let _running = self.enter();
        self.advance_shutdown().is_some()
    }

    /// Like `take_turn`, after `begin_shutdown`. Returns whether the loop needs more turns.
    pub(crate) fn take_drain_turn(&mut self) -> io::Result<bool> {
        let _running = self.enter();
        self.cx.shared.queue.end_sleep();
        self.turn_while_draining(Some(Duration::ZERO))?;
        Ok(self.advance_shutdown().is_some())
    }

    /// Drops all that the loop holds, after [`Handle::close`]. No post, timer or hook of the user's runs, but
    /// destructors do.
    pub(crate) fn crash(mut self) {
        let _running = self.enter();
        while self.cx.shared.queue.len() + self.cx.posts.len() > 0 {
            for lane in Lane::ALL {
                self.cx.posts.refill(lane);
            }
            self.discard_taken_posts();
        }
        self.abandon();
    }
}

impl Handle {
    /// Tells the loop that its host's wall clock has been set.
    pub(crate) fn report_clock_step(&self) {
        _ = self.shared.post(Lane::TimerChanges, dated::follow_wall_clock);
    }

    /// Refuses posts from now on.
    pub(crate) fn close(&self) {
        self.shared.queue.close();
    }

    /// Has the loop's load show a callback that runs from now until its next turn.
    pub(crate) fn begin_stall(&self) {
        if self.busy_for().is_zero() {
            self.shared.load.begin_work(self.shared.clock.now());
        }
    }
}

fn since_start(time: Time) -> Option<Duration> {
    (time != Time::NEVER).then(|| time.since(Time::ZERO))
}
