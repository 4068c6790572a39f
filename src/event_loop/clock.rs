//! A loop's clock, real, virtual or a simulation's. Any thread may read it.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use crate::platform::{SimulatedHost, real_date};
use crate::timer::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClockKind {
    Real,
    /// The clock stands still until the loop makes it jump.
    Virtual,
    /// The clock is a simulated host's.
    Simulated,
}

pub(super) struct Clock {
    /// The instant that [`Time::ZERO`] stands for.
    pub(super) origin: Instant,
    /// The origin, for quick subtraction. `None` where an `Instant` does not hash as a [`Reading`].
    origin_reading: Option<Reading>,
    pub(super) kind: ClockKind,
    virtual_now: AtomicI64,
    /// On virtual time, the date at the origin. Such a wall clock is never set.
    virtual_start_date: Option<SystemTime>,
    /// The host whose clock this is, in a simulation.
    pub(super) host: Option<SimulatedHost>,
}

impl Clock {
    /// Starts a clock. With a `host`, it is that host's clock, whatever `kind` says.
    pub(super) fn new(kind: ClockKind, host: Option<SimulatedHost>) -> Clock {
        let (kind, origin) = match &host {
            Some(host) => (ClockKind::Simulated, host.origin()),
            None => (kind, Instant::now()),
        };
        Clock {
            origin,
            origin_reading: Reading::checked(origin),
            kind,
            virtual_now: AtomicI64::new(0),
            virtual_start_date: (kind == ClockKind::Virtual).then(real_date),
            host,
        }
    }

    #[inline]
    pub(super) fn now(&self) -> Time {
        match self.kind {
            ClockKind::Real => self.time_of(Instant::now()),
            ClockKind::Simulated => self.real_now(),
            ClockKind::Virtual => Time(self.virtual_now.load(Ordering::Relaxed)),
        }
    }

    /// The time by which load and spans are measured. It is the system's even if the loop's time is virtual,
    /// but in a simulation it is the host's.
    #[inline]
    pub(super) fn real_now(&self) -> Time {
        match &self.host {
            Some(host) => Time::ZERO + host.elapsed(),
            None => self.time_of(Instant::now()),
        }
    }

    #[inline]
    pub(super) fn instant_now(&self) -> Instant {
        match self.kind {
            ClockKind::Real => Instant::now(),
            _ => self.instant_of(self.now()),
        }
    }

    /// Reads the wall clock.
    pub(super) fn date(&self) -> SystemTime {
        match (&self.host, self.virtual_start_date) {
            (Some(host), _) => SystemTime::UNIX_EPOCH + host.date(),
            (None, Some(start)) => start + self.now().since(Time::ZERO),
            (None, None) => real_date(),
        }
    }

    /// Moves a virtual clock forward to `time`. It never goes back.
    pub(super) fn jump_to(&self, time: Time) {
        debug_assert_eq!(self.kind, ClockKind::Virtual, "only a virtual clock can jump");
        self.virtual_now.fetch_max(time.0, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn time_of(&self, instant: Instant) -> Time {
        if let Some(origin) = self.origin_reading
            && let Some(time) = Reading::of(instant).since(origin)
        {
            return time;
        }
        self.time_by_subtraction(instant)
    }

    #[cold]
    fn time_by_subtraction(&self, instant: Instant) -> Time {
        match instant.checked_duration_since(self.origin) {
            Some(after) => Time::ZERO + after,
            None => Time::ZERO - (self.origin - instant),
        }
    }

    /// Converts a time that has come. A later one might overflow an `Instant`.
    #[inline]
    pub(super) fn instant_of(&self, time: Time) -> Instant {
        let distance = Duration::from_nanos(time.0.unsigned_abs());
        if time < Time::ZERO { self.origin - distance } else { self.origin + distance }
    }
}

/// The seconds and nanoseconds in an `Instant`, as it shows them to a hasher.
///
/// Subtracting `Instant`s is a call that is never inlined. It is long enough to keep the cache
/// misses of successive postponements from overlapping, which nearly doubles their cost. The
/// standard library does not promise what an `Instant` hashes, so each clock checks that first.
#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    seconds: i64,
    nanos: u32,
}

impl Reading {
    /// Far enough below the range of [`Time`] that nothing overflows or saturates.
    const MOST_SECONDS: i64 = 1 << 32;

    #[inline]
    fn of(instant: Instant) -> Reading {
        let mut reading = Reading::default();
        instant.hash(&mut reading);
        reading
    }

    /// The reading of `origin`, if readings measure the time from there exactly.
    fn checked(origin: Instant) -> Option<Reading> {
        let reading = Reading::of(origin);
        // One of the first two carries into the seconds, unless the origin is a whole second.
        let probes = [
            Duration::from_nanos(1),
            Duration::from_nanos(999_999_999),
            Duration::new(Reading::MOST_SECONDS as u64 - 2, 123_456_789),
        ];
        for probe in probes {
            let measured = Reading::of(origin.checked_add(probe)?).since(reading)?;
            if measured != Time::ZERO + probe {
                return None;
            }
        }
        Some(reading)
    }

    /// The time from `origin`. `None` if `self` is in an earlier second, or over a century later.
    #[inline]
    fn since(self, origin: Reading) -> Option<Time> {
        let seconds = self.seconds.wrapping_sub(origin.seconds);
        if !(0..Reading::MOST_SECONDS).contains(&seconds) {
            return None;
        }
        Some(Time(seconds * 1_000_000_000 + i64::from(self.nanos) - i64::from(origin.nanos)))
    }
}

impl Hasher for Reading {
    #[inline]
    fn write_u64(&mut self, seconds: u64) {
        self.seconds = seconds as i64;
    }

    #[inline]
    fn write_i64(&mut self, seconds: i64) {
        self.seconds = seconds;
    }

    #[inline]
    fn write_u32(&mut self, nanos: u32) {
        self.nanos = nanos;
    }

    /// Anything else is ignored, and [`Reading::checked`] finds out if it mattered.
    fn write(&mut self, _: &[u8]) {}

    fn finish(&self) -> u64 {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_give_the_same_time_as_subtraction() {
        let clock = Clock::new(ClockKind::Real, None);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let seconds = random.u64(..1 << 35) >> random.u32(..36);
            let distance = Duration::new(seconds, random.u32(..1_000_000_000));
            let instants = [clock.origin.checked_add(distance), clock.origin.checked_sub(distance)];
            for instant in instants.into_iter().flatten() {
                assert_eq!(clock.time_of(instant), clock.time_by_subtraction(instant));
            }
        }
        assert_eq!(clock.time_of(clock.origin), Time::ZERO);
    }

    /// If this fails on a new version of Rust, timers are still right, but slower to postpone.
    #[cfg(target_os = "linux")]
    #[test]
    fn readings_are_in_use_on_linux() {
        assert!(Clock::new(ClockKind::Real, None).origin_reading.is_some());
    }
}
