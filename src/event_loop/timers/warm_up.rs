//! The hook that runs shortly before an `Exact` timer, to bring its code and data into the cache.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use crate::event_loop::Context;
use crate::event_loop::callback::Named;
use crate::timer::{Time, WarmUpTime};

/// A timer's warm-up hook. The loop runs a clone, so that the hook may cancel its own timer.
#[derive(Clone)]
pub(in crate::event_loop) struct WarmUp(Rc<Inner<AnyClosure>>);

type AnyClosure = dyn FnMut(&mut Context);

struct Inner<F: ?Sized> {
    name: &'static str,
    /// How long the hook is expected to take, as learnt from its runs.
    time: Cell<WarmUpTime>,
    state: Cell<State>,
    f: RefCell<F>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    NeverRun,
    /// The hook last ran for this deadline.
    RanFor(Time),
    /// The hook is never called again.
    Panicked,
}

impl WarmUp {
    pub(super) fn new(f: impl FnMut(&mut Context) + 'static) -> WarmUp {
        WarmUp(Rc::new(Inner {
            name: std::any::type_name_of_val(&f),
            time: Cell::default(),
            state: Cell::new(State::NeverRun),
            f: RefCell::new(f),
        }))
    }

    pub(super) fn expected_time(&self) -> Duration {
        self.0.time.get().get()
    }

    /// Whether the hook has yet to run for `deadline`.
    pub(super) fn is_pending(&self, deadline: Time) -> bool {
        let state = self.0.state.get();
        state != State::Panicked && state != State::RanFor(deadline)
    }

    pub(in crate::event_loop) fn run(&self, cx: &mut Context) {
        self.0.f.borrow_mut()(cx);
    }

    /// Notes that the hook has run for `deadline`, and how that went.
    pub(in crate::event_loop) fn note_run(
        &self,
        deadline: Time,
        took: Duration,
        has_panicked: bool,
    ) {
        self.0.time.update(|time| time.after_taking(took));
        self.0.state.set(if has_panicked { State::Panicked } else { State::RanFor(deadline) });
    }

    /// Notes that the timer is firing for `deadline`, whether or not the hook has run for that.
    pub(super) fn note_firing(&self, deadline: Time) {
        if self.is_pending(deadline) {
            self.0.time.update(WarmUpTime::after_skipping);
        }
    }
}

impl Named for WarmUp {
    fn name(&self) -> &'static str {
        self.0.name
    }
}

impl fmt::Debug for WarmUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name)
    }
}
