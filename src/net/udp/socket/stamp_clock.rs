//! Turning the system's timestamps, which are dates by the wall clock, into the loop's time.

use std::time::{Duration, Instant};

/// A reading of both clocks that took longer than this was interrupted, and is taken again.
const MAX_READING_TIME: Duration = Duration::from_micros(20);
const MAX_RETRIES: usize = 3;
/// How far the two clocks may seem to drift between readings. Any more means that the date was set.
const TOLERANCE: Duration = Duration::from_micros(200);

/// One moment, on both clocks.
#[derive(Clone, Copy)]
pub(super) struct ClockReading {
    now: Instant,
    /// The time since 1970.
    date: Duration,
}

/// Converts one socket's timestamps, in the order that the system gives them.
#[derive(Clone, Copy)]
pub(super) struct StampClock {
    latest: ClockReading,
    /// The last reading before the date was set. It is kept while stamps by the old date may be waiting.
    before_date_change: Option<ClockReading>,
    /// No result is earlier than this. It is the previous result, so that times never go back.
    floor: Instant,
}

impl ClockReading {
    /// `clock` reads the loop's time.
    pub(super) fn take(clock: impl Fn() -> Instant) -> ClockReading {
        let mut retries = 0;
        loop {
            let before = clock();
            let date = crate::platform::date();
            let now = clock();
            if now - before <= MAX_READING_TIME || retries == MAX_RETRIES {
                return ClockReading { now, date };
            }
            retries += 1;
        }
    }

    /// The loop's time at `date`, if the date was not set between then and this reading.
    fn instant_of(self, date: Duration) -> Option<Instant> {
        match date.checked_sub(self.date) {
            Some(later) => self.now.checked_add(later),
            None => self.now.checked_sub(self.date - date),
        }
    }
}

impl StampClock {
    /// `floor` is the earliest time that any stamp may be given.
    pub(super) fn new(latest: ClockReading, floor: Instant) -> StampClock {
        StampClock { latest, before_date_change: None, floor }
    }

    /// Prepares to convert a batch of stamps. `reading` must be from after the batch was taken.
    pub(super) fn begin_batch(&mut self, reading: ClockReading) {
        let expected_date = self.latest.date.saturating_add(reading.now - self.latest.now);
        if expected_date.abs_diff(reading.date) > TOLERANCE {
            self.before_date_change.get_or_insert(self.latest);
        }
        self.latest = reading;
    }

    /// The socket has no more stamps waiting, so none by an old date can come.
    pub(super) fn note_emptied(&mut self) {
        self.before_date_change = None;
    }

    /// The loop's time at `stamp`.
    ///
    /// After the date has been set, a stamp may be by the old date or the new. The wrong one puts it in
    /// the future, or too early. So this takes the latest result that is not in the future.
    pub(super) fn instant_of(&mut self, stamp: Duration) -> Instant {
        let now = self.latest.now;
        let readings = [Some(self.latest), self.before_date_change].into_iter().flatten();
        let candidates = readings.filter_map(|reading| reading.instant_of(stamp));
        let best = candidates.filter(|&instant| instant <= now + TOLERANCE).max();
        self.floor = best.unwrap_or(now).min(now).max(self.floor);
        self.floor
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const HOUR: Duration = Duration::from_secs(3_600);

    #[test]
    fn a_change_of_date_does_not_show() {
        let start = Instant::now();
        let date = 1_000 * HOUR;
        for new_date in [date, date + HOUR, date - HOUR] {
            let reading_after = |time| ClockReading { now: start + time, date: new_date + time };
            let mut clock = StampClock::new(ClockReading { now: start, date }, start);
            // The date changes two seconds in, while the loop is stalled for five.
            clock.begin_batch(reading_after(5 * SECOND));
            assert_eq!(clock.instant_of(date + SECOND), start + SECOND);
            clock.begin_batch(reading_after(6 * SECOND));
            assert_eq!(clock.instant_of(date + 2 * SECOND), start + 2 * SECOND);
            assert_eq!(clock.instant_of(new_date + 3 * SECOND), start + 3 * SECOND);
            assert_eq!(clock.instant_of(new_date), start + 3 * SECOND, "it never goes back");
        }
    }
}
