//! What is kept under a descriptor's lock, and the rules for which loop watches each direction.

use std::io;

use super::direction::{Direction, PerDirection};
use super::waiters::{Waiters, WakerSlot};
use crate::{Handle, Interest, WatchId};

/// What a future waits for.
#[derive(Clone, Copy, Debug)]
pub(in crate::task) enum Until {
    /// The direction is not known to be blocked.
    Unblocked,
    /// The direction's count of events has gone past this one.
    EventAfter(u64),
}

#[derive(Default)]
pub(super) struct State {
    pub(super) directions: PerDirection<DirectionState>,
    /// At most one for each loop.
    pub(super) watches: Vec<Watch>,
    last_serial: u64,
    /// The loop to ask for a watch when a future of another runtime is the first to wait. It is the
    /// first loop to use the descriptor, or until then, the loop on which the descriptor was wrapped.
    pub(super) fallback_loop: Option<Handle>,
    /// A loop has used the descriptor. That first use checks that both are real, or both simulated.
    pub(super) was_used_on_a_loop: bool,
}

/// The module's documentation has a table of these states.
#[derive(Default)]
pub(super) struct DirectionState {
    /// The loop that watches for this direction.
    pub(super) home: Option<Handle>,
    /// The last attempt would have blocked, and there has been no event since.
    pub(super) is_blocked: bool,
    /// The home's watch asks for this direction, or the home is being told to make it do so.
    pub(super) is_armed: bool,
    /// How many events there have been. Losing the home counts as one.
    pub(super) events: u64,
    pub(super) waiters: Waiters,
}

/// One loop's watch of the descriptor.
pub(super) struct Watch {
    pub(super) home: Handle,
    /// Tells this watch from the same loop's earlier and later ones, even before it has an id.
    pub(super) serial: u64,
    /// `None` while the loop is making the watch, which it does without the lock.
    pub(super) id: Option<WatchId>,
}

impl DirectionState {
    #[inline]
    pub(super) fn has_home(&self, home: &Handle) -> bool {
        self.home.as_ref() == Some(home)
    }

    #[inline]
    pub(super) fn has_reached(&self, until: Until) -> bool {
        match until {
            Until::Unblocked => !self.is_blocked,
            Until::EventAfter(events) => self.events != events,
        }
    }

    /// Returns the home if the direction was not armed yet. The caller must then tell that loop.
    #[inline]
    pub(super) fn arm(&mut self) -> Option<Handle> {
        debug_assert!(self.home.is_some(), "no loop would wake this direction's waiters");
        if self.is_armed {
            return None;
        }
        self.is_armed = true;
        self.home.clone()
    }

    #[inline]
    pub(super) fn count_event(&mut self) {
        self.is_blocked = false;
        self.events += 1;
    }

    /// Disarms the direction, since the new home has not been told of it. Returns the old home.
    pub(super) fn replace_home(&mut self, home: Option<Handle>) -> Option<Handle> {
        self.is_armed = false;
        std::mem::replace(&mut self.home, home)
    }
}

impl State {
    pub(super) fn new(fallback_loop: Option<Handle>) -> State {
        State { fallback_loop, ..State::default() }
    }

    /// What the watch on `home` should ask for. `None` if that loop is home to neither direction.
    pub(super) fn interest_of(&self, home: &Handle) -> Option<Interest> {
        let mut interest = None;
        for (direction, asks_for) in
            [(Direction::Read, Interest::READ), (Direction::Write, Interest::WRITE)]
        {
            let state = &self.directions[direction];
            if state.has_home(home) {
                let interest = interest.get_or_insert(Interest::NONE);
                if state.is_armed {
                    *interest |= asks_for;
                }
            }
        }
        interest
    }

    /// Where in `watches` the watch on `home` is.
    pub(super) fn watch_on(&self, home: &Handle) -> Option<usize> {
        self.watches.iter().position(|watch| watch.home == *home)
    }

    /// Where in `watches` the watch with this serial number is.
    pub(super) fn watch_numbered(&self, serial: u64) -> Option<usize> {
        self.watches.iter().position(|watch| watch.serial == serial)
    }

    /// Lists a watch that `home` is about to make, and returns its serial number.
    pub(super) fn add_watch(&mut self, home: Handle) -> u64 {
        debug_assert!(self.watch_on(&home).is_none(), "a loop watches a descriptor only once");
        self.last_serial += 1;
        // There is nearly always one watch, and a plain `push` would make room for four.
        self.watches.reserve_exact(1);
        self.watches.push(Watch { home, serial: self.last_serial, id: None });
        self.last_serial
    }

    /// Gives `direction` a home that suits the future at `slot`, which is about to wait away from the
    /// present home. Returns the loop that has lost a direction, and so must update its watch.
    ///
    /// `polling_loop` is `None` for a future of another runtime. `is_sendable` says whether the
    /// descriptor can be sent to a loop that does not watch it yet.
    #[cold]
    pub(super) fn move_home(
        &mut self,
        direction: Direction,
        slot: &WakerSlot,
        polling_loop: Option<Handle>,
        is_sendable: bool,
    ) -> io::Result<Option<Handle>> {
        let state = &self.directions[direction];
        // A home that has other waiters stays. Otherwise loops that accept from one listener would
        // keep taking it from each other.
        if state.home.is_some() && (polling_loop.is_none() || state.waiters.has_other_than(slot)) {
            return Ok(None);
        }
        let new_home = match polling_loop {
            Some(polling_loop) => polling_loop,
            None => self.home_for_another_runtime(is_sendable)?,
        };
        let old_home = self.directions[direction].replace_home(Some(new_home.clone()));

        // If nobody waits for the other direction, it moves too, so that its loop can remove its watch.
        // It stays if it is on a third loop, because the caller tells only one loop.
        let other = &mut self.directions[direction.opposite()];
        if let Some(other_home) = &other.home
            && other.waiters.is_empty()
            && *other_home != new_home
            && old_home.as_ref().is_none_or(|old_home| old_home == other_home)
        {
            return Ok(other.replace_home(Some(new_home)));
        }
        Ok(old_home)
    }

    fn home_for_another_runtime(&self, is_sendable: bool) -> io::Result<Handle> {
        if let Some(watch) = self.watches.first() {
            return Ok(watch.home.clone());
        }
        match &self.fallback_loop {
            Some(fallback) if is_sendable && !fallback.is_closed() => Ok(fallback.clone()),
            _ => Err(io::Error::other("no running punctual loop watches this descriptor")),
        }
    }
}
