//! Fitting a layer's work in around the loop's timers.

#[cfg(any(feature = "broadcast", feature = "net"))]
use std::ops::ControlFlow;
#[cfg(any(feature = "net", feature = "task"))]
use std::time::Duration;

use crate::event_loop::Context;
#[cfg(feature = "task")]
use crate::event_loop::{TimerBuilder, local::Scope};
#[cfg(feature = "task")]
use crate::timer::Precision;
#[cfg(feature = "net")]
use crate::timer::Time;

impl Context {
    /// How long work can take without making a timer late, as far as the loop knows.
    #[cfg(feature = "net")]
    pub(crate) fn time_to_next_timer(&self) -> Duration {
        match self.timers.earliest_firing() {
            Time::NEVER => Duration::MAX,
            deadline => deadline.since(self.shared.clock.now()),
        }
    }

    /// The precision of timers that do not choose one.
    #[cfg(feature = "net")]
    pub(crate) fn default_precision(&self) -> crate::Precision {
        self.timers.precision(None)
    }

    /// Drops `items` one a step, so that emptying a long queue makes no timer late.
    #[cfg(any(feature = "broadcast", feature = "net"))]
    pub(crate) fn drop_in_steps(&mut self, mut items: impl Iterator + 'static) {
        self.run_in_steps(move |cx| match items.next() {
            Some(item) => {
                cx.discard(item);
                ControlFlow::Continue(())
            }
            None => ControlFlow::Break(()),
        });
    }
}

#[cfg(feature = "task")]
impl crate::event_loop::LocalHandle {
    /// Defers `f` to the start of the next turn, whatever is running now.
    pub(crate) fn defer_a_turn(&self, f: impl FnOnce(&mut Context) + 'static) {
        let interrupted = self.deferred.enter(Scope::NextTurn);
        // An error means that there is no next turn.
        _ = self.defer(f);
        self.deferred.enter(interrupted);
    }
}

#[cfg(feature = "task")]
impl TimerBuilder<'_> {
    /// Makes it a timer that the loop never spins for. It keeps any slack that its precision gives it.
    pub(crate) fn without_spinning(self) -> Self {
        match self.effective_precision() {
            Precision::Within(_) => self,
            Precision::Standard | Precision::Exact => {
                self.precision(Precision::Within(Duration::ZERO))
            }
        }
    }
}
