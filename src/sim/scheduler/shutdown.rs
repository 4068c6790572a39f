//! The ways in which a loop or a host ends.
//!
//! A loop that is shut down in good order first drains: it stays in the table, and has turns, until
//! its output has left. Ending one loop can end others, since it may own a pool. So each function
//! that ends several looks the next one up afresh.

use std::rc::Rc;

use super::Scheduler;
use crate::EventLoop;
use crate::sim::network::{HostId, PollerId};

impl Scheduler {
    /// Ends a host as a power cut would: its loops and jobs are dropped without running.
    pub(in crate::sim) fn crash(self: &Rc<Self>, host: HostId) {
        // The sockets go first, so that no peer hears what the destructors do.
        self.network.kernel().power_off(host);
        for handle in self.open_loops(host) {
            handle.close();
        }
        // Newest first, so that a pool finds its loops gone when the main loop drops it.
        let newest = || self.loops.borrow().ids_on(host).last();
        while let Some(id) = newest() {
            self.remove_loop(id, EventLoop::crash);
        }
        self.end_process(host);
    }

    /// Shuts all of a host's loops down, and gives their output no time to drain.
    pub(in crate::sim) fn shut_down_at_once(self: &Rc<Self>, host: HostId) {
        let oldest = || self.loops.borrow().ids_on(host).next();
        while let Some(id) = oldest() {
            self.remove_loop(id, drop);
        }
        self.end_process(host);
    }

    /// Shuts all of a host's loops down and lets them drain, as when a program returns from `main`.
    pub(super) fn end_program(self: &Rc<Self>, host: HostId) {
        let oldest_open = || self.loops.borrow().oldest_open(host);
        while let Some(id) = oldest_open() {
            self.begin_drain(id);
        }
        self.end_process_if_no_loops(host);
    }

    /// Shuts a loop down, and removes it now if it has no output to drain. Does nothing to a loop
    /// that is running, or is draining already.
    pub(super) fn begin_drain(self: &Rc<Self>, id: PollerId) {
        let Some(host) = self.loops.borrow().host_of(id) else { return };
        if !self.loops.borrow().can_begin_drain(id) {
            return;
        }
        let main_result = self.loops.borrow_mut().mark_draining(id);
        self.on_host(host, || drop(main_result));
        let has_output = self.with_loop(id, EventLoop::begin_shutdown) == Some(true);
        if has_output {
            self.loops.borrow_mut().wake(id, self.network.elapsed());
        } else {
            self.remove_loop(id, drop);
        }
    }

    /// Removes a loop that has finished draining.
    pub(super) fn end_drain(self: &Rc<Self>, id: PollerId) {
        let Some(host) = self.loops.borrow().host_of(id) else {
            debug_assert!(false, "a loop stays in the table during its own turn");
            return;
        };
        self.remove_loop(id, drop);
        self.end_process_if_no_loops(host);
    }

    /// Takes a loop out of the table, unless it is running, and passes it to `end` on its host.
    fn remove_loop(self: &Rc<Self>, id: PollerId, end: fn(EventLoop)) {
        let Some(removed) = self.loops.borrow_mut().remove(id) else { return };
        let line = format!("its loop {} ends", removed.event_loop.handle().name());
        self.network.kernel().note_on(removed.host, line);
        self.on_host(removed.host, || {
            drop(removed.main_result);
            end(removed.event_loop);
        });
    }

    /// A host's jobs outlive its program while a loop drains, since they may be reading files to
    /// send.
    fn end_process_if_no_loops(self: &Rc<Self>, host: HostId) {
        if !self.has_loops(host) {
            self.end_process(host);
        }
    }

    /// Drops what a host has left once its loops have gone: its jobs, and its `HostLocal` values.
    fn end_process(self: &Rc<Self>, host: HostId) {
        let jobs = self.jobs.borrow_mut().take_all_of(host);
        self.on_host(host, || drop(jobs));
        let locals = self.host_locals.borrow_mut().remove(&host);
        self.on_host(host, || drop(locals));
    }
}
