//! How far a loop's shutdown has got, and the hooks that it has yet to run.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use super::drain::{Drain, Extent};
use crate::event_loop::Context;
use crate::event_loop::callback::LocalCallback;

/// Steps that never end would never let the loop go. All of them together get this long.
const TIME_FOR_STEPS: Duration = Duration::from_secs(1);
/// What a step counts for if the clock did not move, as a simulation's does not.
const TIMELESS_STEP: Duration = Duration::from_micros(1);

/// A shutdown is a state, and not one call, because a simulated loop cannot block: it goes on between turns.
pub(in crate::event_loop) struct Shutdown {
    phase: Phase,
    drain_timeout: Duration,
    /// What is left of `TIME_FOR_STEPS`.
    time_for_steps: Duration,
    hooks: VecDeque<LocalCallback>,
    /// The layers' hooks for a loop that is abandoned. They only let go of what the layers hold.
    abandon_hooks: Vec<fn(&mut Context)>,
}

pub(super) enum Phase {
    NotBegun,
    /// Pacers empty and awaited work replies, while the sessions that they send through are still open.
    Pacers(Drain),
    /// The hooks close the sessions, and the sockets empty.
    Sockets(Drain),
    /// All that is left is to drop what the loop holds.
    Finished,
}

impl Shutdown {
    pub(in crate::event_loop) fn new(drain_timeout: Duration) -> Shutdown {
        Shutdown {
            phase: Phase::NotBegun,
            drain_timeout,
            time_for_steps: TIME_FOR_STEPS,
            hooks: VecDeque::new(),
            abandon_hooks: Vec::new(),
        }
    }

    pub(in crate::event_loop) fn add_hook(&mut self, hook: LocalCallback) {
        self.hooks.push_back(hook);
    }

    #[cfg(any(feature = "broadcast", feature = "net", feature = "task"))]
    pub(in crate::event_loop) fn add_abandon_hook(&mut self, hook: fn(&mut Context)) {
        self.abandon_hooks.push(hook);
    }

    pub(super) fn has_hooks(&self) -> bool {
        !self.hooks.is_empty()
    }

    pub(super) fn pop_hook(&mut self) -> Option<LocalCallback> {
        self.hooks.pop_front()
    }

    pub(super) fn pop_abandon_hook(&mut self) -> Option<fn(&mut Context)> {
        (!self.abandon_hooks.is_empty()).then(|| self.abandon_hooks.remove(0))
    }

    /// Takes the phase out to work on it. Until another is set, the shutdown counts as finished.
    pub(super) fn take_phase(&mut self) -> Phase {
        mem::replace(&mut self.phase, Phase::Finished)
    }

    pub(super) fn set_phase(&mut self, phase: Phase) {
        self.phase = phase;
    }

    pub(super) fn new_drain(&self, extent: Extent) -> Drain {
        Drain::new(extent, self.drain_timeout)
    }

    /// Ends the current drain, and gives any later one no time.
    pub(super) fn give_up_on_draining(&mut self) {
        self.drain_timeout = Duration::ZERO;
        if let Phase::Pacers(drain) | Phase::Sockets(drain) = &mut self.phase {
            drain.expire();
        }
    }

    pub(super) fn has_time_for_steps(&self) -> bool {
        !self.time_for_steps.is_zero()
    }

    pub(super) fn note_step(&mut self, took: Duration) {
        let counted = if took.is_zero() { TIMELESS_STEP } else { took };
        self.time_for_steps = self.time_for_steps.saturating_sub(counted);
    }
}
