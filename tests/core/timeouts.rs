//! Timeouts that users set.

use std::io::Write;
use std::ops::ControlFlow;
use std::thread;

use punctual::{Context, Interest, Precision, TimerId};

use crate::common::*;
use crate::with;

#[test]
fn a_timeout_fires_at_its_time_and_is_moved_and_cancelled_as_a_timer_is() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let start = event_loop.now();
    let mut arm = |delay| {
        event_loop.timer().timeout_after(delay, with!(log => move |cx| log.push(cx.now() - start)))
    };
    let [kept, cancelled, postponed, hastened] = [2 * MS, MS, MS, 9 * MS].map(&mut arm);
    assert!(event_loop.cancel(cancelled));
    assert!(event_loop.reschedule(postponed, start + 5 * MS));
    assert!(event_loop.reschedule(hastened, start + 3 * MS));
    assert!(!virtual_loop().cancel(kept));

    run_for(&mut event_loop, SECOND);

    assert_eq!(log.entries(), [2 * MS, 3 * MS, 5 * MS]);
    assert!(!event_loop.cancel(kept));
}

#[test]
fn a_timeout_with_slack_keeps_its_bound() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let due = event_loop.now() + SECOND;
    let timer = event_loop.timer().precision(Precision::Within(100 * MS));
    timer.timeout_at(due, with!(log => move |cx| log.push(cx.now())));
    run_for(&mut event_loop, 2 * SECOND);
    assert!((due + US..=due + 100 * MS).contains(&log.entries()[0]));
}

fn work() {
    thread::sleep(100 * US);
}

#[test]
fn a_reply_that_came_during_a_stall_cancels_the_timeout_however_much_work_is_ahead_of_it() {
    type Reply = fn(&mut Context, TimerId);
    let replies: [(&str, Reply); 5] = [
        ("a socket", |cx, timeout| {
            let (near, mut far) = pair();
            far.write_all(b"x").unwrap();
            let on_ready = move |cx: &mut Context, _: &_, _| _ = (cx.cancel(timeout), &far);
            cx.watch(near, Interest::READ.oneshot(), on_ready).unwrap();
        }),
        ("a task", |cx, timeout| {
            for _ in 0..100 {
                cx.handle().post(|_| work()).unwrap();
            }
            cx.handle().post(move |cx| _ = cx.cancel(timeout)).unwrap();
        }),
        ("what a task defers", |cx, timeout| {
            let defer_much = move |cx: &mut Context| {
                for _ in 0..100 {
                    cx.defer(|_| work());
                }
                cx.defer(move |cx| cx.defer(move |cx| _ = cx.cancel(timeout)));
            };
            cx.handle().post(defer_much).unwrap();
        }),
        ("deferred work", |cx, timeout| {
            for _ in 0..100 {
                cx.defer(|_| work());
            }
            cx.defer(move |cx| _ = cx.cancel(timeout));
        }),
        ("a job in steps", |cx, timeout| {
            let mut steps = 0..200;
            cx.run_in_steps(move |cx| {
                work();
                if steps.next().is_some() {
                    return ControlFlow::Continue(());
                }
                cx.cancel(timeout);
                ControlFlow::Break(())
            });
        }),
    ];
    for (way, reply) in replies {
        let mut event_loop = real_loop();
        let log = Log::new();
        let timeout = event_loop.timer().timeout_after(MS, log.record("false"));
        event_loop.timer().timeout_after(MS, log.record("true"));
        reply(&mut event_loop, timeout);
        thread::sleep(2 * MS);
        run_until(&mut event_loop, || log.len() > 0);
        assert_eq!(log.entries(), ["true"], "with the reply in {way}");
    }
}

#[test]
fn a_job_that_never_ends_does_not_keep_a_timeout_from_firing() {
    let mut event_loop = real_loop();
    let log = Log::new();
    event_loop.run_in_steps(|cx| {
        if cx.handle().is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    event_loop.timer().timeout_after(MS, log.record("timeout"));
    run_until(&mut event_loop, || log.len() > 0);
}
