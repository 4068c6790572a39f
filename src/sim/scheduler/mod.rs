//! Runs a simulation's loops and blocking jobs on one thread, in an order that the seed picks.
//!
//! This is the scheduler that goes with the kernel in `network`. Code takes no time here: the clock
//! moves only when nothing is left to do at the present instant.
//!
//! | file | its job |
//! | --- | --- |
//! | `loops` | the table of loops, and when each is to have its next turn |
//! | `jobs` | the queue of blocking jobs |
//! | `threads` | running code as a host's, with the scheduler in place of its pools' threads |
//! | `advance` | picking the next thing to happen, and giving a loop its turn |
//! | `shutdown` | the ways in which a loop or a host ends |

mod advance;
mod jobs;
mod loops;
mod shutdown;
mod threads;

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;
use std::{io, panic};

pub(super) use advance::Progress;
use jobs::JobQueue;
use loops::Loops;

use super::network::{HostId, Network, Poller};
use crate::pool::simulated::LocalValue;
use crate::{Builder, Context, Handle, PanicPolicy};

/// The user's code can call back into the scheduler, by making or dropping a pool. So no `RefCell`
/// here stays borrowed while that code runs.
pub(super) struct Scheduler {
    pub(super) network: Network,
    loops: RefCell<Loops>,
    jobs: RefCell<JobQueue>,
    /// Each host's `HostLocal` values with their statics' addresses, in the order that they were made.
    host_locals: RefCell<BTreeMap<HostId, Vec<(usize, LocalValue)>>>,
    panic_policy: Cell<PanicPolicy>,
}

impl Scheduler {
    pub(super) fn new(seed: u64) -> Rc<Scheduler> {
        Rc::new(Scheduler {
            network: Network::new(seed),
            loops: RefCell::default(),
            jobs: RefCell::default(),
            host_locals: RefCell::default(),
            panic_policy: Cell::new(PanicPolicy::Propagate),
        })
    }

    pub(super) fn set_panic_policy(&self, policy: PanicPolicy) {
        self.panic_policy.set(policy);
    }

    /// If the library has caught a panic in a host's code, resumes it or forgets it, as the policy
    /// says.
    pub(super) fn propagate_caught_panic(&self) {
        let message = self.network.kernel().pending_panic.take();
        if let Some(message) = message
            && self.panic_policy.get() == PanicPolicy::Propagate
        {
            panic::resume_unwind(Box::new(message));
        }
    }

    /// Makes a loop on `host`, which is ready for its first turn.
    pub(super) fn add_loop(&self, host: HostId, options: Builder) -> io::Result<Handle> {
        let poller = Poller::new(&self.network);
        let id = poller.id();
        let options = options.panic_policy(self.panic_policy.get());
        let event_loop =
            options.build_simulated(id.0, Box::new(poller), self.network.host(host))?;
        let handle = event_loop.handle();
        self.loops.borrow_mut().add(id, host, event_loop);
        Ok(handle)
    }

    /// The host's loops that have not been shut down, oldest first.
    pub(super) fn open_loops(&self, host: HostId) -> Vec<Handle> {
        self.loops.borrow().open_handles(host)
    }

    /// Whether the host has any loop, even one that is only draining its output.
    pub(super) fn has_loops(&self, host: HostId) -> bool {
        self.loops.borrow().ids_on(host).next().is_some()
    }

    /// Runs `f` now as a callback of a loop, and gives that loop a turn afterwards. Returns `None`
    /// if the loop is running, has ended, or is not this simulation's.
    pub(super) fn call<R>(
        self: &Rc<Self>,
        handle: &Handle,
        f: impl FnOnce(&mut Context) -> R,
    ) -> Option<R> {
        let id = self.loops.borrow().find(handle)?;
        self.loops.borrow_mut().wake(id, self.network.elapsed());
        self.with_loop(id, |event_loop| event_loop.lend(f))
    }

    /// Keeps what a host's `main` returned, to be dropped just before its first loop shuts down.
    pub(super) fn keep_main_result(&self, first_loop: &Handle, value: Box<dyn Any>) {
        self.loops.borrow_mut().keep_main_result(first_loop, value);
    }

    /// Gives a loop no turn before `until`. Returns `false` if it has ended, or is not this
    /// simulation's.
    pub(super) fn stall(&self, handle: &Handle, until: Duration) -> bool {
        let Some(id) = self.loops.borrow().find(handle) else { return false };
        handle.begin_stall();
        self.loops.borrow_mut().stall(id, until);
        true
    }
}
