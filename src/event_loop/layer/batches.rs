//! Telling a layer when its output can wait for more, and when it must flush.
//!
//! Output can be gathered until the end of a batch of callbacks. But a layer cannot know that a second send
//! will follow the first, so the first goes at once. A *run* is a batch whose source does know: it has
//! several items for one receiver. It is flushed as soon as its last callback returns.

use std::cell::{Cell, RefCell};
use std::num::NonZeroU32;
use std::rc::Rc;

use crate::collections::Deque;
use crate::event_loop::Context;
use crate::event_loop::callback::LocalCallback;

/// How many low bits of a [`BatchId`] say what kind of batch it is.
const KIND_BITS: u32 = 4;
/// The kind of a run. Any other batch's kind is its `Scope`, counted from one.
const RUN_KIND: u32 = (1 << KIND_BITS) - 1;

/// Tells one batch from the loop's others. Every connection holds one, so it is small, and comes round again
/// after 2²⁸ batches. Two batches that are taken for one only share a flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BatchId(NonZeroU32);

/// A source's runs, one after another. Each must be flushed before the next begins.
#[derive(Default)]
#[cfg_attr(not(feature = "broadcast"), allow(dead_code))]
pub(crate) struct Run {
    /// `None` between two runs.
    id: Cell<Option<BatchId>>,
    flushes: RefCell<Deque<LocalCallback>>,
}

/// What a loop knows of runs.
#[derive(Default)]
#[cfg_attr(not(feature = "broadcast"), allow(dead_code))]
pub(in crate::event_loop) struct Runs {
    /// The run that the running callback belongs to.
    current: Option<Rc<Run>>,
    begun: u32,
}

impl BatchId {
    #[inline]
    fn new(number: u32, kind: u32) -> Option<BatchId> {
        NonZeroU32::new(number << KIND_BITS | kind).map(BatchId)
    }

    /// Whether more callbacks of this batch are known to be coming.
    #[cfg(feature = "net")]
    #[inline]
    pub(crate) fn is_run(self) -> bool {
        self.0.get() & RUN_KIND == RUN_KIND
    }

    #[cfg(all(test, feature = "net"))]
    pub(crate) fn of_tasks(number: u32) -> Option<BatchId> {
        BatchId::new(number, 1)
    }

    #[cfg(all(test, feature = "net"))]
    pub(crate) fn of_run(number: u32) -> Option<BatchId> {
        BatchId::new(number, RUN_KIND)
    }
}

#[cfg(feature = "net")]
impl Context {
    /// The batch that is running. `None` in deferred work and outside a turn, where a flush would wait for
    /// a turn that may never come.
    #[inline]
    pub(crate) fn batch_id(&self) -> Option<BatchId> {
        use crate::event_loop::local::Scope;
        use crate::event_loop::timers::Class;

        if let Some(run) = &self.runs.current {
            return run.id.get();
        }
        let scope = self.deferred.scope()?;
        let number = match scope {
            Scope::NextTurn => return None,
            Scope::PromptTimers => self.timers.passes(Class::Prompt),
            Scope::SlackTimers => self.timers.passes(Class::Slack),
            _ => self.shared.counters.turns.get() as u32,
        };
        BatchId::new(number, scope as u32 + 1)
    }

    /// How many flushes wait for the end of this run. `None` outside a run.
    #[inline]
    pub(crate) fn flushes_of_run(&self) -> Option<usize> {
        Some(self.runs.current.as_ref()?.flushes.borrow().len())
    }

    /// Runs `flush` when the batch that [`batch_id`](Self::batch_id) names has ended.
    pub(crate) fn after_batch(&mut self, flush: impl FnOnce(&mut Context) + 'static) {
        match &self.runs.current {
            Some(run) => {
                run.flushes.borrow_mut().push_back(crate::event_loop::callback::local(flush));
            }
            None => self.defer(flush),
        }
    }
}

#[cfg(feature = "broadcast")]
impl Context {
    /// Runs `f`, which must not unwind, as the next callback of `run`.
    #[inline]
    pub(crate) fn in_run<R>(&mut self, run: &Rc<Run>, f: impl FnOnce(&mut Context) -> R) -> R {
        if run.id.get().is_none() {
            self.runs.begun = self.runs.begun.wrapping_add(1);
            run.id.set(BatchId::new(self.runs.begun, RUN_KIND));
        }
        let outer = self.runs.current.replace(Rc::clone(run));
        let result = f(self);
        self.runs.current = outer;
        result
    }

    /// Ends `run`, and makes one of its flushes. Returns `false` if none was left.
    #[inline]
    pub(crate) fn flush_run(&mut self, run: &Run) -> bool {
        run.id.set(None);
        let Some(mut flush) = run.flushes.borrow_mut().pop_front() else { return false };
        self.contain(|cx| flush.run(cx));
        true
    }
}
