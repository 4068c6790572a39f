//! Sharing a timer's lateness out among its causes. Nothing here does I/O or reads a clock.
//!
//! The recorder's spans say what the loop was doing between the deadline and the firing. Samples of the
//! thread's usage say how long it was off its processor between two of them, and why, but not just when.
//! That time is taken out of the lateness first, so that a callback is left only with what it would have
//! cost on a thread that had run undisturbed.

use std::cmp::Reverse;
use std::time::Duration;

use super::cause::{Cause, Share};
use super::sampler::Sample;
use crate::event_loop::layer::{Activity, Span};
use crate::timer::{SHARING_WINDOW, Time};

/// Less than this off the processor is the error in reading two clocks one after the other.
const NOISE: Duration = Duration::from_micros(5);
/// Even on an idle core, a thread that wakes can count as waiting for this long.
const WAKING: Duration = Duration::from_micros(100);

/// All that is known about one late timer.
pub(super) struct Evidence<'a> {
    pub(super) due: Time,
    pub(super) fired: Time,
    /// The recorder's spans, oldest first.
    pub(super) spans: &'a [Span],
    /// The thread's samples, oldest first. The last was taken as the timer fired.
    pub(super) samples: &'a [Sample],
    /// How long one minor page fault takes.
    pub(super) fault_cost: Duration,
    /// For an `Exact` timer, how early the loop wakes when it has the budget to spin.
    pub(super) exact_lead: Option<Duration>,
}

/// What happened to the thread between two samples.
struct Interval {
    /// Time on a processor.
    cpu: Duration,
    /// Time spent ready to run, but waiting for a processor. `None` if the system does not say.
    queued: Option<Duration>,
    was_preempted: bool,
    /// Whether the thread blocked other than in the loop's own sleeps.
    has_blocked: bool,
    /// Whether the whole process was stopped. `None` if the system does not say.
    was_stopped: Option<bool>,
    has_major_faults: bool,
    minor_faults: u32,
}

/// A span, or the gap between two, as far as it lies between two samples.
struct Piece {
    /// `None` for a gap, which is the loop's own work.
    span: Option<Span>,
    len: Duration,
    end: Time,
    /// How much of the lateness is in the piece, and has no cause yet.
    unexplained: Duration,
}

/// The causes found so far, each once.
#[derive(Default)]
struct Shares(Vec<Share>);

impl Evidence<'_> {
    /// The causes, the largest first. Together they make the whole lateness.
    pub(super) fn shares(&self) -> Vec<Share> {
        let mut shares = Shares::default();
        let armed = self.armed_after();
        shares.add(Cause::ArmedLate, armed.since(self.due));
        // What is older than the spans or the samples stays unknown.
        let oldest = self.spans.first().map_or(self.fired, |span| span.start);
        let from = armed.max(oldest);
        if self.samples.len() < 2 {
            self.explain_unsampled(from, &mut shares);
        }
        for pair in self.samples.windows(2) {
            self.explain_between(from, pair[0], pair[1], &mut shares);
        }
        let explained = shares.0.iter().map(|share| share.time).sum();
        shares.add(Cause::Unknown, self.fired.since(self.due).saturating_sub(explained));
        shares.0.sort_by_key(|share| Reverse(share.time));
        shares.0
    }

    /// The time from which the loop can be blamed: the deadline, or if that is later, the start of the last
    /// callback or sleep that began with no such timer in the queue.
    fn armed_after(&self) -> Time {
        let began_without_the_timer = |span: &&Span| match span.activity {
            // These spans prove nothing. The timer of a connection, or of another thread, waits elsewhere
            // until one of them puts it in the queue.
            Activity::Timer | Activity::TimerChange | Activity::Spin => false,
            activity if activity.is_sleep() => !self.was_slept_for(span),
            // No timer that existed when the callback began was due before `span.due`.
            _ => span.due > self.due,
        };
        let mut newest_first = self.spans.iter().rev().filter(|span| span.start < self.fired);
        newest_first.find(began_without_the_timer).map_or(self.due, |span| span.start.max(self.due))
    }

    /// Whether `sleep` was meant to end in time for this timer, or for a wake-up that it would share.
    fn was_slept_for(&self, sleep: &Span) -> bool {
        sleep.due <= self.due + SHARING_WINDOW
    }

    /// Explains the lateness that lies between two samples, and after `from`.
    fn explain_between(&self, from: Time, before: Sample, after: Sample, shares: &mut Shares) {
        if after.at <= from {
            return;
        }
        let interval = Interval::between(before, after);
        let (sleeps, awake) =
            self.pieces(from, before.at, after.at).into_iter().partition(Piece::is_sleep);
        let preempted_awake = self.explain_awake(awake, &interval, shares);
        self.explain_sleeps(sleeps, &interval, preempted_awake, shares);
    }

    /// Explains the pieces in which the loop was awake. Returns how long the thread was preempted in them.
    fn explain_awake(
        &self,
        mut pieces: Vec<Piece>,
        interval: &Interval,
        shares: &mut Shares,
    ) -> Duration {
        // The longest piece is the likeliest to hold a pause.
        pieces.sort_by_key(|piece| Reverse(piece.len));
        let awake: Duration = pieces.iter().map(|piece| piece.len).sum();
        let off_cpu = awake.saturating_sub(interval.cpu);
        let off_cpu = if off_cpu < NOISE { Duration::ZERO } else { off_cpu };

        let preempted = match interval.queued {
            Some(queued) => queued.min(off_cpu),
            None if interval.was_preempted && !interval.has_blocked => off_cpu,
            None => Duration::ZERO,
        };
        shares.take(&mut pieces, preempted, |_| Cause::Preempted);
        shares.take(&mut pieces, off_cpu - preempted, |name| match (interval.was_stopped, name) {
            (Some(true), _) => Cause::Stopped,
            (Some(false), Some(name)) if interval.has_major_faults => Cause::PageFaults(name),
            (Some(false), Some(name)) if interval.has_blocked => Cause::Blocked(name),
            _ => Cause::Unknown,
        });
        let faults = self.fault_cost.saturating_mul(interval.minor_faults);
        shares.take(&mut pieces, faults, |name| name.map_or(Cause::Unknown, Cause::PageFaults));

        for piece in pieces {
            let is_timer = piece.span.is_some_and(|span| span.activity == Activity::Timer);
            let cause = match piece.callback() {
                Some(name) if is_timer => Cause::OtherTimers(name),
                Some(name) => Cause::Callback(name),
                None => Cause::Unknown,
            };
            shares.add_in(&piece, cause, piece.unexplained);
        }
        preempted
    }

    /// Explains the pieces in which the loop was asleep. `preempted_awake` of the thread's time in the run
    /// queue has been accounted for.
    fn explain_sleeps(
        &self,
        mut sleeps: Vec<Piece>,
        interval: &Interval,
        preempted_awake: Duration,
        shares: &mut Shares,
    ) {
        for sleep in &mut sleeps {
            self.explain_planned(sleep, shares);
        }
        let kept_waiting =
            interval.queued.map_or(Duration::ZERO, |queued| queued - preempted_awake);
        if kept_waiting > WAKING {
            shares.take(&mut sleeps, kept_waiting, |_| Cause::Preempted);
        }
        if interval.was_stopped == Some(true) {
            shares.take(&mut sleeps, Duration::MAX, |_| Cause::Stopped);
        }
        for sleep in &sleeps {
            self.explain_waking(sleep, shares);
        }
    }

    /// Explains only the sleeps. Without samples, a callback cannot be told from a pause of its thread.
    fn explain_unsampled(&self, from: Time, shares: &mut Shares) {
        for mut sleep in self.pieces(from, from, self.fired).into_iter().filter(Piece::is_sleep) {
            self.explain_planned(&mut sleep, shares);
            self.explain_waking(&sleep, shares);
        }
    }

    /// Explains the part of a sleep that the loop asked for, to share a wake-up.
    fn explain_planned(&self, sleep: &mut Piece, shares: &mut Shares) {
        if let Some(span) = sleep.span.filter(|span| self.was_slept_for(span)) {
            let planned = sleep.unexplained.saturating_sub(sleep.end.since(span.due));
            shares.add(Cause::SharedWakeUp, planned);
            sleep.unexplained -= planned;
        }
    }

    /// Explains all that is left of a sleep: the delay in waking from it.
    fn explain_waking(&self, sleep: &Piece, shares: &mut Shares) {
        let Some(span) = sleep.span else { return };
        if span.activity == Activity::Host {
            shares.add(Cause::Host, sleep.unexplained);
            return;
        }
        // With budget to spin, the loop would have woken a lead earlier, and hidden that much of the delay.
        let avoidable = match self.exact_lead {
            Some(lead) if span.activity == Activity::SleepOverBudget => sleep.unexplained.min(lead),
            _ => Duration::ZERO,
        };
        shares.add(Cause::SpinBudget, avoidable);
        // If the sleep was meant to go on, another thread armed the timer during it, at an unknown time.
        let cause = if self.was_slept_for(&span) { Cause::SlowWakeUp } else { Cause::Unknown };
        shares.add(cause, sleep.unexplained - avoidable);
    }

    /// Cuts all the time from `start` to `end` into pieces. The lateness to explain begins at `from`.
    fn pieces(&self, from: Time, start: Time, end: Time) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let mut began = start;
        let mut add = |span: Option<Span>, until: Time| {
            let until = until.min(end).max(began);
            let unexplained = until.min(self.fired).since(began.max(from));
            pieces.push(Piece { span, len: until.since(began), end: until, unexplained });
            began = until;
        };
        let first = self.spans.partition_point(|span| span.end <= start);
        for span in self.spans[first..].iter().take_while(|span| span.start < end) {
            add(None, span.start);
            add(Some(*span), span.end);
        }
        add(None, end);
        pieces
    }
}

impl Interval {
    fn between(before: Sample, after: Sample) -> Interval {
        let old = before.usage;
        let new = after.usage;
        Interval {
            cpu: new.cpu.saturating_sub(old.cpu),
            queued: new.queued.zip(old.queued).map(|(new, old)| new.saturating_sub(old)),
            was_preempted: new.preemptions > old.preemptions,
            has_blocked: new.blocks - old.blocks > after.sleeps - before.sleeps,
            was_stopped: new.stop_mark.zip(old.stop_mark).map(|(new, old)| new != old),
            has_major_faults: new.major_faults > old.major_faults,
            minor_faults: (new.minor_faults - old.minor_faults).try_into().unwrap_or(u32::MAX),
        }
    }
}

impl Piece {
    fn is_sleep(&self) -> bool {
        self.span.is_some_and(|span| span.activity.is_sleep())
    }

    /// The name of the callback that was running, if one was.
    fn callback(&self) -> Option<&'static str> {
        let span = self.span?;
        (!span.activity.is_sleep() && span.activity != Activity::Spin).then_some(span.name)
    }
}

impl Shares {
    fn add(&mut self, cause: Cause, time: Duration) {
        self.add_share(Share { cause, number: None, time });
    }

    /// Like `add`, for a cause that may be named after the piece's callback.
    fn add_in(&mut self, piece: &Piece, cause: Cause, time: Duration) {
        let number = piece.span.and_then(|span| span.number).filter(|_| cause.has_name());
        self.add_share(Share { cause, number, time });
    }

    fn add_share(&mut self, new: Share) {
        if new.time.is_zero() {
            return;
        }
        match self.0.iter_mut().find(|share| share.cause == new.cause && share.number == new.number)
        {
            Some(share) => share.time += new.time,
            None => self.0.push(new),
        }
    }

    /// Takes `time` out of the first pieces that hold any lateness, and puts it down to `cause`, which is
    /// given the name of each piece's callback.
    fn take(
        &mut self,
        pieces: &mut [Piece],
        mut time: Duration,
        cause: impl Fn(Option<&'static str>) -> Cause,
    ) {
        for piece in pieces.iter_mut().filter(|piece| !piece.unexplained.is_zero()) {
            // All of `time` counts, even if it came before the deadline: the piece ended that much later.
            let within = time.min(piece.len);
            let explained = time.min(piece.unexplained);
            self.add_in(piece, cause(piece.callback()), explained);
            piece.len -= within;
            piece.unexplained -= explained;
            time -= within;
        }
    }
}
