//! Tests of the whole queue, and what they share.

mod arming;
mod firing;
mod invariants;
mod lookahead;
mod model;
mod unset;
mod upkeep;

use super::placement::HEAP_ONLY_TIMERS;
use super::wheel::REFS_PER_PAGE;
use super::{ClockMode, Key, Rearm, TimerQueue};
use crate::timer::{Precision, Time};

/// The width of the wheel's finest buckets.
const WIDTH: i64 = 1 << 20;
/// A deadline that is later than those that a test is about.
const FAR: Time = Time(1 << 50);

fn new_queue<T>() -> TimerQueue<T> {
    TimerQueue::new(ClockMode::Continuous)
}

/// A queue with just enough timers, all at `FAR` and in a heap, that the next far one goes to the wheel.
fn queue_using_its_wheel() -> TimerQueue<()> {
    let mut queue = new_queue();
    arm_many(&mut queue, FAR, HEAP_ONLY_TIMERS);
    queue
}

fn arm_many(queue: &mut TimerQueue<()>, deadline: Time, count: usize) -> Vec<Key> {
    (0..count).map(|_| queue.insert(deadline, Precision::Standard, ())).collect()
}

/// Does all the upkeep that there is, and returns how many pieces that was.
fn finish_upkeep(queue: &mut TimerQueue<()>, now: Time) -> usize {
    let mut pieces = 0;
    while queue.do_some_upkeep(now) {
        pieces += 1;
    }
    pieces
}

/// The `i`th of a fixed series of numbers that are spread over `0..span`.
fn scatter(i: i64, span: i64) -> i64 {
    (i.wrapping_mul(0x1E37_79B9_7F4A_7C15) & i64::MAX) % span.max(1)
}

impl<T> TimerQueue<T> {
    /// The number of references in the heaps and the wheel, stale ones included.
    fn ref_count(&self) -> usize {
        self.near.heap_len() + self.wheel.len()
    }
}
