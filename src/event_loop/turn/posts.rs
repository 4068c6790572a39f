//! The turn's stage for posts, and the two urgent lanes that interrupt any stage.
//!
//! `between` runs after each post. It is `give_way` in a turn, and does nothing in a loop's shutdown.

use crate::event_loop::Context;
use crate::event_loop::fairness::{Slice, Urgent};
use crate::event_loop::local::Scope;
use crate::event_loop::post_queue::Lane;
use crate::event_loop::recorder::SpanKind;

impl Context {
    /// Runs the posts that fit in `slice`. Those from `post_first` overtake the others.
    #[inline]
    pub(in crate::event_loop) fn run_posts(
        &mut self,
        slice: &mut Slice,
        between: impl Fn(&mut Context) + Copy,
    ) {
        self.posts.refill(Lane::Normal);
        // Short of a flood, what is posted meanwhile waits for the next turn, and so for a look at the sockets.
        let is_flood = self.posts.has_full_batch(Lane::Normal);
        if self.posts.has_timer_changes() {
            self.apply_timer_changes(between);
        }
        if self.deferred.waiting(Scope::FirstPosts) > 0 {
            self.run_first_posts(between);
        }
        loop {
            if is_flood {
                self.posts.refill(Lane::Normal);
            }
            if self.posts.has_first() {
                self.run_first_posts(between);
            }
            if !self.prepare_post(Lane::Normal, between) || !self.start_in(slice) {
                break;
            }
            self.run_next_post(Lane::Normal);
            between(self);
        }
    }

    /// Runs the closures from `post_first`, and what they defer, for as long as fairness allows.
    #[cold]
    pub(super) fn run_first_posts(&mut self, between: impl Fn(&mut Context) + Copy) {
        self.run_urgent(Urgent::FirstPosts, Scope::FirstPosts, between, |cx| {
            while cx.posts.has_first() {
                cx.posts.refill(Lane::First);
                if !cx.prepare_post(Lane::First, between) || !cx.start_urgent(Urgent::FirstPosts) {
                    break;
                }
                cx.run_next_post(Lane::First);
                between(cx);
            }
        });
    }

    /// Arms, moves and cancels the timers that other threads have asked for, for as long as fairness allows.
    #[cold]
    pub(super) fn apply_timer_changes(&mut self, between: impl Fn(&mut Context)) {
        let interrupted =
            self.fairness.switch_to(Some(Urgent::TimerChanges), self.shared.clock.now());
        while self.posts.has_timer_changes() && self.start_urgent(Urgent::TimerChanges) {
            self.posts.refill(Lane::TimerChanges);
            self.run_next_post(Lane::TimerChanges);
            between(self);
        }
        self.fairness.switch_to(interrupted, self.shared.clock.now());
    }

    /// Applies the timer changes that must come before the lane's next post. Returns whether there is such a
    /// post, and it may now run.
    #[inline(always)]
    fn prepare_post(&mut self, lane: Lane, between: impl Fn(&mut Context)) -> bool {
        if self.posts.awaits_timer_changes(lane) {
            self.apply_timer_changes(between);
        }
        self.posts.has_taken(lane) && !self.posts.awaits_timer_changes(lane)
    }

    #[inline(always)]
    fn run_next_post(&mut self, lane: Lane) {
        debug_assert!(self.posts.has_taken(lane), "the caller has found a post in this lane");
        let Some(mut post) = self.posts.pop(lane) else { return };
        let kind = if lane == Lane::TimerChanges { SpanKind::TimerChange } else { SpanKind::Task };
        self.invoke_once(kind, &mut *post);
    }
}
