//! Diagnostics on every loop, traces taken from another thread, and callbacks that get stuck.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use punctual::Handle;
use punctual::diagnose::{Diagnostics, Recording};
use serde_json::Value;

use crate::ledger::{Fact, Ledger};
use crate::round::{PATIENCE, Round, millis};

/// The size of each recorder. It is so small that a loop often overwrites what is being copied.
const EVENTS: usize = 256;
const STUCK: &str = "stuck on purpose";

pub(crate) fn diagnostics(reports: &Ledger) -> Diagnostics {
    let late = reports.clone();
    let recorded = reports.clone();
    let stuck = reports.clone();
    Diagnostics::default()
        .recorder_size(EVENTS)
        .reports_per_second(100)
        .on_late(move |timer| {
            let explained: Duration = timer.shares.iter().map(|share| share.time).sum();
            assert_eq!(explained, timer.lateness, "the causes do not add up: {timer:?}");
            late.note(Fact::LatenessExplained);
        })
        .on_recording(move |_, recording| {
            assert!(checked_events(recording).iter().any(|event| event["ph"] == "i"));
            recorded.note(Fact::TraceTriggered);
        })
        .watchdog(Duration::from_millis(10), move |callback| {
            stuck.note_if(Fact::StuckCallbackNamed, callback.name == STUCK);
        })
}

pub(crate) fn inspect(round: &Round, mut random: Rng) {
    while round.is_on() {
        thread::sleep(millis(&mut random, 0..40));
        checked_events(&Recording::of(round.loops.handles()).unwrap());
        round.ledger.note(Fact::TraceTaken);
        if random.u8(..10) == 0 {
            block_until_named(round, round.any_loop(&mut random));
        }
    }
}

/// Keeps a loop in one callback until the watchdog has named it, and a trace has shown it.
fn block_until_named(round: &Round, handle: &Handle) {
    let named = || round.reports.count(Fact::StuckCallbackNamed);
    let start = Instant::now();
    let before = named();
    let (release, released) = mpsc::channel::<()>();
    if handle.post(move |cx| cx.run_as(STUCK, |_| _ = released.recv())).is_err() {
        return;
    }
    round.ledger.note(Fact::CallbackStuck);
    while named() == before {
        assert!(start.elapsed() < PATIENCE, "the watchdog never named a stuck callback");
        thread::sleep(Duration::from_millis(1));
    }
    let events = checked_events(&Recording::of([handle]).unwrap());
    let last = events.last().unwrap();
    assert!(last["name"] == STUCK && last["args"]["still_running"] == true, "{last}");
    drop(release);
}

/// Returns the events of a trace, and asserts that its spans are in order. A span that was overwritten
/// while it was being copied would not be.
fn checked_events(recording: &Recording) -> Vec<Value> {
    let mut json = Vec::new();
    recording.write_json(&mut json).unwrap();
    let mut trace: Value = serde_json::from_slice(&json).unwrap();
    let Value::Array(events) = trace["traceEvents"].take() else { panic!("{trace}") };
    let spans: Vec<_> = events.iter().filter(|event| event["ph"] == "X").collect();
    let nanos = |span: &Value, field| (span[field].as_f64().unwrap() * 1e3).round() as u64;
    for track in spans.chunk_by(|a, b| a["tid"] == b["tid"]) {
        assert!(track.len() <= EVENTS);
        for pair in track.windows(2) {
            let end = nanos(pair[0], "ts") + nanos(pair[0], "dur");
            assert!(end <= nanos(pair[1], "ts"), "spans overlap: {} and {}", pair[0], pair[1]);
        }
    }
    events
}
