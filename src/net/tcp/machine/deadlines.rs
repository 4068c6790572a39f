//! Working out when each of a connection's timeouts passes.
//!
//! Traffic only notes the time here. The loop's timeout is left alone, and when it fires, the machine works
//! out the deadlines again.

use std::mem;
use std::time::{Duration, Instant};

use crate::net::tcp::limits::{Deadline, Limits, TimeoutKind};
#[cfg(all(feature = "handover", unix))]
use crate::net::transit::{format::Timeouts, time_before};

/// How long a paused session has to resume, for the last bytes of a peer that has reset.
const RESET_GRACE: Duration = Duration::from_secs(1);
/// How long a close waits for work that sends nothing.
const WORK_TIMEOUT: Duration = Duration::from_secs(30);
/// The system's send queue is sampled this many times in a timeout, while it has bytes in it.
const SAMPLES: u32 = 8;

/// The times from which a connection's timeouts count.
pub(super) struct Deadlines {
    /// When a byte last went either way. It is kept up only while the idle timeout is set.
    last_traffic: Instant,
    /// When a byte last arrived. It is kept up only while the idle or the receive timeout is set. The
    /// grace after a reset counts from here too, since it never runs together with the receive timeout.
    last_input: Instant,
    has_idle_timeout: bool,
    has_receive_timeout: bool,
    /// Bytes have gone to the system since its send queue was last sampled.
    has_written: bool,
    rare: Option<Box<Rare>>,
}

/// What a connection with no queue and the builder's timeouts does not need.
#[derive(Default)]
struct Rare {
    /// This connection's own idle timeout, in place of the builder's.
    idle_timeout: Option<Duration>,
    /// When the peer last took bytes, while more are ready for it.
    last_progress: Option<Instant>,
    /// When the work timeout started or a byte was last sent, while that timeout is running.
    work_since: Option<Instant>,
    /// The last sample, unless it found the system's send queue empty, or bytes have been written since.
    sample: Option<Sample>,
    /// `Some` once the server is shutting down.
    shutdown: Option<Deadline>,
}

/// What the system's send queue held, and when.
#[derive(Clone, Copy)]
struct Sample {
    unacknowledged: usize,
    at: Instant,
}

/// A timeout that is running.
#[derive(Clone, Copy)]
struct Countdown {
    since: Instant,
    timeout: Duration,
}

/// What the connection is waiting for on its input side.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaiting {
    Input,
    /// The peer has gone, and its last bytes have yet to be delivered.
    ResumeAfterReset,
    /// A filter is decoding the peer's bytes on another thread, so no silence is the peer's fault.
    OffloadedFilter,
    Nothing,
}

impl Deadlines {
    pub(super) fn new(limits: &Limits, now: Instant) -> Deadlines {
        Deadlines {
            last_traffic: now,
            last_input: now,
            has_idle_timeout: limits.idle_timeout != Duration::MAX,
            has_receive_timeout: limits.receive_timeout != Duration::MAX,
            has_written: false,
            rare: None,
        }
    }

    pub(super) fn set_idle_timeout(&mut self, timeout: Duration, now: Instant) {
        self.has_idle_timeout = timeout != Duration::MAX;
        self.last_traffic = now;
        self.rare_mut().idle_timeout = Some(timeout);
    }

    /// Does nothing if the work timeout is running already.
    pub(super) fn start_work_timeout(&mut self, now: Instant) {
        self.rare_mut().work_since.get_or_insert(now);
    }

    pub(super) fn stop_work_timeout(&mut self) {
        if let Some(rare) = &mut self.rare {
            rare.work_since = None;
        }
    }

    pub(super) fn set_shutdown(&mut self, deadline: Deadline) {
        self.rare_mut().shutdown = Some(deadline);
    }

    /// The end of the grace period, or `None` if the server is not shutting down.
    pub(super) fn shutdown(&self) -> Option<Deadline> {
        self.rare.as_ref()?.shutdown
    }

    #[inline]
    pub(super) fn note_input(&mut self, now: impl FnOnce() -> Instant) {
        if self.has_idle_timeout | self.has_receive_timeout {
            self.last_traffic = now();
            self.last_input = self.last_traffic;
        }
    }

    /// Returns whether the next deadline may have come closer, because a sample is now needed.
    #[inline]
    pub(super) fn note_written(&mut self, now: impl Fn() -> Instant) -> bool {
        if self.has_idle_timeout {
            self.last_traffic = now();
        }
        if let Some(rare) = &mut self.rare {
            // If more output is ready, `note_output_waiting` starts the send timeout again.
            rare.last_progress = None;
            rare.sample = None;
            if let Some(work_since) = &mut rare.work_since {
                *work_since = now();
            }
        }
        let had_written = mem::replace(&mut self.has_written, true);
        !had_written && self.has_idle_timeout
    }

    /// The send timeout runs while output is waiting for room in the socket.
    #[inline]
    pub(super) fn note_output_waiting(&mut self, is_waiting: bool, now: impl FnOnce() -> Instant) {
        if is_waiting {
            self.rare_mut().last_progress.get_or_insert_with(now);
        } else if let Some(rare) = &mut self.rare {
            rare.last_progress = None;
        }
    }

    pub(super) fn restart(&mut self, kind: TimeoutKind, now: Instant) {
        match kind {
            TimeoutKind::Idle => self.last_traffic = now,
            TimeoutKind::Work => {
                if let Some(work_since) = &mut self.rare_mut().work_since {
                    *work_since = now;
                }
            }
            TimeoutKind::Receive | TimeoutKind::PausedAfterReset => self.last_input = now,
            TimeoutKind::Send => self.rare_mut().last_progress = None,
        }
    }

    /// Takes a sample of the system's send queue. A peer that takes bytes from there is making progress.
    pub(super) fn note_unacknowledged(&mut self, unacknowledged: usize, now: Instant) {
        self.has_written = false;
        if unacknowledged == 0 && self.rare.is_none() {
            return;
        }
        let rare = self.rare_mut();
        let sample = (unacknowledged > 0).then_some(Sample { unacknowledged, at: now });
        let previous = mem::replace(&mut rare.sample, sample);
        if previous.is_some_and(|previous| unacknowledged < previous.unacknowledged) {
            for since in [&mut rare.last_progress, &mut rare.work_since].into_iter().flatten() {
                *since = now;
            }
            self.last_traffic = now;
        }
    }

    /// When to call `note_unacknowledged`. That is never later than the idle or the send timeout.
    pub(super) fn next_sample(&self, limits: &Limits, awaiting: Awaiting) -> Option<Instant> {
        let sampled = self.rare.as_ref().and_then(|rare| rare.sample).map(|sample| sample.at);
        if !self.has_written && sampled.is_none() {
            return None;
        }
        let next_for = |countdown: Countdown| {
            let from = sampled.unwrap_or(countdown.since).max(countdown.since);
            let next = from.checked_add(countdown.timeout / SAMPLES)?;
            Some(next.min(countdown.end()?))
        };
        let countdowns = [self.idle(limits, awaiting), self.send(limits)];
        countdowns.into_iter().flatten().filter_map(next_for).min()
    }

    /// Each running timeout with its deadline. If several have passed, the first here is the reason given.
    pub(super) fn timeouts(
        &self,
        limits: &Limits,
        awaiting: Awaiting,
    ) -> impl Iterator<Item = (TimeoutKind, Instant)> {
        let since_input = |timeout| Countdown { since: self.last_input, timeout };
        let awaits_resume = awaiting == Awaiting::ResumeAfterReset;
        let awaits_input = awaiting == Awaiting::Input && self.has_receive_timeout;
        let countdowns = [
            (TimeoutKind::PausedAfterReset, awaits_resume.then(|| since_input(RESET_GRACE))),
            (TimeoutKind::Send, self.send(limits)),
            (TimeoutKind::Receive, awaits_input.then(|| since_input(limits.receive_timeout))),
            (TimeoutKind::Work, self.work()),
            (TimeoutKind::Idle, self.idle(limits, awaiting)),
        ];
        countdowns.into_iter().filter_map(|(kind, countdown)| Some((kind, countdown?.end()?)))
    }

    fn idle(&self, limits: &Limits, awaiting: Awaiting) -> Option<Countdown> {
        if !self.has_idle_timeout || awaiting == Awaiting::OffloadedFilter {
            return None;
        }
        let own = self.rare.as_ref().and_then(|rare| rare.idle_timeout);
        Some(Countdown { since: self.last_traffic, timeout: own.unwrap_or(limits.idle_timeout) })
    }

    /// While output is waiting for the peer, the send timeout applies instead.
    fn work(&self) -> Option<Countdown> {
        let since = self.rare.as_ref()?.work_since?;
        self.last_progress().is_none().then_some(Countdown { since, timeout: WORK_TIMEOUT })
    }

    fn send(&self, limits: &Limits) -> Option<Countdown> {
        Some(Countdown { since: self.last_progress()?, timeout: limits.send_timeout })
    }

    fn last_progress(&self) -> Option<Instant> {
        self.rare.as_ref()?.last_progress
    }

    fn rare_mut(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }
}

impl Countdown {
    /// `None` if the end is further off than an `Instant` can hold.
    #[inline]
    fn end(self) -> Option<Instant> {
        self.since.checked_add(self.timeout)
    }
}

// For a handover.
#[cfg(all(feature = "handover", unix))]
impl Deadlines {
    pub(super) fn save(&self, now: Instant) -> Timeouts {
        let since = |time: Instant| now.saturating_duration_since(time);
        let rare = self.rare.as_deref();
        let keeps_input_time = self.has_idle_timeout || self.has_receive_timeout;
        Timeouts {
            idle_timeout: rare.and_then(|rare| rare.idle_timeout),
            since_traffic: self.has_idle_timeout.then(|| since(self.last_traffic)),
            since_input: keeps_input_time.then(|| since(self.last_input)),
            since_progress: self.last_progress().map(since),
            unacknowledged: rare.and_then(|rare| Some(rare.sample?.unacknowledged as u64)),
        }
    }

    pub(super) fn restore(saved: &Timeouts, limits: &Limits, now: Instant) -> Deadlines {
        let time_of = |age: Option<Duration>| age.map(|age| time_before(now, age));
        let mut deadlines = Deadlines::new(limits, now);
        if let Some(timeout) = saved.idle_timeout {
            deadlines.set_idle_timeout(timeout, now);
        }
        deadlines.last_traffic = time_of(saved.since_traffic).unwrap_or(now);
        deadlines.last_input = time_of(saved.since_input).unwrap_or(now);
        if let Some(last_progress) = time_of(saved.since_progress) {
            deadlines.rare_mut().last_progress = Some(last_progress);
        }
        match saved.unacknowledged.and_then(|bytes| bytes.try_into().ok()) {
            Some(unacknowledged) => {
                deadlines.rare_mut().sample = Some(Sample { unacknowledged, at: now })
            }
            // The old process may have written since its last sample.
            None => deadlines.has_written = true,
        }
        deadlines
    }
}
