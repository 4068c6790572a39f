//! A copy of some loops' flight recorders, and writing it as Chrome trace JSON.

use std::io::{self, ErrorKind, Write};
use std::time::{Duration, Instant};
use std::{fmt, process};

use json_writer::{JSONArrayWriter, JSONObjectWriter};

use super::cause::Numbered;
use super::reports::LateTimer;
use crate::Handle;
use crate::event_loop::layer::{Activity, Span};
use crate::timer::Time;

/// A copy of some loops' flight recorders: their latest callbacks, timers and sleeps.
///
/// Take one at any time with [`of`](Self::of), or have a late timer trigger one with
/// [`on_recording`](crate::diagnose::Diagnostics::on_recording). It does not change afterwards, and
/// can be sent to any thread. It reaches back only as far as the [recorder's
/// size](crate::diagnose::Diagnostics::recorder_size) allows, which on a busy loop may be
/// milliseconds.
///
/// [`write_json`](Self::write_json) writes it for Perfetto, and refuses to run inside a loop's
/// callback.
///
/// # Examples
///
/// ```
/// use punctual::diagnose::{Diagnostics, Recording};
/// use punctual::{EventLoop, Pool};
///
/// let options = EventLoop::builder().diagnostics(Diagnostics::default());
/// let pool = Pool::builder().size(2).loop_options(options).build()?;
/// pool.pick().call(|_| ())?;
///
/// let mut json = Vec::new();
/// Recording::of(pool.handles())?.write_json(&mut json)?;
/// assert!(json.starts_with(b"{\"traceEvents\":["));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Recording {
    tracks: Vec<Track>,
    /// The timer that triggered it.
    late: Option<LateTimer>,
}

/// The copy of one loop's recorder.
#[derive(Clone)]
struct Track {
    event_loop: Handle,
    spans: Vec<Span>,
    /// The part of a callback that had not ended when the copy was taken.
    running: Option<Span>,
}

impl Recording {
    /// Copies the recorders of `loops`. Any thread may call this. It does not wait for the loops,
    /// so it works on one that is stuck or has ended.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if one of them was built without [`diagnostics`](crate::Builder::diagnostics).
    pub fn of<'a>(loops: impl IntoIterator<Item = &'a Handle>) -> io::Result<Recording> {
        let tracks = loops.into_iter().map(Track::of).collect::<io::Result<_>>()?;
        Ok(Recording { tracks, late: None })
    }

    /// Writes it in Chrome's trace format, which Perfetto opens. Each loop is a track.
    ///
    /// # Errors
    ///
    /// `WouldBlock` on a thread that is running a loop, whose timers this would make late: give the
    /// recording to a [`BlockingPool`](crate::BlockingPool). Otherwise those of `to`.
    pub fn write_json(&self, mut to: impl Write) -> io::Result<()> {
        if Handle::current().is_some() {
            return Err(io::Error::new(
                ErrorKind::WouldBlock,
                "a trace must not be written on a loop's thread",
            ));
        }
        // The trace's clock starts when the oldest loop was made.
        let origin = self.tracks.iter().map(|track| track.event_loop.instant_of(Time::ZERO)).min();
        let mut text = String::new();
        let mut trace = JSONObjectWriter::new(&mut text);
        let mut events = trace.array("traceEvents");
        for (track, number) in self.tracks.iter().zip(1..) {
            let late = self.late.as_ref().filter(|late| late.event_loop == track.event_loop);
            track.write(&mut events, number, late, |instant| {
                micros(instant - origin.unwrap_or(instant))
            });
        }
        events.end();
        trace.value("displayTimeUnit", "ns");
        trace.end();
        to.write_all(text.as_bytes())?;
        to.flush()
    }

    pub(super) fn triggered_by(self, late: LateTimer) -> Recording {
        Recording { late: Some(late), ..self }
    }
}

impl Track {
    fn of(handle: &Handle) -> io::Result<Track> {
        let Some(spans) = handle.recorded_spans(Time(-1)) else {
            let message = format!("the loop {:?} was built without `diagnostics`", handle.name());
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        };
        // A part that ended between the two reads is among the spans already.
        let is_new = |part: &Span| spans.last().is_none_or(|last| last.end <= part.start);
        let running = handle.running_callback().map(|callback| callback.part).filter(is_new);
        Ok(Track { event_loop: handle.clone(), spans, running })
    }

    /// Writes the track as the thread with this `number`. `time_of` gives the trace's timestamps.
    fn write(
        &self,
        events: &mut JSONArrayWriter<'_>,
        number: u32,
        late: Option<&LateTimer>,
        time_of: impl Fn(Instant) -> f64,
    ) {
        // In Chrome's format, the phase M is metadata, X is an event with a duration, and i is an instant.
        let mut add = |phase: &str, name: &str, rest: &dyn Fn(&mut JSONObjectWriter<'_>)| {
            let mut event = events.object();
            event.value("ph", phase);
            event.value("name", name);
            event.value("pid", process::id());
            event.value("tid", number);
            rest(&mut event);
        };
        add("M", "thread_name", &|event| {
            event.object("args").value("name", self.event_loop.name());
        });
        for (index, span) in self.spans.iter().chain(&self.running).enumerate() {
            let category = category_of(span.activity);
            let name = if span.name.is_empty() { category } else { span.name };
            add("X", &Numbered(name, span.number).to_string(), &|event| {
                event.value("cat", category);
                event.value("ts", time_of(self.event_loop.instant_of(span.start)));
                event.value("dur", micros(span.end.since(span.start)));
                if index == self.spans.len() {
                    event.object("args").value("still_running", true);
                } else if span.activity == Activity::Timer && span.due != Time::NEVER {
                    event.object("args").value("late_us", micros(span.start.since(span.due)));
                }
            });
        }
        if let Some(late) = late {
            add("i", &format!("due, and {:.1?} late", late.lateness), &|event| {
                event.value("s", "t");
                event.value("ts", time_of(late.due));
                event.object("args").value("why", &late.to_string());
            });
        }
    }
}

fn category_of(activity: Activity) -> &'static str {
    match activity {
        Activity::Io => "io",
        Activity::Timer => "timer",
        Activity::Timeout => "timeout",
        Activity::Post | Activity::TimerChange => "task",
        Activity::LocalWork => "deferred",
        Activity::Sleep | Activity::SleepOverBudget => "sleep",
        Activity::Host => "host",
        Activity::Spin => "spin",
    }
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(self.tracks.iter().map(|track| (track.event_loop.name(), track.spans.len())))
            .finish()
    }
}
