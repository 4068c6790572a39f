use std::io;
use std::sync::Arc;
use std::thread;

use punctual::{Context, EventLoop, Interest};

use crate::common::*;

#[test]
fn stats_can_be_read_while_the_loop_is_stuck() {
    let pool = pool(1);
    let (near, _far) = pair();
    let handle = pool.pick();
    handle
        .call(|cx| {
            cx.watch(near, Interest::READ, |_, _, _| ()).unwrap();
            for _ in 0..3 {
                cx.run_after(PATIENCE, |_| ());
            }
        })
        .unwrap();
    let _blocked = block(handle);
    for _ in 0..5 {
        handle.post(|_| ()).unwrap();
    }

    let stats = handle.stats();

    assert_eq!((stats.watches, stats.timers, stats.queued_tasks), (1, 3, 5));
    assert!(stats.turns >= 1);
}

#[test]
fn lateness_is_measured_from_the_deadline() {
    let mut event_loop = virtual_loop();
    let now = event_loop.now();
    for late in 1..=100 {
        event_loop.run_at(now - late * MS, |_| ());
    }
    turn(&mut event_loop);

    let lateness = event_loop.handle().stats().lateness;

    assert_eq!((lateness.count, lateness.max), (100, 100 * MS));
    assert!((50 * MS..54 * MS).contains(&lateness.p50));
}

#[test]
fn load_rises_while_a_callback_runs_and_falls_while_the_loop_sleeps() {
    let pool = pool(1);
    let blocked = block(pool.pick());
    wait_until(|| pool.pick().load() > 0.5);
    drop(blocked);
    wait_until(|| pool.pick().load() == 0.0);
}

/// The `tracing` output of one turn.
fn reports_of(mut event_loop: EventLoop) -> String {
    struct Sink(Log<u8>);

    impl io::Write for &Sink {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            for &byte in bytes {
                self.0.push(byte);
            }
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    // Other tests reach the same call sites, and a global subscriber keeps those enabled.
    let sink = Arc::new(Sink(Log::new()));
    tracing_subscriber::fmt().with_writer(Arc::clone(&sink)).init();
    turn(&mut event_loop);
    String::from_utf8(sink.0.entries()).unwrap()
}

#[test]
fn slow_and_panicking_callbacks_are_reported_by_name() {
    fn dawdle(_: &mut Context) {
        thread::sleep(2 * MS);
    }
    fn explode(_: &mut Context) {
        panic!("the reason");
    }
    let mut event_loop =
        EventLoop::builder().name("watched").report_slow_callbacks(MS).build().unwrap();
    event_loop.handle().post(dawdle).unwrap();
    event_loop.defer(explode);

    let reports = reports_of(event_loop);

    let has = |words: [&str; 3]| reports.lines().any(|line| words.iter().all(|w| line.contains(w)));
    assert!(has(["ran too long", "watched", "::dawdle"]), "{reports}");
    assert!(has(["the reason", "watched", "::explode"]), "{reports}");
}
