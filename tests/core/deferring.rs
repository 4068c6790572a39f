use std::time::Duration;

use punctual::{Closed, Interest};

use crate::common::*;
use crate::with;

#[test]
fn deferred_work_runs_when_its_own_batch_or_pass_ends() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let (near, _far) = ready_pair();
    event_loop
        .watch(near, Interest::READ, with!(log => move |cx, _, _| cx.defer(log.record("from io"))))
        .unwrap();
    event_loop.handle().post(with!(log => move |cx| {
        cx.defer(log.record("from the task"));
        cx.run_after(Duration::ZERO, with!(log => move |cx| cx.defer(log.record("from the timer"))));
        cx.run_after(Duration::ZERO, log.record("second timer"));
    })).unwrap();
    event_loop.handle().post(log.record("second task")).unwrap();

    turn(&mut event_loop);

    let expected = ["from io", "second timer", "from the timer", "second task", "from the task"];
    assert_eq!(log.entries(), expected);
}

#[test]
fn what_deferred_work_defers_waits_a_turn_and_the_loop_stays_awake() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let start = event_loop.now();
    event_loop.run_after(SECOND, |_| ());
    event_loop.run_at(start, with!(log => move |cx| cx.defer(move |cx| cx.defer(log.record(())))));

    event_loop.run_once(None).unwrap();
    assert_eq!(log.len(), 0);
    event_loop.run_once(None).unwrap();
    assert_eq!((log.len(), event_loop.now()), (1, start));
}

#[test]
fn a_destructor_can_defer_through_a_local_handle() {
    let mut event_loop = virtual_loop();
    let local = event_loop.local_handle();
    let doomed = event_loop.run_after(2 * MS, |_| panic!("the guard did not cancel it"));
    let guard =
        OnDrop(Some(with!(local => move || local.defer(move |cx| _ = cx.cancel(doomed)).unwrap())));
    event_loop.run_after(MS, move |_| guard.keep());

    run_for(&mut event_loop, 3 * MS);
    drop(event_loop);

    assert_eq!(local.defer(|_| ()), Err(Closed));
}

#[test]
fn timers_run_between_the_jobs_that_a_timer_deferred() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let arm = with!(log => move |cx: &mut punctual::Context| {
        cx.run_after(Duration::ZERO, move |cx| {
            log.push("timer");
            cx.defer(log.record("its job"));
        });
    });
    let second = log.record("second job");
    event_loop.run_after(MS, |cx| {
        cx.defer(arm);
        cx.defer(second);
    });
    event_loop.run_once(None).unwrap();
    assert_eq!(log.entries(), ["timer", "second job", "its job"]);
}
