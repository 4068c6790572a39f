//! Inserting, rescheduling and removing timers.
//!
//! Postponing and removing each have a fast path that changes only the timer's entry, and an *eager*
//! one for the cases in which that is not enough.

use super::TimerQueue;
use super::entries::{Key, Location, Sequence};
use super::near::Partition;
use crate::timer::precision::Precision;
use crate::timer::time::Time;

impl<T> TimerQueue<T> {
    #[inline]
    pub(crate) fn insert(&mut self, deadline: Time, precision: Precision, value: T) -> Key {
        let sequence = self.take_sequence();
        let key = self.entries.insert(deadline, sequence, precision.into(), value);
        self.enqueue(key.index());
        self.limit_stale_refs();
        key
    }

    /// Gives a timer a new deadline, behind all others that have it. Returns `false` if the timer is gone.
    #[inline]
    pub(crate) fn reschedule(&mut self, key: Key, deadline: Time) -> bool {
        let sequence = self.take_sequence();
        let Some(entry) = self.entries.get_mut(key) else { return false };
        if entry.location == Location::Queued
            && entry.deadline <= deadline
            && deadline != Time::NEVER
        {
            // The queue reaches the timer's reference before the new deadline, and moves it then.
            entry.reschedule(deadline, sequence);
        } else {
            self.reschedule_eagerly(key.index(), deadline, sequence);
        }
        true
    }

    /// A timer's deadline, or `None` if the timer is gone.
    pub(crate) fn deadline(&mut self, key: Key) -> Option<Time> {
        self.entries.get_mut(key).map(|entry| entry.deadline)
    }

    /// Removes a timer, and drops its value unless the timer is running. Returns `false` if it was gone.
    #[inline(always)]
    pub(crate) fn remove(&mut self, key: Key) -> bool {
        self.entries.try_remove_lazily(key) || self.remove_eagerly(key)
    }

    /// Reschedules a timer that has no reference which could stand for the new deadline.
    #[cold]
    fn reschedule_eagerly(&mut self, index: u32, deadline: Time, sequence: Sequence) {
        let is_running = self.entries.at(index).location == Location::FreeOrRunning;
        self.leave_overflow_or_unset(index);
        self.entries.at(index).reschedule(deadline, sequence);
        // `put_back` enqueues a running timer.
        if !is_running {
            self.enqueue(index);
            self.limit_stale_refs();
        }
    }

    #[inline(never)]
    fn remove_eagerly(&mut self, key: Key) -> bool {
        if self.entries.get_mut(key).is_none() {
            return false;
        }
        self.leave_overflow_or_unset(key.index());
        // The count includes this timer, even if it was unset.
        if self.entries.scheduled() == 1 {
            self.drop_all_refs();
        }
        self.entries.remove(key.index());
        true
    }

    /// Takes a timer out of the overflow or the count of unset timers, before its entry changes.
    #[inline]
    fn leave_overflow_or_unset(&mut self, index: u32) {
        let entry = self.entries.at(index);
        match entry.location {
            Location::Overflow => {
                let partition = Partition::of(entry.precision);
                self.near.remove_overflow(partition, entry.firing_time(), entry.sequence);
            }
            Location::Unset => self.entries.leave_unset(index),
            Location::Queued | Location::FreeOrRunning => {}
        }
    }
}
