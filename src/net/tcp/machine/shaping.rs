//! Holding output back on purpose: the merge delay, and the rate limit. Time is an argument.

use std::time::{Duration, Instant};

use super::{Io, Machine};
use crate::sys::stream::PIECE;
use crate::util::{Bucket, Rate};

/// A merged write may be early by this part of the delay, so that many connections share one wake-up.
const MERGE_SLACK_PARTS: u32 = 64;
/// A longer merge delay is cut to this, which any clock can add.
const MAX_MERGE_DELAY: Duration = Duration::from_secs(86_400);
/// 2⁶⁴ divided by the golden ratio. Its multiples lie evenly round a circle, however many are taken.
const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;

/// Under a rate limit, each write is this many bytes, which fill an Ethernet frame,
const SEGMENT: usize = 1_448;
/// unless writes would then come more often than this,
const MOST_WRITES_A_SECOND: u64 = 1_000;
/// or less often than this.
const LEAST_WRITES_A_SECOND: u64 = 50;
/// A limited write may be late by this part of the time between two.
const RATE_SLACK_PARTS: u32 = 8;

const ACKNOWLEDGEMENT_CHECK: Duration = Duration::from_millis(20);

/// When a connection needs its loop, to write what it has held back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::net::tcp) struct OutputTime {
    pub(in crate::net::tcp) at: Instant,
    /// How much later it may be.
    pub(in crate::net::tcp) slack: Duration,
}

#[derive(Default)]
pub(super) struct Shaping {
    merge: Option<Merge>,
    throttle: Option<Throttle>,
}

/// A connection's merged writes fall on a grid of its own, so that connections take turns.
struct Merge {
    period: Duration,
    slack: Duration,
    /// A point of the grid.
    origin: Instant,
    /// When the bytes that are gathered now must go.
    due: Option<Instant>,
}

struct Throttle {
    bucket: Bucket,
    /// The size of one write.
    piece: usize,
    slack: Duration,
    /// Output was waiting when the connection last settled.
    is_backlogged: bool,
}

impl Merge {
    /// Consecutive numbers for `turn` give grids that are well apart.
    fn new(delay: Duration, turn: u64, now: Instant) -> Merge {
        let delay = delay.min(MAX_MERGE_DELAY);
        let slack = delay / MERGE_SLACK_PARTS;
        let period = delay - slack;
        let phase = (period.as_nanos() * u128::from(turn.wrapping_mul(GOLDEN_RATIO))) >> u64::BITS;
        Merge { period, slack, origin: now + Duration::from_nanos(phase as u64), due: None }
    }

    /// The first point of the grid that is after `now`.
    fn next_after(&self, now: Instant) -> Instant {
        let Some(since) = now.checked_duration_since(self.origin) else { return self.origin };
        let into_period = since.as_nanos() % self.period.as_nanos();
        now + (self.period - Duration::from_nanos(into_period as u64))
    }
}

impl Throttle {
    fn new(mut bucket: Bucket, rate: Rate, now: Instant) -> Throttle {
        let bytes_a_second = rate.as_bits_per_second() / 8;
        let least = bytes_a_second / MOST_WRITES_A_SECOND;
        let most = bytes_a_second / LEAST_WRITES_A_SECOND;
        let burst = (SEGMENT as u64).clamp(least, most).max(1);
        let gap = Duration::from_secs(1).mul_f64(burst as f64 / bytes_a_second.max(1) as f64);
        let burst = burst.try_into().unwrap_or(usize::MAX);
        bucket.set_rate(rate, now);
        bucket.set_burst(burst);
        let slack = gap / RATE_SLACK_PARTS;
        Throttle { bucket, piece: burst.min(PIECE), slack, is_backlogged: false }
    }

    /// When the next write may be made. `None` while the rate is zero.
    fn next_write(&self) -> Option<Instant> {
        self.bucket.allows_at(self.piece)
    }

    fn allows_write(&self, now: Instant) -> bool {
        self.next_write().is_some_and(|at| at <= now)
    }

    fn charge(&mut self, len: usize, now: Instant) {
        // Lateness is made up for, but not the time in which there was nothing to send.
        let due = self.next_write().filter(|_| self.is_backlogged).unwrap_or(now);
        self.bucket.charge(len, due, now);
    }
}

// The session's commands. The driver must poll after each.
impl Machine {
    /// Bytes that were waiting for the old delay go at the next poll. `turn` is as for `Merge::new`.
    pub(in crate::net::tcp) fn set_merge_delay(
        &mut self,
        delay: Duration,
        turn: u64,
        now: Instant,
    ) {
        if !delay.is_zero() || self.is_shaped {
            self.shaping_mut().merge = (!delay.is_zero()).then(|| Merge::new(delay, turn, now));
        }
    }

    pub(in crate::net::tcp) fn set_rate_limit(&mut self, rate: Rate, now: Instant) {
        if rate == Rate::UNLIMITED && !self.is_shaped {
            return;
        }
        let throttle = &mut self.shaping_mut().throttle;
        // What the last write owes is kept, so setting the rate again and again does not get past it.
        let bucket = throttle.take().map_or(Bucket::new(rate, 0, now), |old| old.bucket);
        *throttle = (rate != Rate::UNLIMITED).then(|| Throttle::new(bucket, rate, now));
    }
}

// The settings, for a handover.
#[cfg(all(feature = "handover", unix))]
impl Machine {
    pub(super) fn merge_delay(&self) -> Duration {
        let merge = self.shaping().and_then(|shaping| shaping.merge.as_ref());
        merge.map_or(Duration::ZERO, |merge| merge.period + merge.slack)
    }

    pub(super) fn rate_limit(&self) -> Rate {
        self.throttle().map_or(Rate::UNLIMITED, |throttle| throttle.bucket.rate())
    }
}

// The merge delay.
impl Machine {
    #[inline]
    pub(super) fn has_merge_delay(&self) -> bool {
        self.shaping().is_some_and(|shaping| shaping.merge.is_some())
    }

    /// Whether the gathered bytes are waiting for their merge time.
    #[inline]
    pub(super) fn is_merging(&self) -> bool {
        self.merge_time().is_some()
    }

    /// Gives the gathered bytes a merge time. Returns `false` if they had one.
    #[inline]
    pub(super) fn begin_merging(&mut self, io: &impl Io) -> bool {
        match &mut self.shaping_mut().merge {
            Some(merge) if merge.due.is_none() => {
                merge.due = Some(merge.next_after(io.now()));
                true
            }
            _ => false,
        }
    }

    /// The gathered bytes have gone.
    #[inline]
    pub(super) fn end_merging(&mut self) {
        if self.is_shaped
            && let Some(merge) = &mut self.shaping_mut().merge
        {
            merge.due = None;
        }
    }

    pub(super) fn write_merged_if_due(&mut self, io: &mut impl Io) {
        if self.merge_time().is_some_and(|time| time.at <= io.now()) {
            self.write_now(io);
        }
    }

    #[inline]
    fn merge_time(&self) -> Option<OutputTime> {
        let merge = self.shaping()?.merge.as_ref()?;
        Some(OutputTime { at: merge.due?, slack: merge.slack })
    }
}

// The rate limit.
impl Machine {
    /// The most bytes that the next write may offer to the socket.
    #[inline(always)]
    pub(super) fn allowance(&self, io: &impl Io) -> usize {
        match self.throttle() {
            None => usize::MAX,
            Some(throttle) if throttle.allows_write(io.now()) => throttle.piece,
            Some(_) => 0,
        }
    }

    /// Counts a write against the rate limit.
    #[inline(always)]
    pub(super) fn charge(&mut self, len: usize, io: &impl Io) {
        if self.is_shaped
            && let Some(throttle) = &mut self.shaping_mut().throttle
        {
            throttle.charge(len, io.now());
        }
    }

    #[inline]
    fn throttle(&self) -> Option<&Throttle> {
        self.shaping()?.throttle.as_ref()
    }
}

/// What the output that is ready to go is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OutputWait {
    Nothing,
    Room,
    Time(OutputTime),
    /// The rate is zero.
    NewRate,
    /// It has been written. No event says when the peer has it, so the socket is asked again at this time.
    Acknowledgement(OutputTime),
}

impl Machine {
    /// Works out what the output is waiting for, as the connection settles.
    #[inline]
    pub(super) fn plan_output(&mut self, io: &impl Io) -> OutputWait {
        if self.is_ready_to_abort() {
            let at = io.now() + ACKNOWLEDGEMENT_CHECK;
            return OutputWait::Acknowledgement(OutputTime { at, slack: ACKNOWLEDGEMENT_CHECK });
        }
        let is_ready = self.has_output_ready();
        let unshaped = if is_ready { OutputWait::Room } else { OutputWait::Nothing };
        if !self.is_shaped {
            return unshaped;
        }
        let Some(throttle) = &mut self.shaping_mut().throttle else { return unshaped };
        throttle.is_backlogged = is_ready;
        match throttle.next_write() {
            None if is_ready => OutputWait::NewRate,
            Some(at) if is_ready && at > io.now() => {
                OutputWait::Time(OutputTime { at, slack: throttle.slack })
            }
            _ => unshaped,
        }
    }

    /// When to pass an `OutputDue` event.
    #[inline]
    pub(super) fn output_time(&self, wait: OutputWait) -> Option<OutputTime> {
        match (wait, self.merge_time()) {
            (OutputWait::Time(limited), Some(merged)) if merged.at < limited.at => Some(merged),
            (OutputWait::Time(time) | OutputWait::Acknowledgement(time), _) => Some(time),
            (_, merged) => merged,
        }
    }

    /// Holds nothing back from now on, because the loop is ending.
    pub(super) fn stop_shaping(&mut self) {
        if self.is_shaped {
            *self.shaping_mut() = Shaping::default();
        }
    }

    #[inline]
    fn shaping(&self) -> Option<&Shaping> {
        if self.is_shaped { self.rare.as_ref()?.shaping.as_deref() } else { None }
    }

    #[inline]
    fn shaping_mut(&mut self) -> &mut Shaping {
        self.is_shaped = true;
        self.rare_mut().shaping.get_or_insert_default()
    }
}
