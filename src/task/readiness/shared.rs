//! The state that a descriptor's futures and watches share, and each change to it.
//!
//! Every method releases the lock before it wakes or drops a waker, or calls a loop.

use std::io;
use std::sync::Arc;
use std::task::Waker;

use super::direction::{Direction, PerDirection};
use super::error_events::ErrorEvents;
use super::fast_path::FastPath;
use super::state::{State, Until};
use super::waiters::{self, WakerSlot};
use crate::platform::Target;
use crate::task::scope;
use crate::task::sync::{Mutex, lock};
use crate::{Closed, Context, Handle, Interest, WatchId};

/// What is known of a descriptor's readiness. It does not hold the descriptor, so it can go to any thread.
pub(in crate::task) struct Readiness {
    state: Mutex<State>,
    fast_paths: PerDirection<FastPath>,
    pub(in crate::task) error_events: ErrorEvents,
}

/// The result of [`Readiness::check_or_wait`].
pub(super) enum Checked {
    /// There is no need to wait.
    Ready { events: u64 },
    /// The waker is stored. If the direction was not armed yet, the caller must tell its home.
    Waiting { home_to_tell: Option<Handle> },
}

/// What futures call.
impl Readiness {
    pub(super) fn new() -> Readiness {
        Readiness {
            state: Mutex::new(State::new(Handle::current())),
            fast_paths: PerDirection::default(),
            error_events: ErrorEvents::default(),
        }
    }

    /// Returns the count of events if an attempt is known to be worth making. This takes no lock. After
    /// `None`, ask `Registration::poll_ready`.
    #[inline]
    pub(in crate::task) fn try_fast_path(&self, direction: Direction) -> Option<u64> {
        self.fast_paths[direction].try_use()
    }

    /// Stores `waker` at `slot`, unless `until` has been reached.
    #[inline(always)]
    pub(super) fn check_or_wait(
        self: &Arc<Self>,
        target: &Target,
        is_sendable: bool,
        direction: Direction,
        until: Until,
        slot: &mut WakerSlot,
        waker: &Waker,
    ) -> io::Result<Checked> {
        let mut state = lock(&self.state);
        if !state.was_used_on_a_loop
            && let Some(current) = Handle::current()
        {
            current.check_suits(*target)?;
            state.fallback_loop = Some(current);
            state.was_used_on_a_loop = true;
        }

        let wanted = &state.directions[direction];
        if wanted.has_reached(until) {
            // The fast path would skip the check above, so it stays disabled until that has been made.
            if state.was_used_on_a_loop && !wanted.is_blocked {
                self.fast_paths[direction].enable(wanted.events);
            }
            return Ok(Checked::Ready { events: wanted.events });
        }

        let old_home = if wanted.home.as_ref().is_some_and(Handle::is_current) {
            None
        } else {
            let polling_loop = scope::try_with_context(|cx| cx.handle());
            state.move_home(direction, slot, polling_loop, is_sendable)?
        };
        let wanted = &mut state.directions[direction];
        let displaced = wanted.waiters.add(slot, waker);
        let home_to_tell = wanted.arm();
        drop(state);

        displaced.dispose();
        if let Some(old_home) = old_home {
            // A loop that refuses is dropping its watches anyway.
            _ = self.post_update(&old_home);
        }
        Ok(Checked::Waiting { home_to_tell })
    }

    /// Notes that an attempt would block. `events` is the count from before that attempt. If there has
    /// been an event since, the attempt is out of date and nothing changes.
    #[inline]
    pub(in crate::task) fn mark_blocked(&self, direction: Direction, events: u64) {
        let attempted = &mut lock(&self.state).directions[direction];
        if events == attempted.events {
            attempted.is_blocked = true;
            self.fast_paths[direction].disable();
        }
    }

    pub(in crate::task) fn until_next_event(&self, direction: Direction) -> Until {
        Until::EventAfter(lock(&self.state).directions[direction].events)
    }

    /// Removes the waker of a future that is being dropped.
    pub(in crate::task) fn stop_waiting(&self, direction: Direction, slot: &WakerSlot) {
        if let WakerSlot::Own(Some(key)) = *slot {
            let waker = lock(&self.state).directions[direction].waiters.remove(key);
            drop(waker);
        }
    }

    /// The first loop to use the descriptor, or else the loop on which it was wrapped.
    #[cfg(feature = "net")]
    pub(in crate::task) fn fallback_loop(&self) -> Option<Handle> {
        lock(&self.state).fallback_loop.clone()
    }

    /// Has each loop remove its watch, and so let go of the descriptor.
    pub(in crate::task) fn unwatch(&self) {
        let mut state = lock(&self.state);
        for direction in Direction::BOTH {
            state.directions[direction].replace_home(None);
        }
        let watches = std::mem::take(&mut state.watches);
        drop(state);

        for watch in watches {
            // A watch that has no id yet is removed by `finish_watch`.
            if let Some(id) = watch.id {
                scope::on_loop(&watch.home, move |cx| _ = cx.unwatch(id));
            }
        }
    }
}

/// What keeps the loops' watches in step with the state.
impl Readiness {
    /// Lists a new watch if `home` needs one and has none. Returns its serial number and its interest.
    /// The caller makes the watch, and then calls `finish_watch`, or `on_watch_dropped` if that fails.
    pub(super) fn begin_watch(&self, home: &Handle) -> Option<(u64, Interest)> {
        let mut state = lock(&self.state);
        if state.watch_on(home).is_some() {
            return None;
        }
        let interest = state.interest_of(home)?;
        Some((state.add_watch(home.clone()), interest))
    }

    /// Records the id of the watch that this loop has just made.
    pub(super) fn finish_watch(&self, cx: &mut Context, serial: u64, id: WatchId) {
        let mut state = lock(&self.state);
        if let Some(index) = state.watch_numbered(serial) {
            state.watches[index].id = Some(id);
            return;
        }
        drop(state);
        // Another thread has called `unwatch` meanwhile, and could not remove a watch that had no id.
        cx.unwatch(id);
    }

    /// Changes or removes this loop's watch, if it has one, to suit the directions that it is home to.
    pub(super) fn update_watch(&self, cx: &mut Context) {
        let home = cx.handle();
        let mut state = lock(&self.state);
        let Some(index) = state.watch_on(&home) else { return };
        let id = state.watches[index].id;
        let interest = state.interest_of(&home);
        if interest.is_none() {
            state.watches.remove(index);
        }
        drop(state);

        debug_assert!(id.is_some(), "a loop does nothing else while it makes a watch");
        let Some(id) = id else { return };
        // Removing a watch that cannot be changed wakes its waiters. They then try to make another,
        // and get the error from that.
        if let Some(interest) = interest
            && cx.modify(id, interest).is_ok()
        {
            return;
        }
        cx.unwatch(id);
    }

    /// Has `home` call `update_watch`.
    pub(super) fn post_update(self: &Arc<Self>, home: &Handle) -> Result<(), Closed> {
        let this = Arc::clone(self);
        home.post(move |cx| this.update_watch(cx))
    }

    /// Handles an event from the watch on `home`, which is the loop that `cx` belongs to.
    #[inline]
    pub(super) fn on_event(&self, cx: &mut Context, home: &Handle, direction: Direction) {
        let stays_armed = self.wake_waiters(cx, home, direction);
        if !stays_armed {
            self.update_watch(cx);
        }
    }

    /// Returns whether the watch on `home` should go on asking for this direction.
    #[inline]
    fn wake_waiters(&self, cx: &mut Context, home: &Handle, direction: Direction) -> bool {
        let mut state = lock(&self.state);
        let ready = &mut state.directions[direction];
        if !ready.has_home(home) {
            return false;
        }
        let fast_path = &self.fast_paths[direction];
        let count = ready.waiters.len();
        let is_in_use = count > 0 || fast_path.was_used();
        let stays_armed = is_in_use && direction == Direction::Read;
        ready.is_armed = stays_armed;
        ready.count_event();
        fast_path.restart(ready.events);

        if count <= 1 {
            let only = ready.waiters.take_only();
            drop(state);
            if let Some(waker) = only {
                waker.wake();
            }
        } else {
            let wakers = ready.waiters.take_all();
            drop(state);
            waiters::wake_many(cx, wakers, count);
        }
        stays_armed
    }

    /// Handles the end of a watch. One that is still listed was not removed on purpose: its loop is
    /// shutting down, or could not make or change it.
    pub(super) fn on_watch_dropped(&self, serial: u64) {
        let mut state = lock(&self.state);
        let Some(index) = state.watch_numbered(serial) else { return };
        let watch = state.watches.remove(index);
        drop(state);
        self.abandon(&watch.home);
    }

    /// Gives up on `home`, which has no watch. The futures that relied on it are woken, so that they find
    /// another loop or get an error.
    pub(super) fn abandon(&self, home: &Handle) {
        for direction in Direction::BOTH {
            let mut state = lock(&self.state);
            let abandoned = &mut state.directions[direction];
            if !abandoned.has_home(home) {
                continue;
            }
            abandoned.replace_home(None);
            abandoned.count_event();
            self.fast_paths[direction].restart(abandoned.events);
            let wakers = abandoned.waiters.take_all();
            drop(state);
            for waker in wakers {
                waker.wake();
            }
        }
    }

    /// From now on, a future of another runtime gets an error unless a loop has a watch already.
    #[cfg(any(feature = "net", all(feature = "signal", unix)))]
    pub(super) fn forget_fallback_loop(&self) {
        lock(&self.state).fallback_loop = None;
    }
}
