use std::ops::ControlFlow;
use std::time::Duration;

use punctual::{Context, Interest};

use crate::common::*;
use crate::with;

/// Starts a job that takes `count` steps.
fn steps(cx: &mut Context, count: usize, mut f: impl FnMut(&mut Context, usize) + 'static) {
    let mut numbers = 0..count;
    cx.run_in_steps(move |cx| {
        if let Some(number) = numbers.next() {
            f(cx, number);
        }
        if numbers.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
}

#[test]
fn timers_fire_between_steps_and_the_job_goes_on_before_the_next_callback() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let step = with!(log => move |cx: &mut Context, _| {
        log.push("step");
        cx.run_after(Duration::ZERO, log.record("timer"));
    });
    let start = with!(log => move |cx: &mut Context| {
        steps(cx, 2, step);
        log.push("started");
    });
    event_loop.handle().post(start).unwrap();
    event_loop.handle().post(log.record("next")).unwrap();
    turn(&mut event_loop);
    assert_eq!(log.entries(), ["started", "step", "timer", "step", "timer", "next"]);
}

#[test]
fn a_long_job_shares_its_turns_with_io_and_keeps_its_order() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let (near, _far) = ready_pair();
    let start = event_loop.now();
    event_loop.run_after(SECOND, |_| ());
    event_loop.watch(near, Interest::READ, with!(log => move |_, _, _| log.push(None))).unwrap();
    steps(&mut event_loop, 2_100, with!(log => move |_, number| log.push(Some(number))));
    for _ in 0..3 {
        event_loop.run_once(None).unwrap();
    }

    let shares = [0..1_024, 1_024..2_048, 2_048..2_100];
    let expected = shares.into_iter().flat_map(|share| share.map(Some).chain([None]));
    assert!(log.entries().into_iter().eq(expected));
    assert_eq!(event_loop.now(), start);
}

#[test]
fn a_timers_job_and_what_it_defers_go_ahead_of_the_job_that_it_interrupted() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let inner = with!(log => move |cx: &mut Context, _| {
        log.push("inner");
        cx.defer(log.record("flush"));
    });
    let mut timer = Some(|cx: &mut Context| steps(cx, 2, inner));
    let outer = with!(log => move |cx: &mut Context, _| {
        log.push("outer");
        timer.take().map(|timer| cx.run_after(Duration::ZERO, timer));
    });
    steps(&mut event_loop, 2, outer);
    turn(&mut event_loop);
    assert_eq!(log.entries(), ["outer", "inner", "inner", "flush", "flush", "outer"]);
}

#[test]
fn jobs_that_start_jobs_for_ever_starve_nothing() {
    fn again(cx: &mut Context) {
        steps(cx, 1, |cx, _| _ = (!cx.handle().is_closed()).then(|| again(cx)));
    }
    let mut event_loop = virtual_loop();
    let log = Log::new();
    again(&mut event_loop);
    event_loop.handle().post(log.record("task")).unwrap();
    turn(&mut event_loop);
    assert_eq!(log.entries(), ["task"]);
}

#[test]
fn a_panic_ends_only_its_own_job() {
    let mut event_loop = forgiving_loop();
    let log = Log::new();
    steps(&mut event_loop, 9, |_, _| panic!("on purpose"));
    steps(&mut event_loop, 2, with!(log => move |_, number| log.push(number)));
    turns(&mut event_loop, 2);
    assert_eq!((log.entries(), event_loop.handle().stats().panics), (vec![0, 1], 1));
}

#[test]
fn a_dropped_loop_finishes_its_jobs_and_gives_up_on_an_endless_one() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let dropped = log.on_drop(usize::MAX);
    steps(&mut event_loop, usize::MAX, move |_, _| dropped.keep());
    steps(&mut event_loop, 1_500, with!(log => move |_, number| log.push(number)));
    drop(event_loop);
    assert!(log.entries().into_iter().eq((0..1_500).chain([usize::MAX])));
}

#[test]
fn at_a_drop_slow_steps_neither_outlast_the_limit_nor_crowd_out_another_job() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let slow =
        with!(log => move |_: &mut Context, _| (log.push("slow"), std::thread::sleep(400 * MS)).0);
    steps(&mut event_loop, 9, slow);
    steps(&mut event_loop, 1, with!(log => move |_, _| log.push("other")));
    drop(event_loop);
    assert!(log.entries().starts_with(&["slow", "other"]) && log.len() <= 4, "{:?}", log.entries());
}

#[test]
fn timers_fire_between_deferred_jobs_however_deep_the_timers_that_deferred_them() {
    fn nest(cx: &mut Context, depth: usize, log: Log) {
        cx.run_after(Duration::ZERO, move |cx| {
            if depth > 0 {
                cx.defer(move |cx| nest(cx, depth - 1, log));
                return cx.defer(|_| ());
            }
            for log in [(); 3].map(|()| log.clone()) {
                cx.defer(move |cx| {
                    log.push("job");
                    cx.run_after(Duration::ZERO, log.record("timer"));
                });
            }
        });
    }
    for depth in 0..6 {
        let mut event_loop = virtual_loop();
        let log = Log::new();
        nest(&mut event_loop, depth, log.clone());
        turns(&mut event_loop, 9);
        assert_eq!(log.entries(), ["job", "timer"].repeat(3), "at depth {depth}");
    }
}

#[test]
fn timers_that_defer_more_than_gets_done_are_held_back() {
    let mut event_loop = real_loop();
    let given = Log::new();
    let done = Log::new();
    let tick = with!(given, done => move |cx: &mut Context, _| {
        for done in [(); 2].map(|()| done.clone()) {
            given.push(());
            cx.defer(move |_| (std::thread::sleep(20 * US), done.push(())).0);
        }
        assert!(given.len() - done.len() < 200);
    });
    event_loop.run_every(10 * US, tick);
    run_until(&mut event_loop, || done.len() > 1_000);
}

#[test]
fn a_remote_timer_waits_for_no_step_deferred_job_or_urgent_task() {
    type Work = Box<dyn Fn(&mut Context) + Send>;
    let starts: [fn(&mut Context, [Work; 2]); 4] = [
        |cx, work| steps(cx, 2, move |cx, number| work[number](cx)),
        |cx, work| {
            for work in work {
                cx.defer(work);
            }
        },
        |cx, work| {
            _ = cx.run_at(cx.now(), |cx| {
                for work in work {
                    cx.defer(work);
                }
            })
        },
        |cx, work| {
            for work in work {
                cx.handle().post_first(work).unwrap();
            }
        },
    ];
    for start in starts {
        let mut event_loop = virtual_loop();
        let log = Log::new();
        let work = with!(log => move |cx: &mut Context| {
            log.push("work");
            cx.handle().run_after(Duration::ZERO, log.record("timer")).unwrap();
            assert!(cx.is_timer_due());
        });
        start(&mut event_loop, [Box::new(work.clone()), Box::new(work)]);
        turns(&mut event_loop, 2);
        assert_eq!(log.entries(), ["work", "timer"].repeat(2));
    }
}

#[test]
fn a_remote_timer_is_armed_before_a_later_post_runs() {
    let mut event_loop = virtual_loop();
    let handle = event_loop.handle();
    let log = Log::new();
    for _ in 0..3_000 {
        handle.run_after(SECOND, |_| ()).unwrap();
    }
    handle.post(with!(log => move |cx| log.push(cx.handle().stats().timers))).unwrap();
    turn(&mut event_loop);
    assert_eq!(log.entries(), [3_000]);
}
