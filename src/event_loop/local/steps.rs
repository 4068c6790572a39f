//! Long work, done in steps so that timers can fire in between.
//!
//! Each call of `run_in_steps` makes a [`Sequence`], which the public API calls a job. A sequence is
//! *ready* while it may go on as soon as the running callback returns. When its slice of the loop's time
//! is over, it is *parked* until the next turn.

use std::mem;
use std::ops::ControlFlow;

use smallbox::smallbox;

use crate::collections::Deque;
use crate::event_loop::Context;
use crate::event_loop::callback::{Inline, Named};
use crate::event_loop::fairness::Slice;

/// How many steps each unfinished sequence takes before a timeout that has expired may fire.
const CATCH_UP_STEPS: usize = 1_024;

/// A loop's unfinished sequences.
#[derive(Default)]
pub(in crate::event_loop) struct Steps {
    /// The ready sequences, by [`Origin`].
    ready: [ReadyList; 2],
    /// How many sequences are in both of those lists.
    ready_len: usize,
    parked: Deque<Sequence>,
    /// The origin of any sequence that is started now.
    origin: Origin,
    /// The number of the current [catch-up](Self::begin_catch_up).
    catch_up: u32,
    /// How many sequences have yet to do their part of that catch-up.
    behind: usize,
}

/// A closure that is called again and again until it breaks.
pub(in crate::event_loop) struct Sequence {
    stepper: Inline<dyn Stepper>,
    /// The last catch-up that the sequence has done its part of, or that came before it started.
    catch_up: u32,
    /// How many steps it has taken towards the current catch-up.
    steps: usize,
}

/// What started a sequence. A timer's goes first, even ahead of the sequence that the timer interrupted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::event_loop) enum Origin {
    Timer,
    #[default]
    Other,
}

/// A sequence's closure, with its type erased.
pub(in crate::event_loop) trait Stepper: Named {
    /// Takes one step, and more while `slice` lasts and no timer is due. Adds their number to `steps`.
    fn run(&mut self, cx: &mut Context, slice: &mut Slice, steps: &mut usize) -> ControlFlow<()>;
}

struct Stepwise<F>(F);

#[derive(Default)]
struct ReadyList {
    /// The sequence that last stopped without ending. It goes on ahead of those that are waiting.
    interrupted: Option<Sequence>,
    waiting: Deque<Sequence>,
}

impl Steps {
    /// Adds a ready sequence.
    #[inline]
    pub(in crate::event_loop) fn start(
        &mut self,
        step: impl FnMut(&mut Context) -> ControlFlow<()> + 'static,
    ) {
        let sequence =
            Sequence { stepper: smallbox!(Stepwise(step)), catch_up: self.catch_up, steps: 0 };
        self.ready[self.origin as usize].waiting.push_back(sequence);
        self.ready_len += 1;
    }

    /// Sets the origin of the sequences that are started from now on, and returns the one before.
    #[inline]
    pub(in crate::event_loop) fn set_origin(&mut self, origin: Origin) -> Origin {
        mem::replace(&mut self.origin, origin)
    }

    #[inline]
    pub(in crate::event_loop) fn has_ready(&self) -> bool {
        self.ready_len > 0
    }

    #[inline]
    pub(in crate::event_loop) fn has_ready_from(&self, origin: Origin) -> bool {
        self.has_ready() && self.ready[origin as usize].len() > 0
    }

    #[inline]
    pub(in crate::event_loop) fn parked_len(&self) -> usize {
        self.parked.len()
    }

    /// How many sequences are ready or parked. One that is running does not count.
    #[inline]
    pub(in crate::event_loop) fn len(&self) -> usize {
        self.ready_len + self.parked_len()
    }

    /// Takes the first ready sequence, to run it. Pass it to [`put_back`](Self::put_back) or
    /// [`note_end`](Self::note_end) afterwards.
    #[inline]
    pub(in crate::event_loop) fn take_ready(&mut self, origin: Origin) -> Option<Sequence> {
        let list = &mut self.ready[origin as usize];
        let sequence = list.interrupted.take().or_else(|| list.waiting.pop_front())?;
        self.ready_len -= 1;
        Some(sequence)
    }

    /// Takes the sequence that has waited longest, whether it is ready or parked.
    pub(in crate::event_loop) fn take_oldest(&mut self) -> Option<Sequence> {
        self.park(Origin::Timer);
        self.park(Origin::Other);
        self.parked.pop_front()
    }

    /// Makes a sequence that has stopped, after taking `steps`, the first ready one again.
    #[inline]
    pub(in crate::event_loop) fn put_back(
        &mut self,
        origin: Origin,
        mut sequence: Sequence,
        steps: usize,
    ) {
        if sequence.catch_up != self.catch_up {
            sequence.steps += steps;
            if sequence.steps >= CATCH_UP_STEPS {
                sequence.catch_up = self.catch_up;
                sequence.steps = 0;
                self.note_caught_up();
            }
        }
        let list = &mut self.ready[origin as usize];
        debug_assert!(list.interrupted.is_none(), "two sequences of one origin ran at once");
        list.interrupted = Some(sequence);
        self.ready_len += 1;
    }

    /// Notes that a sequence has ended, so that no catch-up waits for it.
    #[inline]
    pub(in crate::event_loop) fn note_end(&mut self, sequence: &Sequence) {
        if sequence.catch_up != self.catch_up {
            self.note_caught_up();
        }
    }

    /// Parks all the ready sequences of `origin`, in order.
    pub(in crate::event_loop) fn park(&mut self, origin: Origin) {
        let list = &mut self.ready[origin as usize];
        self.ready_len -= list.len();
        if let Some(sequence) = list.interrupted.take() {
            self.parked.push_back(sequence);
        }
        self.parked.append(&mut list.waiting);
    }

    /// Makes the first parked sequence ready. Returns `false` if there is none.
    pub(in crate::event_loop) fn unpark(&mut self) -> bool {
        let Some(sequence) = self.parked.pop_front() else { return false };
        self.ready[Origin::Other as usize].waiting.push_back(sequence);
        self.ready_len += 1;
        true
    }

    /// Begins a catch-up, which lasts until each sequence that exists now has ended, or has taken
    /// `CATCH_UP_STEPS`. No sequence may be running.
    pub(in crate::event_loop) fn begin_catch_up(&mut self) {
        debug_assert!(self.has_caught_up(), "a catch-up began before the last had ended");
        self.catch_up = self.catch_up.wrapping_add(1);
        self.behind = self.len();
    }

    #[inline]
    pub(in crate::event_loop) fn has_caught_up(&self) -> bool {
        self.behind == 0
    }

    #[inline]
    fn note_caught_up(&mut self) {
        debug_assert!(self.behind > 0, "a sequence was behind without being counted");
        self.behind -= 1;
    }
}

impl Sequence {
    #[inline]
    pub(in crate::event_loop) fn stepper(&mut self) -> &mut dyn Stepper {
        &mut *self.stepper
    }
}

impl ReadyList {
    #[inline]
    fn len(&self) -> usize {
        usize::from(self.interrupted.is_some()) + self.waiting.len()
    }
}

impl<F: FnMut(&mut Context) -> ControlFlow<()>> Stepper for Stepwise<F> {
    fn run(&mut self, cx: &mut Context, slice: &mut Slice, steps: &mut usize) -> ControlFlow<()> {
        loop {
            *steps += 1;
            self.0(cx)?;
            if !cx.may_take_another_step(slice) {
                return ControlFlow::Continue(());
            }
        }
    }
}

impl<F> Named for Stepwise<F> {
    fn name(&self) -> &'static str {
        std::any::type_name::<F>()
    }
}
