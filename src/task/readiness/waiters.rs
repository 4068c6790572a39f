//! The wakers of the futures that wait for one direction.

use std::collections::BTreeMap;
use std::mem;
use std::ops::ControlFlow;
use std::task::Waker;

use crate::Context;
use crate::task::scope;

/// How many wakers the shared list holds before it is first purged.
///
/// Nothing says when a task in that list has stopped waiting. So a full list is emptied and woken, and
/// the tasks that still wait add themselves again. The limit then doubles, until the next event.
const SHARED_LIMIT: usize = 64;
/// How many of the shared list's newest wakers are compared with a new one, to avoid a duplicate.
const DUPLICATE_SEARCH: usize = 64;
/// How many wakers an event wakes at once. The rest are woken in steps, so that timers stay on time.
const WAKE_AT_ONCE: usize = 64;

/// Where a waiter's waker is stored.
#[derive(Debug)]
pub(in crate::task) enum WakerSlot {
    /// In the shared list. This is for `poll_*` methods, which have no future that could own an entry.
    Shared,
    /// In an entry that the future removes when it is dropped. The key is given at its first wait.
    Own(Option<u64>),
}

/// This is kept under a lock, so it never wakes or drops a waker. It returns wakers to its caller.
#[derive(Default)]
pub(super) struct Waiters {
    shared: Vec<Waker>,
    /// How many times `shared` has been purged since the last event.
    purges: u32,
    own: BTreeMap<u64, Waker>,
    last_key: u64,
}

/// The wakers that a new one has pushed out.
#[derive(Default)]
#[must_use = "call `dispose` once the lock has been released"]
pub(super) struct Displaced {
    /// The same future's earlier waker.
    replaced: Option<Waker>,
    /// The whole of the shared list, if it was full.
    purged: Vec<Waker>,
}

impl Waiters {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.shared.len() + self.own.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a future other than the one at `slot` is certain to be waiting. The shared list does not
    /// count, because its wakers may be stale.
    pub(super) fn has_other_than(&self, slot: &WakerSlot) -> bool {
        match *slot {
            WakerSlot::Own(Some(own_key)) => self.own.keys().any(|&key| key != own_key),
            WakerSlot::Own(None) | WakerSlot::Shared => !self.own.is_empty(),
        }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, slot: &mut WakerSlot, waker: &Waker) -> Displaced {
        let mut displaced = Displaced::default();
        match slot {
            WakerSlot::Shared => {
                let mut newest = self.shared.iter().rev().take(DUPLICATE_SEARCH);
                if !newest.any(|stored| stored.will_wake(waker)) {
                    if self.shared.len() == SHARED_LIMIT << self.purges {
                        self.purges += 1;
                        displaced.purged = mem::take(&mut self.shared);
                    }
                    self.shared.push(waker.clone());
                }
            }
            WakerSlot::Own(key) => {
                self.last_key += 1;
                let key = *key.get_or_insert(self.last_key);
                if !self.own.get(&key).is_some_and(|stored| stored.will_wake(waker)) {
                    displaced.replaced = self.own.insert(key, waker.clone());
                }
            }
        }
        displaced
    }

    pub(super) fn remove(&mut self, key: u64) -> Option<Waker> {
        self.own.remove(&key)
    }

    /// Does what `take_all` does when there is at most one waiter, but keeps the lists' memory.
    #[inline]
    pub(super) fn take_only(&mut self) -> Option<Waker> {
        debug_assert!(self.len() <= 1, "a waiter would be left behind");
        self.purges = 0;
        match self.shared.pop() {
            Some(waker) => Some(waker),
            None => self.own.pop_first().map(|(_, waker)| waker),
        }
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Waker> + use<> {
        self.purges = 0;
        let shared = mem::take(&mut self.shared);
        let own = mem::take(&mut self.own);
        shared.into_iter().chain(own.into_values())
    }
}

impl Displaced {
    /// Drops the replaced waker, and wakes the purged ones. Both can run a user's code.
    #[inline(always)]
    pub(super) fn dispose(self) {
        drop(self.replaced);
        if !self.purged.is_empty() {
            wake_purged(self.purged);
        }
    }
}

/// Wakes `wakers` in steps if a loop is polling the caller, and otherwise at once.
#[cold]
fn wake_purged(mut wakers: Vec<Waker>) {
    scope::try_with_context(|cx| wake_in_steps(cx, mem::take(&mut wakers).into_iter()));
    for waker in wakers {
        waker.wake();
    }
}

/// Wakes the first few of `count` wakers at once, and any others in steps.
pub(super) fn wake_many(
    cx: &mut Context,
    mut wakers: impl Iterator<Item = Waker> + 'static,
    count: usize,
) {
    for waker in wakers.by_ref().take(WAKE_AT_ONCE) {
        waker.wake();
    }
    if count > WAKE_AT_ONCE {
        wake_in_steps(cx, wakers);
    }
}

fn wake_in_steps(cx: &mut Context, mut wakers: impl Iterator<Item = Waker> + 'static) {
    cx.run_in_steps(move |_| match wakers.next() {
        Some(waker) => {
            waker.wake();
            ControlFlow::Continue(())
        }
        None => ControlFlow::Break(()),
    });
}
