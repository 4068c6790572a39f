//! The thread that reports callbacks which have not returned.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::background::{self, LoopList};
use super::reports::StuckCallback;
use crate::Handle;
use crate::event_loop::layer::{RunningCallback, Span};
use crate::timer::Time;
use crate::util::Hook;

/// The watchdog looks this many times in its limit, but no more often than `SHORTEST_PERIOD`.
const LOOKS: u32 = 4;
const SHORTEST_PERIOD: Duration = Duration::from_micros(250);

pub(super) type OnStuck = dyn Fn(&StuckCallback) + Send + Sync;

/// What the user has asked of a watchdog.
#[derive(Clone, Debug)]
pub(super) struct WatchdogOptions {
    pub(super) limit: Duration,
    pub(super) on_stuck: Hook<OnStuck>,
}

/// Keeps the watchdog's thread running, until this is dropped.
pub(super) struct Watchdog {
    _keep_alive: mpsc::Sender<()>,
}

/// A part's name and number.
type Name = (&'static str, Option<u32>);

/// What the watchdog has seen of one loop.
#[derive(Default)]
struct Observations {
    /// The running callback, known by when it began.
    callback: Streak<Time>,
    /// That callback's latest part, known by its start and its name.
    part: Streak<(Time, Name)>,
    /// The name in the last report.
    reported: Option<Name>,
}

/// How many looks in a row have found the same thing. Counting looks, not time, means that a stop of the whole
/// process is no callback's fault.
#[derive(Default)]
struct Streak<T> {
    seen: T,
    looks: u64,
}

impl Watchdog {
    pub(super) fn start(options: WatchdogOptions, loops: LoopList) -> io::Result<Watchdog> {
        let (keep_alive, dropped) = mpsc::channel();
        background::spawn("punctual-watch", move || {
            let period = (options.limit / LOOKS).max(SHORTEST_PERIOD);
            #[allow(
                clippy::mutable_key_type,
                reason = "a handle hashes by its loop's id, which is fixed"
            )]
            let mut observations = HashMap::<Handle, Observations>::new();
            while dropped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                let handles = loops.handles();
                observations.retain(|handle, _| handles.contains(handle));
                for event_loop in handles {
                    if let Some(running) = event_loop.running_callback()
                        && observations.entry(event_loop.clone()).or_default().look(&running)
                    {
                        report(event_loop, &running, &*options.on_stuck);
                    }
                }
            }
        })?;
        Ok(Watchdog { _keep_alive: keep_alive })
    }
}

fn report(event_loop: Handle, running: &RunningCallback, on_stuck: &OnStuck) {
    let Span { name, number, .. } = running.part;
    let running_for = running.part.end.since(running.began);
    tracing::warn!(
        event_loop = event_loop.name(),
        callback = name,
        number,
        ?running_for,
        "a callback is still running"
    );
    background::call_hook(|| on_stuck(&StuckCallback { event_loop, name, number, running_for }));
}

impl Observations {
    /// Counts a look, and returns whether to report: the callback has just passed the limit, or a part with
    /// another name has done so by itself.
    fn look(&mut self, running: &RunningCallback) -> bool {
        let name = (running.part.name, running.part.number);
        let has_callback_passed = self.callback.look(running.began);
        let has_part_passed = self.part.look((running.part.start, name));
        let must_report = has_callback_passed || has_part_passed && self.reported != Some(name);
        if must_report {
            self.reported = Some(name);
        }
        must_report
    }
}

impl<T: PartialEq> Streak<T> {
    /// Counts a look, and returns whether `seen` passes the limit with it.
    fn look(&mut self, seen: T) -> bool {
        self.looks = if self.seen == seen { self.looks + 1 } else { 1 };
        self.seen = seen;
        self.looks == u64::from(LOOKS) + 1
    }
}
