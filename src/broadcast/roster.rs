//! Which of a hub's subscribers is served next.
//!
//! A subscriber that is up to date waits in a list. When the channel changes, a *sweep* moves that list to
//! the queue, one subscriber at a time, so that timers can fire in between. A paused subscriber is in
//! neither, unless it can be dropped, and so costs nothing while it waits.

use std::mem;
use std::rc::Rc;

use super::subscriber::Subscriber;
use crate::collections::Deque;
use crate::sys::prefetch;

/// A stopped subscriber stays in the list until a sweep. So many are not worth one.
const FEW_STOPPED: usize = 16;

pub(super) struct Roster<T> {
    /// Subscribers that may be due a delivery.
    queue: Deque<Rc<Subscriber<T>>>,
    /// Those that the sweep in progress has yet to queue.
    sweep: Deque<Rc<Subscriber<T>>>,
    /// Those that wait for the next sweep.
    waiting: Deque<Rc<Subscriber<T>>>,
    needs_sweep: bool,
}

impl<T> Roster<T> {
    pub(super) fn enqueue(&mut self, subscriber: Rc<Subscriber<T>>) {
        if !subscriber.is_queued.replace(true) {
            self.queue.push_back(subscriber);
        }
    }

    pub(super) fn await_sweep(&mut self, subscriber: Rc<Subscriber<T>>) {
        if !subscriber.awaits_sweep.replace(true) {
            self.waiting.push_back(subscriber);
        }
    }

    /// Has every subscriber that is waiting served, after any sweep that is in progress.
    pub(super) fn request_sweep(&mut self) {
        self.needs_sweep = true;
    }

    /// Whether most of those that wait have stopped, given how many subscribers have not.
    pub(super) fn is_mostly_stopped(&self, subscribers: usize) -> bool {
        self.waiting.len() > 2 * subscribers + FEW_STOPPED
    }

    pub(super) fn next(&mut self) -> Option<Rc<Subscriber<T>>> {
        if self.sweep.is_empty() && mem::take(&mut self.needs_sweep) {
            mem::swap(&mut self.sweep, &mut self.waiting);
        }
        if let Some(swept) = self.sweep.pop_front() {
            swept.awaits_sweep.set(false);
            self.prefetch();
            if self.queue.is_empty() {
                return Some(swept);
            }
            self.enqueue(swept);
        }
        let subscriber = self.queue.pop_front()?;
        subscriber.is_queued.set(false);
        Some(subscriber)
    }

    /// Starts to load the next subscriber's callback, and the subscriber after that.
    #[inline]
    fn prefetch(&self) {
        let mut coming = self.sweep.iter_from(0);
        if let Some(next) = coming.next()
            && let Ok(callback) = next.callback.try_borrow()
        {
            prefetch(&**callback);
        }
        if let Some(after_next) = coming.next() {
            prefetch(&**after_next);
        }
    }
}

impl<T> Default for Roster<T> {
    fn default() -> Roster<T> {
        Roster {
            queue: Deque::default(),
            sweep: Deque::default(),
            waiting: Deque::default(),
            needs_sweep: false,
        }
    }
}
