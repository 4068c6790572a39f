//! Running a simulation, and running code on one of its hosts.

use std::io::{self, ErrorKind};
use std::time::Duration;

use super::host::Host;
use super::scheduler::Progress;
use super::simulation::Simulation;
use crate::Context;

/// Why a run ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RunEnd {
    /// The caller's condition came true.
    Done,
    /// The clock reached the run's limit.
    AtLimit,
    /// Nothing more could happen.
    Idle,
}

impl Simulation {
    /// Runs for exactly `time` on the simulated clock, including all that is due at the last
    /// instant. The clock stops at 200 years.
    ///
    /// # Errors
    ///
    /// `Unsupported` if a real thread has used one of its loops or sockets.
    ///
    /// # Panics
    ///
    /// If a host's code does.
    #[track_caller]
    pub fn run_for(&mut self, time: Duration) -> io::Result<()> {
        let end = self.after(time);
        self.run(end, |_| false)?;
        self.scheduler.network.advance_to(end);
        Ok(())
    }

    /// Runs until `done` returns `true`. It is called after each turn of a loop, and after each
    /// packet.
    ///
    /// # Errors
    ///
    /// `TimedOut` once `limit` has passed in the simulation, or `Deadlock` as soon as nothing more can
    /// happen. Otherwise as for [`run_for`](Self::run_for).
    ///
    /// # Panics
    ///
    /// If a host's code does.
    #[track_caller]
    pub fn run_until(
        &mut self,
        limit: Duration,
        done: impl FnMut(&Simulation) -> bool,
    ) -> io::Result<()> {
        match self.run(self.after(limit), done)? {
            RunEnd::Done => Ok(()),
            RunEnd::AtLimit => {
                let why = format!("it did not happen within {limit:?}");
                Err(self.error(ErrorKind::TimedOut, why))
            }
            RunEnd::Idle => {
                let why = "nothing more can happen: no timer is set, and no packet is on its way";
                Err(self.error(ErrorKind::Deadlock, why))
            }
        }
    }

    /// Runs until nothing more can happen: no loop has work or a timer, and no packet is on its way.
    ///
    /// TCP keep-alive keeps it running only where a peer cannot answer, until that connection has
    /// timed out.
    ///
    /// # Errors
    ///
    /// `TimedOut` once `limit` has passed in the simulation, as it will with a periodic timer.
    /// Otherwise as for [`run_for`](Self::run_for).
    ///
    /// # Panics
    ///
    /// If a host's code does.
    #[track_caller]
    pub fn run_until_idle(&mut self, limit: Duration) -> io::Result<()> {
        match self.run(self.after(limit), |_| false)? {
            RunEnd::Idle => Ok(()),
            RunEnd::Done | RunEnd::AtLimit => {
                let why = format!("it was still not idle after {limit:?}");
                Err(self.error(ErrorKind::TimedOut, why))
            }
        }
    }

    /// Runs `f` now, as a callback of the host's first loop, even if that is stalled.
    ///
    /// # Errors
    ///
    /// `NotFound` if the host has crashed, or has stopped its first loop.
    ///
    /// # Panics
    ///
    /// If `f` does.
    #[track_caller]
    pub fn call<R>(&mut self, host: Host, f: impl FnOnce(&mut Context) -> R) -> io::Result<R> {
        let result = self.with_seed_in_panics(|| {
            let loops = self.loops(host);
            self.scheduler.call(loops.first()?, f)
        });
        // Not `ok_or_else`, since a closure would hide the caller's location from `error`.
        let Some(result) = result else {
            let why = format!("{} is not running", self.name(host));
            return Err(self.error(ErrorKind::NotFound, why));
        };
        Ok(result)
    }

    /// Spawns `future` on the host's first loop, and runs until it is done.
    ///
    /// # Errors
    ///
    /// Those of [`call`](Self::call) and [`run_until`](Self::run_until); after those the future stays on its
    /// loop. `NotFound` if the host ends first.
    ///
    /// # Panics
    ///
    /// If a host's code does.
    #[cfg(feature = "task")]
    #[track_caller]
    pub fn block_on<F: Future + 'static>(
        &mut self,
        host: Host,
        limit: Duration,
        future: F,
    ) -> io::Result<F::Output> {
        use std::sync::mpsc::{self, TryRecvError};

        let (sender, receiver) = mpsc::channel();
        self.call(host, |cx| {
            cx.spawn(async move {
                // The receiver is gone if the run ended first.
                _ = sender.send(future.await);
            });
        })?;
        let mut output = Err(TryRecvError::Empty);
        self.run_until(limit, |_| {
            output = receiver.try_recv();
            !matches!(output, Err(TryRecvError::Empty))
        })?;
        let Ok(output) = output else {
            let why = "the future was dropped before it was done";
            return Err(self.error(ErrorKind::NotFound, why));
        };
        Ok(output)
    }

    /// Runs until `done` returns `true`, the clock reaches `limit`, or nothing more can happen.
    #[track_caller]
    fn run(
        &self,
        limit: Duration,
        mut done: impl FnMut(&Simulation) -> bool,
    ) -> io::Result<RunEnd> {
        let mut end = self.with_seed_in_panics(|| self.advance_until(limit, &mut done))?;
        if end == RunEnd::AtLimit {
            self.scheduler.network.advance_to(limit);
            // The condition may be about the time.
            if done(self) {
                end = RunEnd::Done;
            }
        }
        let real_thread_use = self.kernel().real_thread_use.clone();
        if let Some(action) = real_thread_use {
            let why = format!("a real thread {action}, which cannot be simulated");
            return Err(self.error(ErrorKind::Unsupported, why));
        }
        Ok(end)
    }

    fn advance_until(
        &self,
        limit: Duration,
        mut done: impl FnMut(&Simulation) -> bool,
    ) -> io::Result<RunEnd> {
        while !done(self) {
            match self.scheduler.advance(limit)? {
                Progress::Made => {}
                Progress::AtLimit => return Ok(RunEnd::AtLimit),
                Progress::Idle => return Ok(RunEnd::Idle),
            }
        }
        Ok(RunEnd::Done)
    }
}
