use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use punctual::{Closed, Context, Interest};

use crate::common::*;
use crate::with;

#[test]
fn dropping_a_loop_runs_tasks_then_hooks_then_drops_the_rest() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let handle = event_loop.handle();
    let watch = log.on_drop("watch dropped");
    let timer = log.on_drop("timer dropped");
    event_loop.storage().insert(log.on_drop("storage dropped"));
    event_loop
        .watch(pair().0, Interest::WRITE, move |_, _, _| panic!("{:?}", watch.keep()))
        .unwrap();
    event_loop.run_after(Duration::ZERO, move |_| panic!("{:?}", timer.keep()));
    event_loop.on_shutdown(with!(log => move |cx| {
        cx.on_shutdown(log.record("added hook"));
        cx.defer(log.record("deferred by a hook"));
    }));
    event_loop.on_shutdown(log.record("hook"));
    handle
        .post(with!(log => move |cx| {
            assert_eq!(cx.handle().post(|_| ()), Err(Closed));
            log.push("task");
        }))
        .unwrap();

    drop(event_loop);

    let ran = ["task", "deferred by a hook", "hook", "added hook"];
    assert_eq!(log.entries()[..4], ran);
    assert_eq!(log.entries()[4..], ["watch dropped", "timer dropped", "storage dropped"]);
    assert_eq!(handle.post(|_| ()), Err(Closed));
}

#[test]
fn every_post_accepted_while_the_loop_ends_runs() {
    for _ in 0..50 {
        let pool = pool(1);
        let ran = Arc::new(AtomicUsize::new(0));
        let handle = pool.pick().clone();
        let poster = thread::spawn(with!(ran => move || {
            let post = || handle.post(with!(ran => move |_| _ = ran.fetch_add(1, Relaxed)));
            (0..100_000).take_while(|_| post().is_ok()).count()
        }));
        wait_until(|| ran.load(Relaxed) > 0);
        drop(pool);
        assert_eq!(poster.join().unwrap(), ran.load(Relaxed));
    }
}

#[test]
fn deferred_work_that_renews_itself_does_not_keep_a_loop_alive() {
    fn again(cx: &mut Context) {
        cx.defer(again);
    }
    let mut event_loop = virtual_loop();
    let log = Log::new();
    event_loop.defer(again);
    event_loop.on_shutdown(log.record("hook"));
    drop(event_loop);
    assert_eq!(log.entries(), ["hook"]);
}
