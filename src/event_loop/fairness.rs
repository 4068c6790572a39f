//! The rule that keeps one source of work from starving another: none has the loop for more than a
//! slice while others wait.
//!
//! An ordinary source has one [`Slice`] in each turn. An [`Urgent`] source runs between any two ordinary
//! callbacks, so its time is added up: when it is a slice ahead, it waits while ordinary work has a
//! quarter of that time, up to a slice, or until the next turn.
//!
//! Nothing here reads a clock.

use std::collections::VecDeque;
use std::time::Duration;

use crate::timer::Time;

pub(super) const SLICE: Duration = Duration::from_millis(1);
/// A slice has room for this many callbacks however long they take. So a pause of the thread, or one
/// long tick, does not put off the few callbacks that follow it. An urgent source loses this allowance
/// while it has had to wait in this turn or the last.
pub(super) const LEAST_CALLBACKS: usize = 16;
/// The most posts, steps or timeouts in a slice. Where time stands still, only this ends it.
const MOST_CALLBACKS: usize = 1_024;
/// The most callbacks that an urgent source starts before ordinary work has its share.
const MOST_URGENT_CALLBACKS: usize = 4_096;
/// Urgent work may take this many times as long as the ordinary work that is waiting.
const URGENT_RATIO: u32 = 4;
/// A slice reads the clock once for this many callbacks. Its time counts from the first read.
const CALLBACKS_PER_CLOCK_READ: u64 = LEAST_CALLBACKS as u64 / 2;
/// Timers wait while this many of their passes have deferred work that is not done.
pub(super) const MOST_UNFINISHED_PASSES: usize = 32;

/// A source of work that does not wait for its stage of the turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Urgent {
    /// `Standard` and `Exact` timers.
    Timers,
    /// What those timers defer, and the steps that they start. This work has an account of its own, so
    /// that a lot of it does not stop the timers.
    TimerWork,
    /// `Within` timers, and what they defer.
    SlackTimers,
    /// Timers that other threads arm, move or cancel.
    TimerChanges,
    /// Closures from `post_first`, and what they defer.
    FirstPosts,
}

/// Accounts for the time that each source of work has had.
///
/// Each source has a clock of its own, which runs only while that source has the loop.
#[derive(Debug, Default)]
pub(super) struct Fairness {
    /// One for each [`Urgent`] source.
    accounts: [Account; 5],
    /// The clock of all ordinary work.
    ordinary: Time,
    /// The source that has the loop. `None` while ordinary work runs.
    running: Option<Urgent>,
    /// The time on the loop's clock until which the sources' clocks are up to date.
    charged_until: Time,
    /// The number of the current turn.
    turn: u64,
    /// Counts all ordinary callbacks and steps, so that a slice notices the steps that its callbacks start.
    callbacks: u64,
    /// For each pass of timers that has deferred work left, how many closures timers had ever deferred when
    /// the pass ended.
    unfinished_passes: VecDeque<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Account {
    /// All the time that the source has had.
    clock: Time,
    /// The first turn in which the source has the allowance of `LEAST_CALLBACKS` again.
    allowance_from: u64,
    debt: Debt,
}

/// What an urgent source owes ordinary work. It lapses when it is paid, or when its turn ends.
#[derive(Clone, Copy, Debug, Default)]
struct Debt {
    /// The turn in which the debt was run up.
    turn: u64,
    /// When it will be paid, on the clock of ordinary work.
    paid_at: Time,
    /// How many callbacks the source has started since the debt began.
    callbacks: usize,
    /// Whether the source must start nothing until the debt lapses.
    is_overdue: bool,
}

/// What is left of an ordinary source's share of one turn.
#[derive(Debug)]
pub(super) struct Slice {
    callbacks_left: usize,
    /// The count of all callbacks at which the slice next reads the clock.
    next_clock_read: u64,
    /// When the slice ends, on its own source's clock, so that urgent work which interrupts it takes none of
    /// it. `None` until the clock has been read.
    end: Option<Time>,
}

impl Fairness {
    #[inline]
    pub(super) fn begin_turn(&mut self) {
        self.turn += 1;
    }

    #[inline]
    pub(super) fn new_slice(&self) -> Slice {
        let next_clock_read = self.callbacks + CALLBACKS_PER_CLOCK_READ;
        Slice { callbacks_left: MOST_CALLBACKS, next_clock_read, end: None }
    }

    /// Counts one more callback against `slice`. Returns `false` if that is over.
    #[inline(always)]
    pub(super) fn start_in(&mut self, slice: &mut Slice, now: impl FnOnce() -> Time) -> bool {
        if self.callbacks >= slice.next_clock_read {
            self.time_slice(slice, now());
        }
        if slice.is_over() {
            return false;
        }
        slice.callbacks_left -= 1;
        self.callbacks += 1;
        true
    }

    /// Ends `slice` if its time is up.
    fn time_slice(&mut self, slice: &mut Slice, now: Time) {
        self.charge_until(now);
        let own_time = match self.running {
            Some(source) => self.accounts[source as usize].clock,
            None => self.ordinary,
        };
        let end = *slice.end.get_or_insert(own_time + SLICE);
        if end <= own_time {
            slice.callbacks_left = 0;
        }
        slice.next_clock_read = self.callbacks + CALLBACKS_PER_CLOCK_READ;
    }

    /// Charges the time from now on to `source`, or to ordinary work. Returns what it replaces.
    #[inline]
    pub(super) fn switch_to(&mut self, source: Option<Urgent>, now: Time) -> Option<Urgent> {
        self.charge_until(now);
        std::mem::replace(&mut self.running, source)
    }

    /// Whether `source` may start a callback.
    #[inline]
    pub(super) fn admits(&mut self, source: Urgent, now: Time) -> bool {
        self.charge_until(now);
        let ordinary = self.ordinary;
        let turn = self.turn;
        let Account { debt, allowance_from, .. } = self.account(source);
        let has_allowance = debt.callbacks < LEAST_CALLBACKS && *allowance_from <= turn;
        let is_a_slice_ahead = debt.paid_at >= ordinary + SLICE / URGENT_RATIO && !has_allowance;
        if is_a_slice_ahead || debt.callbacks >= MOST_URGENT_CALLBACKS {
            debt.is_overdue = true;
            // It gets no allowance for the rest of this turn, or in the next.
            *allowance_from = turn + 2;
        }
        !debt.is_overdue
    }

    /// Counts one more callback against `source`. Returns `false` if that must wait for ordinary work.
    #[inline]
    pub(super) fn start_urgent(&mut self, source: Urgent, now: Time) -> bool {
        let is_admitted = self.admits(source, now);
        if is_admitted {
            self.note_callback(source);
        }
        is_admitted
    }

    #[inline]
    pub(super) fn note_callback(&mut self, source: Urgent) {
        self.account(source).debt.callbacks += 1;
    }

    /// Notes that a pass of timers has deferred work, which makes `deferred` closures from timers so far.
    pub(super) fn note_deferring_pass(&mut self, deferred: u64) {
        self.unfinished_passes.push_back(deferred);
    }

    /// Whether timers must wait for what they have deferred, of which `started` closures have begun so far.
    #[inline]
    pub(super) fn are_timers_too_far_ahead(&mut self, started: u64) -> bool {
        while self.unfinished_passes.front().is_some_and(|&deferred| deferred <= started) {
            self.unfinished_passes.pop_front();
        }
        self.unfinished_passes.len() >= MOST_UNFINISHED_PASSES
    }

    /// The source's account, without any debt that has lapsed.
    #[inline]
    fn account(&mut self, source: Urgent) -> &mut Account {
        let account = &mut self.accounts[source as usize];
        if account.debt.turn != self.turn || account.debt.paid_at < self.ordinary {
            account.debt = Debt { turn: self.turn, paid_at: self.ordinary, ..Debt::default() };
        }
        account
    }

    /// Charges the time since the last charge to the source that has the loop.
    #[inline]
    fn charge_until(&mut self, now: Time) {
        let nanos = (now.0 - self.charged_until.0).max(0);
        self.charged_until.0 += nanos;
        let Some(source) = self.running else {
            self.ordinary.0 += nanos;
            return;
        };
        // The debt is limited, because the time may have been a pause of the thread.
        let latest = self.ordinary + SLICE;
        let Account { clock, debt, .. } = self.account(source);
        clock.0 += nanos;
        debt.paid_at = Time(debt.paid_at.0 + nanos / i64::from(URGENT_RATIO)).min(latest);
    }
}

impl Slice {
    /// A slice with no room for any callback.
    pub(super) fn over() -> Slice {
        Slice { callbacks_left: 0, next_clock_read: u64::MAX, end: None }
    }

    /// Lifts the limit on the number of callbacks, for work that cannot renew itself within a turn.
    #[inline]
    pub(super) fn uncounted(self) -> Slice {
        Slice { callbacks_left: usize::MAX, ..self }
    }

    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.callbacks_left == 0
    }
}
