//! Running code as a host's: on that host's sockets and clock, and with no real threads for its
//! pools.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Scheduler;
use crate::pool::simulated::{
    BlockingLimits, LocalValue, SimulatedJob, SimulatedThreads, with_threads,
};
use crate::sim::network::{HostId, PollerId};
use crate::{Builder, EventLoop, Handle};

/// A blocking job takes a random time between these two.
const MIN_JOB_TIME: Duration = Duration::from_micros(10);
const MAX_JOB_TIME: Duration = Duration::from_millis(1);

impl Scheduler {
    /// Runs `f` as code of `host`. Any socket, loop or pool that `f` makes belongs to that host.
    pub(super) fn on_host<R>(self: &Rc<Self>, host: HostId, f: impl FnOnce() -> R) -> R {
        let _entered = self.network.host(host).enter();
        with_threads(Rc::new(HostThreads { scheduler: Rc::clone(self), host }), f)
    }

    /// Lends a loop to `f`, which runs as code of its host. Returns `None` if the loop is running
    /// or has been removed.
    pub(super) fn with_loop<R>(
        self: &Rc<Self>,
        id: PollerId,
        f: impl FnOnce(&mut EventLoop) -> R,
    ) -> Option<R> {
        let host = self.loops.borrow().host_of(id)?;
        let shared = self.loops.borrow().share(id)?;
        let mut event_loop = shared.try_borrow_mut().ok()?;
        Some(self.on_host(host, || f(&mut event_loop)))
    }
}

/// What one host's pools call in place of starting threads.
struct HostThreads {
    scheduler: Rc<Scheduler>,
    host: HostId,
}

impl SimulatedThreads for HostThreads {
    fn start_loop(&self, options: Builder) -> io::Result<Handle> {
        self.scheduler.add_loop(self.host, options)
    }

    fn end_loop(&self, handle: &Handle) {
        let id = self.scheduler.loops.borrow().find(handle);
        if let Some(id) = id {
            self.scheduler.begin_drain(id);
        }
    }

    fn has_room(&self, pool: BlockingLimits) -> bool {
        self.scheduler.jobs.borrow().has_room(self.host, pool)
    }

    fn submit(&self, pool: BlockingLimits, wait: Duration, job: SimulatedJob) {
        let network = &self.scheduler.network;
        let duration =
            wait + MIN_JOB_TIME + network.kernel().random_time(MAX_JOB_TIME - MIN_JOB_TIME);
        self.scheduler.jobs.borrow_mut().add(self.host, pool, network.elapsed(), duration, job);
    }

    fn host_local(&self, address: usize, make: &dyn Fn() -> LocalValue) -> LocalValue {
        let locals = &self.scheduler.host_locals;
        if let Some(values) = locals.borrow().get(&self.host)
            && let Some((_, value)) = values.iter().find(|(at, _)| *at == address)
        {
            return Arc::clone(value);
        }
        let value = make();
        locals.borrow_mut().entry(self.host).or_default().push((address, Arc::clone(&value)));
        value
    }
}
