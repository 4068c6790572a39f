//! The loop's side of the recorder, which turns "this begins" and "this ends" into spans.
//!
//! A callback is recorded under the type name of its closure, and is cut into *parts* wherever
//! `Context::run_as` changes the name. Many callbacks are the library's own, and only call the user's code:
//! such a *carrier* takes the name of what it calls, so that a report names the session, not the TCP driver.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::ring::{NameId, Names, Ring};
use super::span::{Span, SpanKind};
use crate::event_loop::clock::Clock;
use crate::timer::Time;

/// An observer samples the thread about this often while the loop is awake, at a few system calls a time.
/// A pause of the thread can be placed no more finely.
const SAMPLE_EVERY: Duration = Duration::from_millis(1);
/// The time to allow for a sample. It waits while a timer is this near.
const SAMPLE_TIME: Duration = Duration::from_micros(20);
/// The longest that timers can put a sample off.
const LONGEST_SAMPLE_DELAY: Duration = Duration::from_millis(10);

/// Writes a loop's spans, warns of slow callbacks, and says when there is time for a sample of the thread.
pub(in crate::event_loop) struct Recorder {
    running: Option<RunningCallback>,
    /// When the timer that is about to be called was due.
    timer_due: Time,
    /// The name under which the latest callback began. For a carrier, that of the first code that it called.
    latest_name: NameId,
    /// When the latest watch's callback ended, if the loop has done nothing since but find the next one.
    /// The next one's span then starts there, which spares a read of the clock.
    last_watch_end: Option<Time>,
    /// `NEVER` if nobody wants samples.
    next_sample: Time,
    ring: Arc<Ring>,
    names: Names,
    /// A callback that takes longer than this is named in a warning.
    slow_threshold: Option<Duration>,
    loop_name: String,
}

struct RunningCallback {
    /// The callback's latest part. Until that ends, its `end` is when the user's callback began: for a
    /// carrier, the one that it is calling now.
    part: Span<NameId>,
    began: Time,
    is_carrier: bool,
    /// Whether a carrier has taken a name of the user's yet.
    is_renamed: bool,
    /// How many names have been entered and not left.
    depth: u32,
}

/// The name of a part of a callback, and its number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::event_loop) struct Label(NameId, Option<u32>);

/// What was entered, to be passed back when that code returns.
#[derive(Clone, Copy)]
pub(in crate::event_loop) enum Entered {
    /// Nothing was recorded.
    Nothing,
    Callback,
    /// A name within a callback. `outer` is the name to go back to, if that is another.
    Name {
        outer: Option<Label>,
    },
}

impl Recorder {
    pub(in crate::event_loop) fn new(
        ring: Arc<Ring>,
        loop_name: String,
        slow_threshold: Option<Duration>,
    ) -> Recorder {
        Recorder {
            running: None,
            timer_due: Time::NEVER,
            latest_name: NameId::NONE,
            last_watch_end: None,
            next_sample: Time::NEVER,
            ring,
            names: Names::new(),
            slow_threshold,
            loop_name,
        }
    }

    #[inline]
    pub(in crate::event_loop) fn reports_slow_callbacks(&self) -> bool {
        self.slow_threshold.is_some()
    }

    /// The name of the latest callback.
    pub(in crate::event_loop) fn latest_name(&self) -> &'static str {
        self.ring.name(self.latest_name)
    }

    /// Notes when the timer that is about to be called was due.
    #[inline]
    pub(in crate::event_loop) fn note_timer_due(&mut self, due: Time) {
        self.timer_due = due;
    }

    /// Notes that a callback begins. No timer is due before `first_deadline`. A callback that is called
    /// from inside another counts as a part of that one.
    #[inline(always)]
    pub(in crate::event_loop) fn enter_callback(
        &mut self,
        clock: &Clock,
        kind: SpanKind,
        name: &'static str,
        first_deadline: Time,
    ) -> Entered {
        if self.running.is_some() {
            return self.enter_name(clock, name, None);
        }
        let due = if kind == SpanKind::Timer { self.timer_due } else { first_deadline };
        let id = self.names.id_of(name, &self.ring);
        let start = match self.last_watch_end.take() {
            Some(end) if kind == SpanKind::Watch => end,
            _ => clock.real_now(),
        };
        let part = Span { kind, name: id, number: None, start, end: start, due };
        self.ring.set_open(&part);
        self.latest_name = id;
        self.running = Some(RunningCallback {
            part,
            began: start,
            is_carrier: is_the_librarys(name),
            is_renamed: false,
            depth: 0,
        });
        Entered::Callback
    }

    /// Notes that the running callback goes on under `name`.
    #[inline(never)]
    pub(in crate::event_loop) fn enter_name(
        &mut self,
        clock: &Clock,
        name: &'static str,
        number: Option<u32>,
    ) -> Entered {
        let Some(running) = &mut self.running else { return Entered::Nothing };
        if is_the_librarys(name) {
            return Entered::Nothing;
        }
        let id = self.names.id_of(name, &self.ring);
        let label = Label(id, number);
        let outer = Label(running.part.name, running.part.number);
        let replaces_carrier = running.is_carrier && running.depth == 0;
        running.depth += 1;
        if replaces_carrier && !mem::replace(&mut running.is_renamed, true) {
            running.part.name = id;
            running.part.number = number;
            self.latest_name = id;
            self.ring.set_open(&running.part);
        } else if label != outer {
            let now = clock.real_now();
            if replaces_carrier {
                running.part.end = now;
            }
            running.begin_part(label, now, &self.ring);
        }
        Entered::Name { outer: (!replaces_carrier && label != outer).then_some(outer) }
    }

    /// Notes that what was `entered` has returned. If that is a whole callback, returns when it ended.
    /// `next_timer_work` says when the timers may next need the loop, to fire or for upkeep.
    #[inline(always)]
    pub(in crate::event_loop) fn leave(
        &mut self,
        clock: &Clock,
        entered: Entered,
        next_timer_work: impl FnOnce() -> Time,
    ) -> Option<Time> {
        match (entered, &mut self.running) {
            (Entered::Nothing, _) => None,
            (Entered::Name { outer }, Some(running)) => {
                debug_assert!(running.depth > 0, "a name was left without being entered");
                running.depth -= 1;
                if let Some(outer) = outer {
                    running.begin_part(outer, clock.real_now(), &self.ring);
                }
                None
            }
            (Entered::Callback, &mut Some(RunningCallback { part, began, .. })) => {
                let end = clock.real_now();
                self.ring.push(&Span { end, ..part });
                self.ring.clear_open();
                self.running = None;
                if self.slow_threshold.is_some_and(|threshold| end.since(began) > threshold) {
                    self.warn_of_slow_callback(part.kind, end.since(began));
                } else if part.kind == SpanKind::Watch && end < self.next_sample {
                    self.last_watch_end = (end + SAMPLE_TIME < next_timer_work()).then_some(end);
                }
                Some(end)
            }
            (_, None) => {
                debug_assert!(false, "a callback was left without being entered");
                None
            }
        }
    }

    /// Records a sleep or a spin, and returns whether it did. A wait that a callback has caused is not
    /// recorded, since it is part of that callback.
    #[inline]
    pub(in crate::event_loop) fn record_wait(
        &mut self,
        kind: SpanKind,
        start: Time,
        end: Time,
        due: Time,
    ) -> bool {
        if self.running.is_some() || end <= start {
            return false;
        }
        self.ring.push(&Span { kind, name: NameId::NONE, number: None, start, end, due });
        self.last_watch_end = None;
        true
    }

    /// Notes that the loop has done work of its own, which must not count in the next callback's span.
    #[inline]
    pub(in crate::event_loop) fn note_own_work(&mut self) {
        self.last_watch_end = None;
    }

    /// Makes a sample due at once, and then regularly.
    pub(in crate::event_loop) fn start_sampling(&mut self) {
        self.next_sample = Time::ZERO;
    }

    /// Whether to take a sample now. `first_deadline` says when the next timer may be due.
    #[inline]
    pub(in crate::event_loop) fn is_time_to_sample(
        &self,
        now: Time,
        first_deadline: impl FnOnce() -> Time,
    ) -> bool {
        if now < self.next_sample {
            return false;
        }
        let would_delay_a_timer = first_deadline() < now + SAMPLE_TIME;
        !would_delay_a_timer || now >= self.next_sample + LONGEST_SAMPLE_DELAY
    }

    pub(in crate::event_loop) fn note_sample(&mut self, at: Time) {
        if self.next_sample != Time::NEVER {
            self.next_sample = at + SAMPLE_EVERY;
        }
    }

    #[cold]
    fn warn_of_slow_callback(&self, kind: SpanKind, took: Duration) {
        let event_loop = self.loop_name.as_str();
        let callback = self.latest_name();
        tracing::warn!(event_loop, ?kind, callback, ?took, "a callback ran too long");
    }
}

impl RunningCallback {
    /// Ends the latest part, and begins one under another label.
    fn begin_part(&mut self, Label(name, number): Label, now: Time, ring: &Ring) {
        ring.push(&Span { end: now, ..self.part });
        // Only the first part tells what was due when the callback began, so later ones get the value
        // from which nothing follows.
        let due = if self.part.kind == SpanKind::Timer { Time::NEVER } else { Time::ZERO };
        self.part = Span { name, number, start: now, due, ..self.part };
        ring.set_open(&self.part);
    }
}

/// Whether `name` is that of a type or a closure in this crate.
#[inline]
fn is_the_librarys(name: &str) -> bool {
    name.strip_prefix('<').unwrap_or(name).starts_with("punctual::")
}
