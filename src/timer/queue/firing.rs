//! Taking out the timers that are due, and putting back those that fire again.
//!
//! The loop fires timers in a [`Pass`]. `pop` hands it a timer's value, and that timer is then *running*:
//! its key still works, so its own callback can reschedule or cancel it. Afterwards the loop must
//! either `remove` the timer or `put_back` its value.

use super::TimerQueue;
use super::entries::{Key, Sequence};
use super::near::{Partition, SortedRef};
use crate::timer::time::Time;

/// One round of firing. It covers the timers that were armed and due when it began, so it ends even
/// if every callback arms another timer that is already due.
pub(crate) struct Pass {
    now: Time,
    armed_before: Sequence,
}

/// A timer whose time has come. It is running until it is removed or put back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Due {
    pub(crate) key: Key,
    pub(crate) deadline: Time,
    /// The deadline, rounded up if this is a `Within` timer.
    pub(crate) firing_time: Time,
    /// Whether the deadline was set by `reschedule`.
    pub(crate) rescheduled: bool,
    pub(crate) is_exact: bool,
}

/// When a timer that is put back fires again.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rearm {
    At(Time),
    /// With this deadline, but not before [`TimerQueue::begin_turn`].
    NextTurn(Time),
}

impl<T> TimerQueue<T> {
    /// Lets the timers that were put back with [`Rearm::NextTurn`] fire again.
    #[inline]
    pub(crate) fn begin_turn(&mut self) {
        while let Some(held) = self.for_next_turn.pop_front() {
            self.enqueue_if_current(held.entry);
        }
    }

    pub(crate) fn begin_pass(&self, now: Time) -> Pass {
        Pass { now, armed_before: self.next_sequence }
    }

    /// Takes out the pass's next timer. Call it until it returns `None`, which ends the pass, or else
    /// call [`end_pass`](Self::end_pass).
    #[inline]
    pub(crate) fn pop(&mut self, pass: &Pass) -> Option<(Due, T)> {
        loop {
            let heap_top = self.near.heap_top();
            let overflow_first = self.near.overflow_first();
            let from_overflow =
                overflow_first.filter(|&first| heap_top.is_none_or(|top| first < top));
            let first_due =
                from_overflow.or(heap_top).filter(|first| first.firing_time <= pass.now);

            // If upkeep has fallen behind, the wheel may hold a timer that comes before that one.
            if self.wheel.first_start() <= first_due.map_or(pass.now, |first| first.firing_time) {
                self.do_some_upkeep(pass.now);
                continue;
            }
            let Some(first) = first_due else {
                self.end_pass();
                return None;
            };

            if from_overflow.is_some() {
                self.near.remove_overflow(first.partition, first.firing_time, first.sequence);
            } else if self.is_in_place(first) {
                self.near.pop_heap(first.partition);
            } else {
                self.replace_heap_top(first);
                continue;
            }

            if first.sequence >= pass.armed_before {
                let held = self.new_sorted_ref(first.entry.index);
                self.for_next_pass.push_back(held);
                continue;
            }
            return self.start_running(first);
        }
    }

    /// Ends a pass before [`pop`](Self::pop) has run out of timers.
    #[inline]
    pub(crate) fn end_pass(&mut self) {
        while let Some(held) = self.for_next_pass.pop_front() {
            self.enqueue_if_current(held.entry);
        }
    }

    /// Returns a running timer's value to the queue. A `reschedule` made while it ran wins over `rearm`.
    /// If the timer was removed while it ran, the value is handed back.
    pub(crate) fn put_back(&mut self, key: Key, value: T, rearm: Rearm) -> Result<(), T> {
        let sequence = self.take_sequence();
        let entry = self.entries.stop_running(key, value)?;
        if !entry.rescheduled {
            let (Rearm::At(deadline) | Rearm::NextTurn(deadline)) = rearm;
            entry.deadline = deadline;
            entry.sequence = sequence;
        }
        if matches!(rearm, Rearm::NextTurn(_)) && !entry.rescheduled {
            let held = self.new_sorted_ref(key.index());
            self.for_next_turn.push_back(held);
        } else {
            self.enqueue(key.index());
        }
        Ok(())
    }

    /// Hands out the timer whose reference `pop` has just taken from the front of the queue.
    #[inline(always)]
    fn start_running(&mut self, first: SortedRef) -> Option<(Due, T)> {
        let index = first.entry.index;
        let entry = self.entries.at(index);
        debug_assert_eq!(entry.firing_time(), first.firing_time, "a timer fires at its own time");
        let due = Due {
            key: entry.key(index),
            deadline: entry.deadline,
            firing_time: first.firing_time,
            rescheduled: std::mem::take(&mut entry.rescheduled),
            is_exact: first.partition == Partition::Exact,
        };
        let value = self.entries.start_running(index)?;
        Some((due, value))
    }
}
