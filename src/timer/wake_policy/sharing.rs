//! When close deadlines share a wake-up.
//!
//! Waking costs some ten microseconds of CPU. For deadlines that are not much further apart than
//! that, a wake-up each would take the whole core, and fire them little sooner.
//!
//! In a virtual machine, half of that cost is for setting the hardware's timer. The kernel does that
//! once instead of twice if it knows of the next wake-up when this one comes. So while deadlines
//! are dense, the wake-up after the next is *booked*: its time is chosen, and given to the
//! kernel, in advance.

use std::time::Duration;

use crate::timer::queue::{Sequence, TimerQueue};
use crate::timer::time::Time;

/// The longest that a timer waits for a later one.
pub(crate) const SHARING_WINDOW: Duration = Duration::from_micros(100);
/// A timer that was armed more recently than this never waits. Its owner works on a scale at which
/// the window matters: a fast pacer would lose rate by it.
const MIN_AGE_TO_WAIT: Duration = Duration::from_micros(500);
/// Deadlines are dense while passes are closer than this on average. It is more than a shared
/// wake-up's window and delay together, so that sharing does not end the state that called for it.
const DENSE_GAP: Duration = Duration::from_micros(200);
/// A longer gap counts as this, so that the average soon shows a burst that follows a lull.
const LONGEST_GAP: Duration = Duration::from_millis(1);
/// The average is over about this many passes.
const GAPS_AVERAGED: u32 = 8;

#[derive(Debug)]
pub(super) struct Sharing {
    last_pass_ended: Time,
    /// A moving average of the time between passes.
    mean_gap: Duration,
    /// Timers with a lower sequence number than this were armed at least `MIN_AGE_TO_WAIT` ago.
    may_wait_before: Sequence,
    /// Becomes `may_wait_before` once it is old enough. So no timer has to store when it was armed.
    checkpoint: Checkpoint,
    booking: Option<Booking>,
}

/// The queue's next sequence number at some moment.
#[derive(Debug, Default)]
struct Checkpoint {
    sequence: Sequence,
    taken_at: Time,
}

#[derive(Clone, Copy, Debug)]
struct Booking {
    /// The latest shared wake-up to be planned.
    planned: Time,
    /// The wake-up that is booked to follow it.
    next: Time,
}

impl Default for Sharing {
    fn default() -> Sharing {
        Sharing {
            last_pass_ended: Time::ZERO - LONGEST_GAP,
            mean_gap: LONGEST_GAP,
            may_wait_before: Sequence::default(),
            checkpoint: Checkpoint::default(),
            booking: None,
        }
    }
}

impl Sharing {
    #[inline]
    pub(super) fn are_deadlines_dense(&self) -> bool {
        self.mean_gap < DENSE_GAP
    }

    /// The loop is about to wait. These calls are how `Sharing` knows how long ago timers were armed.
    #[inline]
    pub(super) fn note_wait(&mut self, next_sequence: Sequence, now: Time) {
        if now.since(self.checkpoint.taken_at) >= MIN_AGE_TO_WAIT {
            self.may_wait_before = self.checkpoint.sequence;
            self.checkpoint = Checkpoint { sequence: next_sequence, taken_at: now };
        }
    }

    /// When to wake for the timer at `first`. That is later than `first` only if the loop has just fired
    /// another timer, and yet another follows within the window.
    #[inline]
    pub(super) fn wake_time<T>(&mut self, timers: &mut TimerQueue<T>, first: Time) -> Time {
        if self.last_pass_ended + SHARING_WINDOW < first {
            return first;
        }
        let latest = timers.shared_wake(first + SHARING_WINDOW, self.may_wait_before).max(first);
        debug_assert!(latest <= first + SHARING_WINDOW, "no timer waits longer than the window");
        // A booking is likely to be kept only while deadlines go on filling the windows.
        if !self.are_deadlines_dense() || latest < first + SHARING_WINDOW / 2 {
            return latest;
        }
        let is_in_window = |time| (first..=latest).contains(&time);
        let (wake, previous_wake) = match self.booking {
            // Something else woke the loop, and no timer has fired since.
            Some(booking) if is_in_window(booking.planned) => return booking.planned,
            Some(booking) if is_in_window(booking.next) => (booking.next, booking.planned),
            _ => (latest, first),
        };
        // The next window will open after this wake-up's delay, which is seldom under half of the last one's.
        let least_delay = first.since(previous_wake).min(SHARING_WINDOW) / 2;
        self.booking = Some(Booking { planned: wake, next: wake + SHARING_WINDOW + least_delay });
        wake
    }

    /// The wake-up that is booked to follow one at `wake`.
    #[inline]
    pub(super) fn booked_after(&self, wake: Time) -> Option<Time> {
        let booking = self.booking?;
        (booking.planned == wake).then_some(booking.next)
    }

    /// The loop has fired the timers that were due.
    #[inline]
    pub(super) fn note_pass(&mut self, ended: Time) {
        let gap = ended.since(self.last_pass_ended).min(LONGEST_GAP);
        self.mean_gap = (self.mean_gap * (GAPS_AVERAGED - 1) + gap) / GAPS_AVERAGED;
        self.last_pass_ended = ended;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timer::{ClockMode, Precision, Rearm};

    const US: Duration = Duration::from_micros(1);

    /// Runs periodic timers, evenly out of phase, for a second on a machine that wakes at once.
    /// Returns the number of wake-ups, and the worst lateness.
    fn run(count: u32, period: Duration, precision: Precision) -> (usize, Duration) {
        let mut timers = TimerQueue::new(ClockMode::Continuous);
        let mut sharing = Sharing::default();
        let mut now = Time::ZERO;
        let mut wakes = 0;
        let mut worst = Duration::ZERO;
        for i in 0..count {
            timers.insert(now + period * i / count, precision, ());
        }
        while now < Time::ZERO + Duration::from_secs(1) {
            let first = timers.next_wake_at();
            sharing.note_wait(timers.next_sequence(), now);
            now = sharing.wake_time(&mut timers, first).max(now);
            sharing.note_pass(now);
            wakes += 1;
            let pass = timers.begin_pass(now);
            while let Some((due, ())) = timers.pop(&pass) {
                worst = worst.max(now.since(due.firing_time));
                timers.put_back(due.key, (), Rearm::At(due.deadline + period)).unwrap();
            }
            while timers.do_some_upkeep(now) {}
        }
        (wakes, worst)
    }

    #[test]
    fn dense_timers_share_wake_ups_within_the_bound() {
        for count in [300, 1_000, 20_000] {
            let (wakes, worst) = run(count, 10_000 * US, Precision::Standard);
            assert!(wakes < 12_000 && worst <= SHARING_WINDOW, "{wakes} wake-ups, {worst:?} late");
        }
    }

    #[test]
    fn dense_wake_ups_are_booked_one_ahead_and_come_as_booked() {
        let mut timers = TimerQueue::new(ClockMode::Continuous);
        let mut sharing = Sharing::default();
        for i in 0..10_000 {
            timers.insert(Time::ZERO + 10 * US * i, Precision::Standard, ());
        }
        let mut now = Time::ZERO;
        let mut booked = None;
        let mut kept = 0;
        let mut wakes = 0;
        while now < Time::ZERO + 90_000 * US {
            let first = timers.next_wake_at();
            sharing.note_wait(timers.next_sequence(), now);
            let wake = sharing.wake_time(&mut timers, first);
            assert!(wake <= first + SHARING_WINDOW);
            assert_eq!(sharing.wake_time(&mut timers, first), wake, "after a wake-up for I/O");
            kept += usize::from(booked == Some(wake));
            wakes += 1;
            booked = sharing.booked_after(wake);
            now = wake + 30 * US;
            sharing.note_pass(now);
            let pass = timers.begin_pass(now);
            while let Some((due, ())) = timers.pop(&pass) {
                timers.put_back(due.key, (), Rearm::At(due.deadline + 1_000_000 * US)).unwrap();
            }
            while timers.do_some_upkeep(now) {}
        }
        assert!(kept > wakes * 9 / 10, "{kept} of {wakes}");
    }

    #[test]
    fn lone_sparse_fast_exact_and_rounded_timers_never_wait() {
        for (count, period, precision) in [
            (1, 30 * US, Precision::Standard),
            (50, 10_000 * US, Precision::Standard),
            (10, 400 * US, Precision::Standard),
            (1_000, 10_000 * US, Precision::Exact),
            (1_000, 10_000 * US, Precision::Within(40 * US)),
        ] {
            let (_, worst) = run(count, period, precision);
            assert_eq!(worst, Duration::ZERO, "{count} of {period:?}");
        }
    }

    fn at(micros: u32) -> Time {
        Time::ZERO + micros * US
    }

    /// Timers at these times, and a `Sharing` for which they are all old enough to wait.
    fn with_timers(micros: &[u32], mean_gap: Duration) -> (TimerQueue<()>, Sharing) {
        let mut timers = TimerQueue::new(ClockMode::Continuous);
        for &micros in micros {
            timers.insert(at(micros), Precision::Standard, ());
        }
        let may_wait_before = timers.next_sequence();
        (
            timers,
            Sharing { last_pass_ended: at(0), mean_gap, may_wait_before, ..Sharing::default() },
        )
    }

    #[test]
    fn a_timer_waits_only_if_it_is_within_a_window_of_the_last_pass() {
        let (mut timers, mut sharing) = with_timers(&[100, 180], LONGEST_GAP);
        assert_eq!(sharing.wake_time(&mut timers, at(100)), at(180));

        let (mut timers, mut sharing) = with_timers(&[101, 180], LONGEST_GAP);
        assert_eq!(sharing.wake_time(&mut timers, at(101)), at(101));
    }

    #[test]
    fn a_wake_up_is_booked_only_while_deadlines_are_dense_and_fill_half_the_window() {
        for (last, mean_gap, booked) in
            [(60, 199 * US, Some(at(160))), (59, 199 * US, None), (60, 200 * US, None)]
        {
            let (mut timers, mut sharing) = with_timers(&[10, last], mean_gap);
            assert_eq!(sharing.wake_time(&mut timers, at(10)), at(last));
            assert_eq!(sharing.booked_after(at(last)), booked);
            assert_eq!(sharing.booked_after(at(last - 1)), None);
        }
    }

    #[test]
    fn a_booking_is_kept_if_it_is_in_the_window_and_the_next_allows_for_half_the_last_delay() {
        for (booked, wake, next) in [(100, 100, 220), (131, 130, 230)] {
            let (mut timers, mut sharing) = with_timers(&[40, 130], US);
            sharing.booking = Some(Booking { planned: at(0), next: at(booked) });
            assert_eq!(sharing.wake_time(&mut timers, at(40)), at(wake));
            assert_eq!(sharing.booked_after(at(wake)), Some(at(next)));
        }
    }

    #[test]
    fn a_wake_up_that_was_planned_stands_when_a_later_timer_joins_its_window() {
        let (mut timers, mut sharing) = with_timers(&[40, 130], US);
        sharing.booking = Some(Booking { planned: at(100), next: at(200) });
        assert_eq!(sharing.wake_time(&mut timers, at(40)), at(100));
    }

    #[test]
    fn deadlines_become_dense_only_after_many_close_passes_and_sparse_after_a_lull() {
        let mut sharing = Sharing::default();
        let mut passes = 0;
        while !sharing.are_deadlines_dense() {
            sharing.note_pass(at(passes));
            passes += 1;
        }
        assert_eq!(passes, 14);

        sharing.note_pass(at(1_000_000));
        assert!(!sharing.are_deadlines_dense());
    }
}
