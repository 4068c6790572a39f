//! A periodic timer on each of a server's loops: how late it was, and why.
//!
//! Times are on the monotonic clock, which all processes share.

use std::mem;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use punctual::diagnose::{Cause, Diagnostics, LateTimer};
use punctual::{Context, Handle, Tick};
use serde::{Deserialize, Serialize};

use crate::measure::{monotonic, quantile};
use crate::row::{Sample, sample};

const PERIOD: Duration = Duration::from_millis(1);
/// Diagnostics explain each tick that is later than this.
const THRESHOLD: Duration = Duration::from_micros(100);
/// More than a run has, so that recording a tick never allocates.
const TICKS: usize = 8_192;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Firing {
    due: Duration,
    late: Duration,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Blame {
    /// A callback or step on the loop, whether it ran, blocked or faulted.
    Callback,
    Preemption,
    /// Mostly slow wake-ups and the hypervisor's pauses.
    Other,
}

/// One cause's share of a late tick.
#[derive(Serialize, Deserialize)]
struct Delay {
    due: Duration,
    time: Duration,
    blame: Blame,
    cause: String,
}

/// Makes a [`Record`], in the server's process.
#[derive(Default)]
pub struct Recorder {
    loops: Vec<Arc<Mutex<Vec<Firing>>>>,
    late: Arc<Mutex<Vec<LateTimer>>>,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    loops: Vec<Vec<Firing>>,
    delays: Vec<Delay>,
}

impl Recorder {
    pub fn diagnostics(&self) -> Diagnostics {
        let late = Arc::clone(&self.late);
        Diagnostics::default()
            .late_after(THRESHOLD)
            .reports_per_second(100_000)
            .on_late(move |timer| late.lock().unwrap().push(timer.clone()))
    }

    pub fn start_timer(&mut self, handle: &Handle) -> Result<()> {
        let firings = Arc::new(Mutex::new(Vec::with_capacity(TICKS)));
        self.loops.push(Arc::clone(&firings));
        let record = move |_: &mut Context, tick: Tick| {
            let now = monotonic();
            // Skipped ticks count too, or a long stall would weigh no more than a short one.
            let lateness = (0..=tick.missed as u32).map(|n| tick.late.saturating_sub(PERIOD * n));
            firings.lock().unwrap().extend(lateness.map(|late| Firing { due: now - late, late }));
        };
        Ok(handle.post(move |cx| _ = cx.run_every(PERIOD, record))?)
    }

    pub fn finish(self) -> Record {
        let loops = self.loops.iter().map(|it| mem::take(&mut *it.lock().unwrap())).collect();
        let mut delays = Vec::new();
        for timer in self.late.lock().unwrap().iter() {
            let due = monotonic() - timer.due.elapsed();
            delays.extend(timer.shares.iter().map(|share| Delay {
                due,
                time: share.time,
                blame: Blame::of(share.cause),
                cause: share.cause.to_string(),
            }));
        }
        Record { loops, delays }
    }
}

impl Blame {
    fn of(cause: Cause) -> Blame {
        match cause {
            Cause::Callback(_)
            | Cause::Blocked(_)
            | Cause::PageFaults(_)
            | Cause::OtherTimers(_) => Blame::Callback,
            Cause::Preempted => Blame::Preemption,
            _ => Blame::Other,
        }
    }
}

impl Record {
    /// For each loop, the lateness of the ticks that were due in `window`.
    pub fn lateness(&self, window: &Range<Duration>) -> Vec<Sample> {
        let figures = |firings: &Vec<Firing>| {
            let firings = firings.iter().filter(|firing| window.contains(&firing.due));
            let late: Vec<_> = firings.map(|firing| micros(firing.late)).collect();
            if late.is_empty() {
                return Sample::new();
            }
            sample([
                ("tick p50 µs", quantile(late.clone(), 0.5)),
                ("tick p99 µs", quantile(late.clone(), 0.99)),
                ("latest tick µs", quantile(late, 1.0)),
            ])
        };
        self.loops.iter().map(figures).collect()
    }

    /// What delayed the ticks that were due in `window`. It also prints each kind's longest delay.
    pub fn causes(&self, window: &Range<Duration>) -> Sample {
        let mut figures = Sample::new();
        for (blame, name) in [
            (Blame::Callback, "callbacks"),
            (Blame::Preemption, "preemption"),
            (Blame::Other, "other"),
        ] {
            let is_counted = |delay: &&Delay| delay.blame == blame && window.contains(&delay.due);
            let delays = self.delays.iter().filter(is_counted);
            let total: Duration = delays.clone().map(|delay| delay.time).sum();
            let longest = delays.max_by_key(|delay| delay.time);
            if let Some(Delay { cause, time, .. }) = longest {
                eprintln!("{cause} ({time:.1?})");
            }
            let longest = longest.map_or(Duration::ZERO, |delay| delay.time);
            figures.push((format!("{name}: longest µs"), micros(longest)));
            figures.push((format!("{name}: total µs"), micros(total)));
        }
        figures
    }
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}
