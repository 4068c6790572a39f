//! The flight recorder, and its traces.

use std::io::ErrorKind;
use std::time::Duration;

use punctual::diagnose::{Diagnostics, Recording};
use punctual::{Handle, Pool};
use serde_json::Value;

use crate::common::*;
use crate::with;

pub(crate) fn events_of(recording: &Recording) -> Vec<Value> {
    let mut json = Vec::new();
    recording.write_json(&mut json).unwrap();
    serde_json::from_slice::<Value>(&json).unwrap()["traceEvents"].as_array().unwrap().clone()
}

pub(crate) fn recorded_pool(diagnostics: Diagnostics, name: &str) -> Pool {
    Pool::builder()
        .size(2)
        .name(name)
        .loop_options(options().diagnostics(diagnostics))
        .build()
        .unwrap()
}

fn named<'a>(events: &'a [Value], name: &str) -> Vec<&'a Value> {
    events.iter().filter(|it| it["name"] == name).collect()
}

#[test]
fn each_loop_is_a_track_of_slices_that_do_not_overlap_and_names_stay_text() {
    const ODD: &str = "a \"name\"\\ with\n\u{1}\u{2028} </script> ✓ \"}]";
    let pool = recorded_pool(Diagnostics::default(), ODD);
    pool.handles()[1].run_after(20 * MS, |cx| cx.run_as(ODD, |_| ())).unwrap();
    wait_until(|| pool.handles()[1].stats().lateness.count == 1);
    let events = events_of(&Recording::of(pool.handles()).unwrap());

    let titles: Vec<_> =
        named(&events, "thread_name").iter().map(|it| it["args"]["name"].clone()).collect();
    assert_eq!(titles, [format!("{ODD}-0"), format!("{ODD}-1")]);
    let [slice] = named(&events, ODD)[..] else { panic!("{events:?}") };
    assert!(slice["tid"] == 2 && slice["ph"] == "X" && slice["cat"] == "timer");
    assert_eq!(events.iter().filter(|it| it["args"]["late_us"].is_number()).count(), 1);

    let nanos = |it: &Value, key| (it[key].as_f64().unwrap() * 1e3).round() as u64;
    let track: Vec<_> = events.iter().filter(|it| it["tid"] == 2 && it["ph"] == "X").collect();
    assert!(
        track.windows(2).all(|it| nanos(it[0], "ts") + nanos(it[0], "dur") <= nanos(it[1], "ts"))
    );
}

#[test]
fn it_keeps_only_the_latest_and_shows_a_callback_that_is_stuck() {
    let pool = recorded_pool(Diagnostics::default().recorder_size(64), "loop");
    let handle = &pool.handles()[0];
    handle.call(|cx| cx.run_as("early", |_| ())).unwrap();
    for _ in 0..100 {
        handle.post(|_| ()).unwrap();
    }
    let _release = block(handle);
    let events = events_of(&Recording::of([handle]).unwrap());
    let last = events.last().unwrap();
    assert!(
        last["name"].as_str().unwrap().contains("common::block")
            && last["args"]["still_running"] == true
    );
    assert_eq!((events.len(), named(&events, "early").len()), (1 + 63 + 1, 0));
}

#[test]
fn a_late_timer_triggers_a_recording_of_every_loop_off_the_loop() {
    let log = Log::new();
    let minute = Duration::from_secs(60);
    let take =
        with!(log => move |_: &_, it: &Recording| log.push((Handle::current(), events_of(it))));
    let pool = recorded_pool(Diagnostics::default().late_after(minute).on_recording(take), "loop");
    pool.handles()[0]
        .post(move |cx| {
            for _ in 0..5 {
                cx.run_at(cx.now() - 2 * minute, |_| ());
            }
        })
        .unwrap();
    wait_until(|| log.len() > 0);
    let (current, events) = log.entries().remove(0);
    assert_eq!((current, named(&events, "thread_name").len()), (None, 2));
    assert_eq!(events.iter().filter(|it| it["ph"] == "i" && it["tid"] == 1).count(), 1);
}

#[test]
fn late_timers_trigger_at_most_one_recording_a_second() {
    let log = Log::new();
    let minute = Duration::from_secs(60);
    let take = with!(log => move |_: &_, _: &Recording| log.push(()));
    let pool = recorded_pool(Diagnostics::default().late_after(minute).on_recording(take), "loop");
    let started = std::time::Instant::now();
    let be_late = move |cx: &mut punctual::Context, _| _ = cx.run_at(cx.now() - 2 * minute, |_| ());
    pool.handles()[0].run_every(120 * MS, be_late).unwrap();
    wait_until(|| log.len() >= 2);
    assert!(started.elapsed() >= Duration::from_secs(1));
}

#[test]
fn writing_on_a_loop_is_refused_and_so_is_a_loop_with_no_recorder() {
    let recorded = recorded_pool(Diagnostics::default(), "loop");
    let write =
        |cx: &mut punctual::Context| Recording::of([&cx.handle()]).unwrap().write_json(Vec::new());
    assert_eq!(recorded.pick().call(write).unwrap().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(Recording::of(pool(1).handles()).unwrap_err().kind(), ErrorKind::InvalidInput);
}
