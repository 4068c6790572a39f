use std::panic::{AssertUnwindSafe, catch_unwind};

use punctual::{Interest, PanicPolicy};

use crate::common::*;

#[test]
fn a_panic_removes_its_watch_or_timer_and_the_loop_goes_on() {
    let (mut event_loop, log, (near, _far)) = (forgiving_loop(), Log::new(), ready_pair());
    let handle = event_loop.handle();
    event_loop.watch(near, Interest::READ, |_, _, _| panic!("watch")).unwrap();
    event_loop.run_every(MS, |_, _| panic!("periodic"));
    event_loop.run_after(MS, |_| panic!("one-shot"));
    event_loop.defer(|_| panic!("deferred"));
    handle.post(|_| panic!("task")).unwrap();
    handle.post(log.record("task")).unwrap();
    event_loop.on_shutdown(|_| panic!("hook"));
    event_loop.on_shutdown(log.record("hook"));

    run_for(&mut event_loop, 5 * MS);

    let stats = handle.stats();
    assert_eq!((stats.panics, stats.watches, stats.timers), (5, 0, 0));
    drop(event_loop);
    assert_eq!(log.entries(), ["task", "hook"]);
}

#[test]
fn panicking_destructors_are_contained_too() {
    let mut event_loop = forgiving_loop();
    let handle = event_loop.handle();
    let bomb = || OnDrop(Some(|| panic!("destructor")));
    let (first, second) = (bomb(), bomb());
    event_loop.run_every(MS, move |cx, tick| _ = (first.keep(), cx.cancel(tick.id)));
    event_loop.run_after(SECOND, move |_| second.keep());
    event_loop.defer(move |_| std::panic::panic_any(bomb()));
    run_for(&mut event_loop, 2 * MS);
    drop(event_loop);
    assert_eq!(handle.stats().panics, 3);
}

#[test]
fn a_propagated_panic_leaves_run_and_loses_no_task() {
    let (mut event_loop, log) = (virtual_loop(), Log::new());
    assert_eq!(event_loop.panic_policy(), PanicPolicy::Propagate);
    event_loop.handle().post(|_| panic!("on purpose")).unwrap();
    event_loop.handle().post(log.record("next")).unwrap();

    let payload = catch_unwind(AssertUnwindSafe(|| event_loop.run())).unwrap_err();

    assert_eq!(payload.downcast_ref(), Some(&"on purpose"));
    assert_eq!(punctual::Handle::current(), None);
    run_for(&mut event_loop, MS);
    assert_eq!(log.entries(), ["next"]);
}

#[test]
fn a_panic_on_a_pool_that_propagates_comes_out_of_its_drop() {
    let pool = pool(1);
    pool.pick().post(|_| panic!("on purpose")).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| drop(pool))).is_err());
}

#[test]
fn contain_keeps_a_panic_from_the_callback_around_it() {
    let mut event_loop = forgiving_loop();
    assert_eq!(event_loop.contain(|_| 1), Some(1));
    assert_eq!(event_loop.contain(|_| panic!("on purpose")), None::<()>);
    assert_eq!(event_loop.handle().stats().panics, 1);
}
