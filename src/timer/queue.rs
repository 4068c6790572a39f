//! The timer queue: heaps for what is near, a wheel for what is far.
//!
//! With many timers the cost is cache misses, so cancelling and postponing touch only the timer's
//! own entry. The stub left behind is dropped or filed again when it is next looked at.

use super::entries::{Entries, Key, Order, Stub};
use super::near::{Lane, Mark, Near};
use super::wheel::{PAGE, Page, Wheel};
use super::{Precision, Time};

/// Up to this many timers all go in the heaps, so the loop never wakes just to tend the wheel.
pub(super) const FEW: usize = 512;
/// Stale stubs allowed on top of one for each timer, before they are swept.
const SPARE_STUBS: usize = 64;

pub(crate) struct TimerQueue<T> {
    entries: Entries<T>,
    near: Near,
    wheel: Wheel,
    next_order: Order,
    for_next_pass: Vec<Mark>,
    for_next_turn: Vec<Mark>,
}

/// One round of firing. It covers the timers that were armed and due when it began.
pub(crate) struct Pass {
    now: Time,
    armed_before: Order,
}

/// A timer whose time has come. It stays live until it is removed or put back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Due {
    pub(crate) key: Key,
    pub(crate) deadline: Time,
    /// The deadline, plus the slack that a `Within` timer was given.
    pub(crate) firing_time: Time,
    pub(crate) rescheduled: bool,
}

/// When a timer that is put back fires again.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Next {
    At(Time),
    /// With this deadline, but not before [`TimerQueue::begin_turn`].
    NextTurn(Time),
}

impl<T> TimerQueue<T> {
    pub(crate) fn new() -> TimerQueue<T> {
        TimerQueue {
            entries: Entries::new(),
            near: Near::default(),
            wheel: Wheel::new(),
            next_order: Order(0),
            for_next_pass: Vec::new(),
            for_next_turn: Vec::new(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.live()
    }

    pub(crate) fn keys(&self) -> Vec<Key> {
        self.entries.waiting_keys()
    }

    #[inline]
    pub(crate) fn insert(&mut self, deadline: Time, precision: Precision, value: T) -> Key {
        let order = self.take_order();
        let key = self.entries.insert(deadline, order, precision.into(), value);
        self.file(key.index);
        self.limit_stale_stubs();
        key
    }

    #[inline]
    pub(crate) fn reschedule(&mut self, key: Key, deadline: Time) -> bool {
        let order = self.take_order();
        let Some(entry) = self.entries.get_mut(key) else { return false };
        let sooner = deadline < entry.deadline;
        (entry.deadline, entry.order, entry.rescheduled) = (deadline, order, true);
        if sooner && entry.waiting {
            self.file_sooner(key.index);
        }
        true
    }

    /// Removes a timer, and drops its value unless that is out, running.
    #[inline]
    pub(crate) fn remove(&mut self, key: Key) -> bool {
        let removed = self.entries.remove(key);
        if self.entries.live() == 0 {
            self.drop_all_stubs();
        }
        removed
    }

    /// Returns a running timer's value. A `reschedule` made meanwhile wins over `next`. If the
    /// timer was removed meanwhile, the value is handed back.
    pub(crate) fn put_back(&mut self, key: Key, value: T, next: Next) -> Result<(), T> {
        let order = self.take_order();
        let entry = self.entries.wait_again(key, value)?;
        if !entry.rescheduled {
            let (Next::At(deadline) | Next::NextTurn(deadline)) = next;
            (entry.deadline, entry.order) = (deadline, order);
        }
        if matches!(next, Next::NextTurn(_)) && !entry.rescheduled {
            let mark = self.new_mark(key.index);
            self.for_next_turn.push(mark);
        } else {
            self.file(key.index);
        }
        Ok(())
    }

    /// No timer fires before this. It may be too early, but is cheap to ask for.
    #[inline]
    pub(crate) fn nothing_before(&self) -> Time {
        self.near.first_time().min(self.wheel.first_start())
    }

    #[inline]
    pub(crate) fn begin_turn(&mut self) {
        while let Some(mark) = self.for_next_turn.pop() {
            self.near.push(mark);
        }
    }

    /// When the queue next needs the loop, to fire or to [`tend`](Self::tend), and when its first
    /// `Exact` timer is due.
    #[inline]
    pub(crate) fn next_wake(&mut self) -> (Time, Time) {
        for lane in [Lane::Standard, Lane::Exact] {
            while let Some(mark) = self.near.first_of(lane).filter(|&mark| !self.is_true(mark)) {
                self.correct_first(mark);
            }
        }
        let any = self.near.first_time().min(self.wheel.first_ripening());
        (any, self.near.first_time_of(Lane::Exact))
    }

    /// Says what time it is, so that new timers go to buckets that are not about to come due.
    #[inline]
    pub(crate) fn advance(&mut self, now: Time) {
        self.wheel.advance(now);
    }

    /// Whether it is worth a read of the clock to call [`advance`](Self::advance) before an insert.
    #[inline]
    pub(crate) fn is_filling(&self) -> bool {
        self.len() % FEW == FEW - 1
    }

    /// Does one small piece of the wheel's upkeep. Returns `false` if there was none to do.
    ///
    /// Without this the queue is still right, but a pass may have much sorting to do at once.
    #[inline]
    pub(crate) fn tend(&mut self, now: Time) -> bool {
        self.wheel.advance(now);
        self.wheel.first_ripening() <= now
            && self.wheel.take_ripe().map(|page| self.file_again(&page)).is_some()
    }

    pub(crate) fn begin_pass(&self, now: Time) -> Pass {
        Pass { now, armed_before: self.next_order }
    }

    /// Takes out the pass's next timer. Call it until it returns `None`, which ends the pass.
    #[inline]
    pub(crate) fn pop(&mut self, pass: &Pass) -> Option<(Due, T)> {
        loop {
            let first = self.near.first().filter(|mark| mark.at <= pass.now);
            if self.wheel.first_start() <= first.map_or(pass.now, |mark| mark.at) {
                self.tend(pass.now);
                continue;
            }
            let Some(mark) = first else {
                self.for_next_pass.drain(..).for_each(|mark| self.near.push(mark));
                return None;
            };
            if !self.is_true(mark) {
                self.correct_first(mark);
                continue;
            }
            self.near.pop(mark.lane);
            if mark.order >= pass.armed_before {
                self.for_next_pass.push(mark);
                continue;
            }
            let entry = self.entries.at(mark.stub.index);
            let due = Due {
                key: entry.key(mark.stub.index),
                deadline: entry.deadline,
                firing_time: mark.at,
                rescheduled: std::mem::take(&mut entry.rescheduled),
            };
            return self.entries.start_running(mark.stub.index).map(|value| (due, value));
        }
    }

    #[inline]
    fn take_order(&mut self) -> Order {
        self.next_order.0 += 1;
        Order(self.next_order.0 - 1)
    }

    /// Whether the mark still says where its timer belongs.
    #[inline]
    fn is_true(&self, mark: Mark) -> bool {
        self.entries.current(mark.stub).is_some_and(|entry| entry.order == mark.order)
    }

    /// Drops an untrue mark from the top of its heap, and files its timer if that was postponed.
    fn correct_first(&mut self, mark: Mark) {
        self.near.pop(mark.lane);
        if self.entries.current(mark.stub).is_some() {
            self.file(mark.stub.index);
        }
    }

    #[inline]
    fn new_mark(&mut self, index: u32) -> Mark {
        let entry = self.entries.at(index);
        let lane = if entry.fit.is_exact() { Lane::Exact } else { Lane::Standard };
        Mark { at: entry.firing_time(), order: entry.order, stub: entry.new_stub(index), lane }
    }

    #[inline]
    fn file(&mut self, index: u32) {
        let mark = self.new_mark(index);
        if self.entries.live() > FEW && self.wheel.accepts(mark.at) {
            self.wheel.push(mark.at, mark.stub);
        } else {
            self.near.push(mark);
        }
    }

    #[cold]
    fn file_sooner(&mut self, index: u32) {
        self.file(index);
        self.limit_stale_stubs();
    }

    fn file_again(&mut self, page: &Page) {
        // Reading all the entries first lets their cache misses overlap.
        let (mut current, mut count) = ([Stub::default(); PAGE], 0);
        for &stub in page.stubs() {
            current[count] = stub;
            count += usize::from(self.entries.current(stub).is_some());
        }
        current[..count].iter().for_each(|stub| self.file(stub.index));
    }

    /// Whoever adds a stub pays to sweep a few, so memory is bounded even if the loop never turns.
    #[inline]
    fn limit_stale_stubs(&mut self) {
        if self.near.len() > 2 * self.entries.live() + SPARE_STUBS {
            self.near.retain(|mark| self.entries.current(mark.stub).is_some());
        }
        if self.wheel.len() > 2 * self.entries.peak() + SPARE_STUBS
            && let Some(page) = self.wheel.take_for_sweep()
        {
            self.file_again(&page);
        }
    }

    #[inline(never)]
    fn drop_all_stubs(&mut self) {
        self.near.clear();
        if self.wheel.len() > 0 {
            self.wheel.clear();
        }
    }

    #[cfg(test)]
    pub(super) fn stubs(&self) -> usize {
        self.near.len() + self.wheel.len()
    }
}
