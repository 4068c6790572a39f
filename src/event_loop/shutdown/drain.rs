//! Waiting for accepted output to leave, while a loop is being dropped.
//!
//! A drain is made of ordinary turns, so paced and timed packets keep their times. The user's timers
//! and watches are silenced first, or they could go on making output.
//! Each part that holds output then sets again those that it needs,
//! so the library has no second way of writing.

use std::rc::Rc;
use std::time::Duration;

use crate::collections::Key;
use crate::event_loop::Context;
use crate::event_loop::layer::{Drainable, Drainables, PendingOutput};
use crate::sys::Interest;
use crate::timer::Time;

/// Which drainables a drain waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    ThoseThatFeedSessions,
    All,
}

/// One wait for some of a loop's drainables to empty.
pub(super) struct Drain {
    extent: Extent,
    timeout: Duration,
    /// `None` until there has been something to wait for.
    deadlines: Option<Deadlines>,
    /// The drainables that had pending output at the last look, with the blocked ones last.
    pending: Vec<Key>,
}

/// When a drain's time is up. The two times differ only on virtual time.
#[derive(Clone, Copy)]
struct Deadlines {
    by_loop_clock: Time,
    by_real_clock: Time,
}

impl Drain {
    pub(super) fn new(extent: Extent, timeout: Duration) -> Drain {
        Drain { extent, timeout, deadlines: None, pending: Vec::new() }
    }

    /// What the loop must still take turns for. `None` once the output has left, or the time is up.
    ///
    /// The first call that finds pending output starts the drain's clock, and silences the loop.
    pub(super) fn pending_output(&mut self, cx: &mut Context) -> Option<PendingOutput> {
        let deadlines = match self.deadlines {
            Some(deadlines) => deadlines,
            None => {
                let deadlines = Deadlines {
                    by_real_clock: cx.shared.clock.real_now() + self.timeout,
                    by_loop_clock: cx.shared.clock.now() + self.timeout,
                };
                self.find_pending(cx, deadlines)?;
                self.deadlines = Some(deadlines);
                begin(cx, deadlines.by_loop_clock);
                deadlines
            }
        };
        self.find_pending(cx, deadlines)
    }

    /// Makes the drain's time up from now on.
    pub(super) fn expire(&mut self) {
        self.timeout = Duration::ZERO;
        self.deadlines = None;
    }

    /// Gives up on whatever still has pending output, so that no later drain waits for it again.
    pub(super) fn forget_unfinished(&self, cx: &mut Context) {
        for key in self.report_unfinished(cx) {
            Drainables::of(cx).remove(key);
        }
    }

    /// Warns if any drainable that this covers still has pending output, and returns those that have.
    pub(super) fn report_unfinished(&self, cx: &mut Context) -> Vec<Key> {
        let drainables = Drainables::of(cx);
        let mut keys = drainables.keys();
        keys.retain(|&key| {
            drainables.get(key).is_some_and(|drainable| {
                self.covers(&*drainable) && drainable.pending_output().is_some()
            })
        });
        if !keys.is_empty() {
            let event_loop = cx.shared.name.as_str();
            tracing::warn!(event_loop, "output was dropped at the end of the loop's drain timeout");
        }
        keys
    }

    /// Finds any pending output, which usually takes asking one drainable. When those that were pending have all
    /// emptied, every drainable is asked again, since one may have fed another.
    fn find_pending(&mut self, cx: &mut Context, deadlines: Deadlines) -> Option<PendingOutput> {
        if deadlines.by_real_clock <= cx.shared.clock.real_now() {
            return None;
        }
        while let Some(&key) = self.pending.last() {
            if let Some(output) = self.pending_of(cx, key, deadlines) {
                return Some(output);
            }
            self.pending.pop();
        }
        let mut found = Vec::new();
        for key in Drainables::of(cx).keys() {
            if let Some(output) = self.pending_of(cx, key, deadlines) {
                found.push((key, output));
            }
        }
        found.sort_by_key(|&(_, output)| output == PendingOutput::Blocked);
        self.pending = found.iter().map(|&(key, _)| key).collect();
        found.last().map(|&(_, output)| output)
    }

    /// One drainable's pending output. Output that is due after the deadline is not worth waiting for, and is left out.
    fn pending_of(
        &self,
        cx: &mut Context,
        key: Key,
        deadlines: Deadlines,
    ) -> Option<PendingOutput> {
        let drainable =
            Drainables::of(cx).get(key).filter(|drainable| self.covers(&**drainable))?;
        drainable.pending_output().filter(|&output| match output {
            PendingOutput::Until(when) => cx.shared.clock.time_of(when) <= deadlines.by_loop_clock,
            PendingOutput::Blocked => true,
        })
    }

    fn covers(&self, drainable: &dyn Drainable) -> bool {
        self.extent == Extent::All || drainable.feeds_sessions()
    }
}

/// Silences every timer and watch, and then has each drainable set again those that its output needs.
fn begin(cx: &mut Context, deadline: Time) {
    for id in cx.timers.ids() {
        cx.unset(id);
    }
    for id in cx.watches.ids() {
        if cx.modify(id, Interest::NONE).is_err() {
            let watch = cx.watches.remove(&cx.shared, id);
            cx.discard(watch);
        }
    }
    for_each_drainable(cx, |drainable, cx| drainable.begin_drain(cx));
    if deadline != Time::NEVER {
        // This timer only ends the loop's sleep when the time is up.
        cx.run_after(deadline.since(cx.shared.clock.now()), |_| ());
    }
}

/// Tells every drainable that the loop will wait no longer.
pub(super) fn end(cx: &mut Context) {
    for_each_drainable(cx, |drainable, cx| drainable.end_drain(cx));
}

fn for_each_drainable(cx: &mut Context, f: fn(Rc<dyn Drainable>, &mut Context)) {
    let drainables = Drainables::of(cx);
    for key in drainables.keys() {
        if let Some(drainable) = drainables.get(key) {
            cx.contain(|cx| f(drainable, cx));
        }
    }
}
