//! The end of each batch: running the closures that it has deferred.

use crate::event_loop::Context;
use crate::event_loop::local::Scope;
use crate::event_loop::recorder::SpanKind;

impl Context {
    /// Runs what `scope` has deferred so far, for one slice at most.
    #[inline(always)]
    pub(super) fn run_slice_of_deferred(&mut self, scope: Scope) {
        let mut slice = self.fairness.new_slice().uncounted();
        self.run_deferred(scope, |cx| cx.start_in(&mut slice), Context::give_way);
    }

    /// Runs what `scope` has deferred so far while `may_start` agrees, and `between` after each closure.
    /// What those closures defer waits for the next turn, and that is still the scope when this returns.
    #[inline(always)]
    pub(in crate::event_loop) fn run_deferred(
        &mut self,
        scope: Scope,
        may_start: impl FnMut(&mut Context) -> bool,
        between: impl Fn(&mut Context),
    ) {
        self.deferred.enter(Scope::NextTurn);
        // Usually there is nothing, so only this check is inlined.
        if self.deferred.waiting(scope) > 0 {
            self.run_waiting_deferred(scope, may_start, between);
        }
    }

    /// Runs the oldest closure that `scope` has deferred, and leaves the current scope as it was.
    pub(super) fn run_one_deferred(&mut self, scope: Scope) {
        let interrupted = self.deferred.enter(Scope::NextTurn);
        if let Some(mut callback) = self.deferred.pop(scope) {
            self.invoke_once(SpanKind::Deferred, &mut *callback);
        }
        self.deferred.enter(interrupted);
    }

    fn run_waiting_deferred(
        &mut self,
        scope: Scope,
        mut may_start: impl FnMut(&mut Context) -> bool,
        between: impl Fn(&mut Context),
    ) {
        for _ in 0..self.deferred.waiting(scope) {
            if !may_start(self) {
                break;
            }
            debug_assert!(
                self.deferred.waiting(scope) > 0,
                "only this loop takes from the scope's list"
            );
            let Some(mut callback) = self.deferred.pop(scope) else { break };
            self.invoke_once(SpanKind::Deferred, &mut *callback);
            between(self);
        }
    }
}
