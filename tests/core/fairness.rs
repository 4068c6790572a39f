use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use punctual::{Context, EventLoop, Interest, Precision};

use crate::common::*;
use crate::with;

/// A callback that logs itself and leaves a timer due.
fn leave_a_timer_due(cx: &mut Context, log: &Log) {
    log.push("callback");
    assert!(!cx.is_timer_due());
    cx.run_after(Duration::ZERO, log.record("timer"));
    assert!(cx.is_timer_due());
}

#[test]
fn due_timers_run_between_the_callbacks_of_every_kind_of_batch() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let _peers = [(); 2].map(|()| {
        let (near, far) = ready_pair();
        let on_ready = with!(log => move |cx: &mut _, _: &_, _| leave_a_timer_due(cx, &log));
        event_loop.watch(near, Interest::READ, on_ready).unwrap();
        event_loop.handle().post(with!(log => move |cx| leave_a_timer_due(cx, &log))).unwrap();
        event_loop.defer(with!(log => move |cx| leave_a_timer_due(cx, &log)));
        far
    });
    turn(&mut event_loop);
    assert_eq!(log.entries(), ["callback", "timer"].repeat(6));
}

/// Checks that I/O, a task and a timer all get to run on a loop that something is hogging.
fn assert_nothing_starves(event_loop: &mut EventLoop) {
    let log = Log::new();
    let (near, _far) = ready_pair();
    turns(event_loop, 2);
    event_loop
        .watch(near, Interest::READ.oneshot(), with!(log => move |_, _, _| log.push("io")))
        .unwrap();
    event_loop.handle().post(log.record("task")).unwrap();
    event_loop.run_after(MS, log.record("timer"));
    run_until(event_loop, || log.len() == 3);
}

#[test]
fn nothing_that_renews_itself_starves_the_rest() {
    fn timer(cx: &mut Context) {
        cx.run_after(Duration::ZERO, timer);
    }
    fn deferred(cx: &mut Context) {
        cx.defer(deferred);
    }
    fn task(cx: &mut Context) {
        _ = cx.handle().post(task);
    }
    fn first_task(cx: &mut Context) {
        _ = cx.handle().post_first(first_task);
    }
    fn socket(cx: &mut Context) {
        cx.watch(pair().0, Interest::WRITE, |_, _, _| ()).unwrap();
    }
    for hog in [timer, deferred, task, first_task, socket] {
        let mut event_loop = real_loop();
        hog(&mut event_loop);
        assert_nothing_starves(&mut event_loop);
    }
}

#[test]
fn a_producer_that_never_pauses_starves_nothing() {
    let mut event_loop = real_loop();
    let done = Arc::new(AtomicBool::new(false));
    let handle = event_loop.handle();
    let producer = thread::spawn(with!(done => move || {
        while !done.load(Relaxed) {
            _ = handle.try_post(|_| ());
        }
    }));
    assert_nothing_starves(&mut event_loop);
    done.store(true, Relaxed);
    producer.join().unwrap();
}

#[test]
fn a_backlog_of_tasks_is_spread_over_turns() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    for _ in 0..5_000 {
        event_loop.handle().post(log.record(())).unwrap();
    }
    turn(&mut event_loop);
    assert_eq!(log.len(), 1_024);
}

#[test]
fn a_timer_slower_than_its_period_does_not_run_after_every_task() {
    let mut event_loop = real_loop();
    let ticks = Log::new();
    let tasks = Log::new();
    event_loop.run_every(
        MS,
        with!(ticks => move |_, _| {
            ticks.push(());
            thread::sleep(2 * MS);
        }),
    );
    run_until(&mut event_loop, || ticks.len() > 0);
    for _ in 0..1_000 {
        event_loop.handle().post(tasks.record(())).unwrap();
    }
    run_until(&mut event_loop, || tasks.len() == 1_000);
    assert!(ticks.len() < 500, "{} ticks", ticks.len());
}

#[test]
fn a_timer_that_overruns_does_not_fire_again_for_each_change_from_another_thread() {
    const CHANGES: usize = 400;
    let mut event_loop = real_loop();
    let ticks = Log::new();
    event_loop.run_every(
        10 * US,
        with!(ticks => move |cx, _| {
            if ticks.len() == 0 {
                for _ in 0..CHANGES {
                    cx.handle().run_after(PATIENCE, |_| ()).unwrap();
                }
                // The changes are then made between these.
                cx.defer(|_| ());
                cx.defer(|_| ());
                cx.handle().post(|cx| cx.stop()).unwrap();
            }
            ticks.push(());
            std::thread::sleep(5 * MS);
        }),
    );
    event_loop.run().unwrap();
    assert!(ticks.len() < CHANGES / 2, "{} ticks came before the task", ticks.len());
}

#[test]
fn a_tick_that_defers_five_periods_of_work_does_not_hold_io_up() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let (near, _far) = ready_pair();
    event_loop.watch(near, Interest::READ, with!(log => move |_, _, _| log.push("io"))).unwrap();
    let job = with!(log => move |_: &mut Context| {
        log.push("job");
        let started = Instant::now();
        while started.elapsed() < 100 * US {}
    });
    event_loop.run_every(MS, move |cx, _| {
        for _ in 0..50 {
            cx.defer(job.clone());
        }
    });

    run_for(&mut event_loop, 300 * MS);

    let entries = log.entries();
    let most_in_a_row = entries.split(|&it| it == "io").map(<[_]>::len).max().unwrap();
    assert!((1..100).contains(&most_in_a_row), "{most_in_a_row} jobs ran while a socket was ready");
}

#[test]
fn first_tasks_that_post_themselves_again_let_an_ordinary_task_through_in_each_turn() {
    fn again(cx: &mut Context) {
        _ = cx.handle().post_first(again);
    }
    for mut event_loop in [real_loop(), virtual_loop()] {
        let log = Log::new();
        for _ in 0..1_000 {
            again(&mut event_loop);
        }
        for turns in 1..5 {
            event_loop.handle().post(log.record(())).unwrap();
            turn(&mut event_loop);
            assert_eq!(log.len(), turns);
        }
    }
}

#[test]
fn timers_with_slack_do_not_hold_up_one_that_has_none_or_what_it_defers() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let due = event_loop.now() + SECOND;
    for number in 0..10_000 {
        let fire = with!(log => move |cx: &mut Context| {
            log.push("slack");
            cx.defer(log.record("its job"));
            if number == 5 {
                cx.run_after(Duration::ZERO, move |cx| {
                    log.push("prompt");
                    cx.defer(log.record("flush"));
                });
            }
        });
        event_loop.timer().precision(Precision::Within(MS)).at(due, fire);
    }
    run_for(&mut event_loop, 2 * SECOND);
    assert_eq!(log.entries()[5..9], ["slack", "prompt", "flush", "slack"]);
    assert_eq!(log.len(), 20_002);
}

#[test]
fn an_overdue_timer_goes_ahead_of_earlier_ones_that_have_slack() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let now = event_loop.now();
    event_loop.timer().precision(Precision::Within(MS)).at(now - SECOND, log.record("slack"));
    event_loop.run_at(now, log.record("prompt"));
    turn(&mut event_loop);
    assert_eq!(log.entries(), ["prompt", "slack"]);
}
