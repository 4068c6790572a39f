//! The order of a shutdown.

use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;
use std::{io, mem, thread};

use super::drain::{self, Drain, Extent};
use super::state::Phase;
use crate::event_loop::clock::ClockKind;
use crate::event_loop::fairness::Slice;
use crate::event_loop::layer::PendingOutput;
use crate::event_loop::local::{Origin, Scope};
use crate::event_loop::post_queue::Lane;
use crate::event_loop::posts::reply;
use crate::event_loop::recorder::SpanKind;
use crate::event_loop::{Context, EventLoop};

/// Work that always makes more work would never let the loop go. It is followed for this many generations.
const MOST_GENERATIONS: usize = 64;
/// How far a virtual clock moves at a time, while it keeps pace with the real one.
const VIRTUAL_TICK: Duration = Duration::from_millis(1);

impl EventLoop {
    /// Shuts the loop down, and blocks while it drains.
    pub(in crate::event_loop) fn shut_down(&mut self) {
        // A callback may fork during the drain.
        while !self.cx.shared.is_inherited()
            && let Some(output) = self.advance_shutdown()
        {
            // A simulated loop waits only while its simulation drives it.
            let can_block = self.cx.shared.clock.host.is_none();
            if !can_block || self.wait_for(output).is_err() {
                self.cx.shutdown.give_up_on_draining();
            }
        }
        if self.cx.shared.is_inherited() {
            // Another thread may have been posting at the fork, so the queue is never touched or
            // freed. This also keeps the portable poller, whose destructor would change the parent's.
            mem::forget(self.cx.handle());
            self.abandon();
        } else {
            discard_everything(&mut self.cx);
        }
    }

    /// Takes the shutdown as far as it goes without a wait, and returns what it must wait for. Returns `None`
    /// once there is nothing left to do but drop what the loop holds.
    pub(in crate::event_loop) fn advance_shutdown(&mut self) -> Option<PendingOutput> {
        let cx = &mut *self.cx;
        loop {
            let next = match cx.shutdown.take_phase() {
                Phase::NotBegun => {
                    run_last_posts(cx);
                    Phase::Pacers(cx.shutdown.new_drain(Extent::ThoseThatFeedSessions))
                }
                Phase::Pacers(mut drain) => {
                    if let Some(output) = drain.pending_output(cx) {
                        cx.shutdown.set_phase(Phase::Pacers(drain));
                        return Some(output);
                    }
                    drain.forget_unfinished(cx);
                    Phase::Sockets(cx.shutdown.new_drain(Extent::All))
                }
                Phase::Sockets(mut drain) => {
                    if let Some(output) = run_hooks_and_drain(cx, &mut drain) {
                        cx.shutdown.set_phase(Phase::Sockets(drain));
                        return Some(output);
                    }
                    Phase::Finished
                }
                Phase::Finished => return None,
            };
            cx.shutdown.set_phase(next);
        }
    }

    /// Takes one turn of a drain. A stop request does not cut a drain short, and a panic that should propagate
    /// waits for the end of the shutdown.
    pub(in crate::event_loop) fn turn_while_draining(
        &mut self,
        max_wait: Option<Duration>,
    ) -> io::Result<()> {
        self.cx.shared.queue.take_stop();
        match panic::catch_unwind(AssertUnwindSafe(|| self.cx.turn(max_wait))) {
            Ok(result) => result,
            Err(payload) => {
                self.cx.panics.postpone(payload);
                Ok(())
            }
        }
    }

    /// Drops all that the loop holds. No callback or hook of the user's runs, but destructors do.
    pub(in crate::event_loop) fn abandon(&mut self) {
        self.cx.shutdown.set_phase(Phase::Finished);
        self.discard_taken_posts();
        let cx = &mut *self.cx;
        while let Some(hook) = cx.shutdown.pop_abandon_hook() {
            cx.contain(hook);
        }
        while let Some(hook) = cx.shutdown.pop_hook() {
            cx.discard(hook);
        }
        discard_everything(cx);
    }

    /// Drops the posts that the loop has taken from its queue. It does not touch the queue.
    pub(in crate::event_loop) fn discard_taken_posts(&mut self) {
        for lane in Lane::ALL {
            for post in self.cx.posts.drain(lane) {
                self.cx.discard(post);
            }
        }
    }

    /// Takes one turn of a drain, which may sleep.
    fn wait_for(&mut self, output: PendingOutput) -> io::Result<()> {
        if self.cx.shared.clock.kind != ClockKind::Virtual || output != PendingOutput::Blocked {
            return self.turn_while_draining(None);
        }
        // Left to itself, a virtual clock would jump to a timeout before a real peer could answer.
        let before = self.cx.shared.clock.now();
        self.turn_while_draining(Some(VIRTUAL_TICK))?;
        thread::sleep(self.cx.shared.clock.now().since(before));
        Ok(())
    }
}

/// Closes the queue, and runs the posts that it had accepted.
fn run_last_posts(cx: &mut Context) {
    cx.shared.queue.close();
    let accepted = cx.posts.counts();
    finish_local_work(cx);
    while !cx.posts.has_started(accepted) {
        cx.fairness.begin_turn();
        cx.run_posts(&mut cx.fairness.new_slice(), |_| ());
        finish_local_work(cx);
    }
}

/// Runs the shutdown hooks, and returns what `drain` must still wait for. Once that is nothing, it gives up on
/// the outstanding replies. Those come last because the drain may need one.
fn run_hooks_and_drain(cx: &mut Context, drain: &mut Drain) -> Option<PendingOutput> {
    debug_assert!(cx.shared.queue.is_closed(), "hooks run only after the last post");
    loop {
        while let Some(mut hook) = cx.shutdown.pop_hook() {
            cx.invoke_once(SpanKind::ShutdownHook, &mut *hook);
            finish_local_work(cx);
        }
        if let Some(output) = drain.pending_output(cx) {
            return Some(output);
        }
        for _ in 0..MOST_GENERATIONS {
            if !reply::give_up_on_all(cx) {
                break;
            }
            finish_local_work(cx);
        }
        // The replies' callbacks may have added hooks, or output.
        if cx.shutdown.has_hooks() {
            continue;
        }
        if let Some(output) = drain.pending_output(cx) {
            return Some(output);
        }
        drain.report_unfinished(cx);
        drain::end(cx);
        finish_local_work(cx);
        return None;
    }
}

/// Runs all steps and deferred closures, and those that they make, within limits. No timer fires meanwhile.
fn finish_local_work(cx: &mut Context) {
    for _ in 0..MOST_GENERATIONS {
        finish_steps(cx);
        for scope in Scope::ALL {
            cx.run_deferred(scope, |_| true, |_| ());
        }
    }
}

/// Has the sequences take one step each in rotation, so that one without an end starves no other.
fn finish_steps(cx: &mut Context) {
    while cx.shutdown.has_time_for_steps()
        && let Some(sequence) = cx.steps.take_oldest()
    {
        let started = cx.shared.clock.real_now();
        cx.run_sequence(Origin::Other, sequence, &mut Slice::over());
        cx.shutdown.note_step(cx.shared.clock.real_now().since(started));
    }
}

/// Drops all that the loop still holds, one value at a time, so that a destructor's panic stops no other.
fn discard_everything(cx: &mut Context) {
    cx.deferred.close();
    for scope in Scope::ALL {
        while let Some(callback) = cx.deferred.pop(scope) {
            cx.discard(callback);
        }
    }
    while let Some(sequence) = cx.steps.take_oldest() {
        cx.discard(sequence);
    }
    for id in cx.watches.ids() {
        let watch = cx.watches.remove(&cx.shared, id);
        cx.discard(watch);
    }
    for id in cx.timers.ids() {
        cx.contain(|cx| cx.timers.remove(&cx.shared, id));
    }
    while let Some(value) = cx.storage.pop() {
        cx.discard(value);
    }

    if !thread::panicking() {
        cx.panics.propagate();
    }
}
