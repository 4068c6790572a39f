//! The turn's last stage: firing the timeouts that the loop has caught up with.

use crate::event_loop::Context;
use crate::event_loop::fairness::Slice;
use crate::event_loop::local::Scope;
use crate::event_loop::timers::Class;
use crate::timer::Time;

impl Context {
    #[inline]
    pub(super) fn has_timeout_work(&self) -> bool {
        !self.timers.are_timeouts_idle()
            || self.catch_up.is_in_a_round()
            || self.deferred.waiting(Scope::Timeouts) > 0
    }

    /// Fires the timeouts that the loop has caught up with, and does their queue's upkeep, while `slice` lasts.
    #[inline]
    pub(super) fn run_timeouts(&mut self, now: Time, slice: &mut Slice) {
        self.catch_up.advance(&mut self.watches, &self.posts, &self.deferred, &mut self.steps);
        while self.start_in(slice) {
            if !self.timers.do_timeout_upkeep(now) {
                let Some((due, callback)) = self.timers.pop_timeout(self.catch_up.caught_up())
                else {
                    break;
                };
                self.fire(Class::Timeout, due, callback, now);
            }
            self.give_way();
        }
    }
}
