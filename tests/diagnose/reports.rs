//! How late timers and stuck callbacks are reported.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use punctual::Pool;
use punctual::diagnose::Diagnostics;

use crate::common::*;
use crate::with;

/// Only the timers that a test arms for long ago are later than this.
const THRESHOLD: Duration = Duration::from_secs(60);

#[test]
fn reports_are_limited_in_rate_and_say_how_many_were_left_out() {
    let log = Log::new();
    let diagnostics = Diagnostics::default().late_after(THRESHOLD).reports_per_second(3);
    let diagnostics =
        diagnostics.on_late(with!(log => move |late| log.push((late.due, late.unreported))));
    let mut event_loop = options().diagnostics(diagnostics).build().unwrap();
    let long_ago = event_loop.now() - 2 * THRESHOLD;
    event_loop.run_after(MS, |_| ());
    for _ in 0..10 {
        event_loop.run_at(long_ago, |_| ());
    }
    run_for(&mut event_loop, SECOND + 10 * MS);
    assert_eq!(log.entries(), [(long_ago, 0); 3]);

    event_loop.run_at(long_ago, |_| ());
    run_until(&mut event_loop, || log.len() == 4);
    assert_eq!(log.entries()[3], (long_ago, 7));
}

#[test]
fn a_late_timer_is_a_tracing_event_with_its_loop_and_cause() {
    #[derive(Clone, Default)]
    struct Page(Arc<Mutex<Vec<u8>>>);

    impl std::io::Write for Page {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    // Alone, since other threads could have `tracing` remember that nobody listens.
    if run_in_a_new_process("reports::a_late_timer_is_a_tracing_event_with_its_loop_and_cause")
        .is_none()
    {
        let page = Page::default();
        tracing_subscriber::fmt()
            .with_ansi(false)
            .with_writer(with!(page => move || page.clone()))
            .init();
        let diagnostics = Diagnostics::default().late_after(THRESHOLD);
        let mut event_loop = options().name("watched").diagnostics(diagnostics).build().unwrap();
        event_loop.defer(|cx| _ = cx.run_at(cx.now() - 2 * THRESHOLD, |cx| cx.stop()));
        event_loop.run().unwrap();
        let text = String::from_utf8(page.0.lock().unwrap().clone()).unwrap();
        for part in [
            "WARN",
            "late on watched: it was armed after its deadline",
            "cause=ArmedLate",
            "lateness=120.",
        ] {
            assert!(text.contains(part), "{text}");
        }
    }
}

#[test]
fn the_watchdog_names_a_callback_once_while_it_is_still_running() {
    let log = Log::new();
    let report = with!(log => move |stuck: &punctual::diagnose::StuckCallback| {
        log.push((stuck.event_loop.name().to_owned(), stuck.name, stuck.running_for));
    });
    let options = options().diagnostics(Diagnostics::default().watchdog(20 * MS, report));
    let pool = Pool::builder().size(2).loop_options(options).build().unwrap();
    let stuck = || log.entries().into_iter().filter(|it| it.1 == "forever").collect::<Vec<_>>();
    let (release, released) = std::sync::mpsc::channel::<()>();
    pool.handles()[1].post(move |cx| cx.run_as("forever", |_| _ = released.recv())).unwrap();
    wait_until(|| stuck().len() == 1);
    std::thread::sleep(100 * MS);
    drop(release);
    assert!(
        matches!(&stuck()[..], [(name, _, time)] if name == "punctual-1" && *time >= 20 * MS),
        "{:?}",
        stuck()
    );
}

#[test]
fn the_watchdog_sees_a_long_callback_that_is_made_of_short_named_parts() {
    let log = Log::new();
    let report = with!(log => move |stuck: &punctual::diagnose::StuckCallback| {
        log.push((stuck.name, stuck.running_for));
    });
    let options = options().diagnostics(Diagnostics::default().watchdog(20 * MS, report));
    let mut event_loop = options.build().unwrap();
    let is_reported = with!(log => move || log.len() > 0);
    event_loop.defer(move |cx| {
        let start = cx.now();
        while !is_reported() && start.elapsed() < PATIENCE {
            cx.run_as("part", |_| std::thread::sleep(MS));
        }
    });
    turns(&mut event_loop, 1);
    assert!(matches!(log.entries()[..], [(_, time)] if time >= 20 * MS), "{:?}", log.entries());
}

#[test]
fn the_watchdog_also_names_a_later_part_that_is_stuck() {
    let log = Log::new();
    let report =
        with!(log => move |stuck: &punctual::diagnose::StuckCallback| log.push(stuck.name));
    let options = options().diagnostics(Diagnostics::default().watchdog(20 * MS, report));
    let mut event_loop = options.panic_policy(punctual::PanicPolicy::Propagate).build().unwrap();
    event_loop.defer(with!(log => move |cx| {
        for part in ["first", "second"] {
            cx.run_as(part, |_| wait_until(|| log.entries().contains(&part)));
        }
    }));
    turns(&mut event_loop, 1);
    assert!(log.entries().ends_with(&["first", "second"]), "{:?}", log.entries());
}

#[test]
fn the_watchdog_says_which_numbered_part_is_stuck() {
    let log = Log::new();
    let report = with!(log => move |stuck: &punctual::diagnose::StuckCallback| {
        log.push((stuck.number, stuck.to_string()));
    });
    let options = options().diagnostics(Diagnostics::default().watchdog(20 * MS, report));
    let mut event_loop = options.panic_policy(punctual::PanicPolicy::Propagate).build().unwrap();
    let is_reported = with!(log => move |room| log.entries().iter().any(|it| it.0 == Some(room)));
    event_loop.defer(move |cx| {
        for room in [0, 7] {
            cx.run_as_numbered("room", room, |_| wait_until(|| is_reported(room)));
        }
    });
    turns(&mut event_loop, 1);
    let (_, text) = log.entries().pop().unwrap();
    assert!(text.starts_with("room 7 has been running"), "{text}");
}

#[test]
fn its_threads_end_with_its_last_loop() {
    let log = Log::new();
    let guard = log.on_drop("dropped");
    let diagnostics = Diagnostics::default().watchdog(SECOND, move |_| guard.keep());
    let event_loop = options().diagnostics(diagnostics).build().unwrap();
    assert_eq!(log.len(), 0);
    drop(event_loop);
    wait_until(|| log.len() == 1);
}
