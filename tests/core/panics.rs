use std::panic::{AssertUnwindSafe, catch_unwind};

use punctual::{AfterPanic, CaughtPanic, EventLoop, Interest, PanicEnds, PanicPolicy};

use crate::common::*;
use crate::with;

#[test]
fn a_panic_removes_its_watch_or_timer_and_the_loop_goes_on() {
    let mut event_loop = forgiving_loop();
    let log = Log::new();
    let (near, _far) = ready_pair();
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
    let first = bomb();
    let second = bomb();
    event_loop.run_every(MS, move |cx, tick| _ = (first.keep(), cx.cancel(tick.id)));
    event_loop.run_after(SECOND, move |_| second.keep());
    event_loop.defer(move |_| std::panic::panic_any(bomb()));
    run_for(&mut event_loop, 2 * MS);
    drop(event_loop);
    assert_eq!(handle.stats().panics, 3);
}

#[test]
fn a_propagated_panic_leaves_run_and_loses_no_task() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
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

/// A loop whose hook logs each panic, and answers `wish`.
fn hooked(wish: AfterPanic) -> (EventLoop, Log<CaughtPanic>) {
    let log = Log::new();
    let hook = with!(log => move |_: &mut _, panic: &CaughtPanic| {
        log.push(panic.clone());
        wish
    });
    (EventLoop::builder().virtual_time().on_panic(hook).build().unwrap(), log)
}

fn told(log: &Log<CaughtPanic>) -> Vec<(String, PanicEnds)> {
    log.entries().into_iter().map(|panic| (panic.message.unwrap(), panic.ends)).collect()
}

#[test]
fn the_hook_hears_of_each_panic_and_what_it_ends() {
    let (mut event_loop, log) = hooked(AfterPanic::Remove);
    let (near, _far) = ready_pair();
    let watch = event_loop.watch(near, Interest::READ, |_, _, _| panic!("watch")).unwrap();
    event_loop.handle().post(|_| panic!("task")).unwrap();
    let timer = event_loop.run_every(MS, |_, _| panic!("periodic"));
    event_loop.run_after(2 * MS, |cx| _ = cx.contain(|_| panic!("contained")));

    run_for(&mut event_loop, 5 * MS);

    let expected = [
        ("watch", PanicEnds::Watch(watch)),
        ("task", PanicEnds::Call),
        ("periodic", PanicEnds::Timer(timer)),
        ("contained", PanicEnds::Call),
    ];
    assert_eq!(told(&log), expected.map(|(message, ends)| (message.to_owned(), ends)));
    assert!(log.entries().iter().all(|panic| panic.callback.contains("the_hook_hears")));
    assert!(!event_loop.cancel(timer) && !event_loop.unwatch(watch));
}

#[test]
fn the_hook_can_keep_a_timer_on_its_grid_and_a_watch() {
    let (mut event_loop, log) = hooked(AfterPanic::Keep);
    let ticks = Log::new();
    let start = event_loop.now();
    let tick = with!(ticks => move |_: &mut _, tick: punctual::Tick| {
        ticks.push(tick.due - start);
        panic!("periodic");
    });
    event_loop.run_every(2 * MS, tick.clone());
    event_loop.handle().run_every(3 * MS, tick).unwrap();
    run_for(&mut event_loop, 7 * MS);
    assert_eq!(ticks.entries(), [2, 3, 4, 6, 6].map(|millis| millis * MS));

    let (near, _far) = ready_pair();
    event_loop.watch(near, Interest::READ, |_, _, _| panic!("watch")).unwrap();
    turns(&mut event_loop, 3);
    assert_eq!(log.len(), 5 + 3);
}

#[test]
fn the_hook_can_stop_the_loop_and_is_not_told_of_its_own_panic() {
    let options = EventLoop::builder().virtual_time().on_panic(|cx, _| {
        cx.stop();
        panic!("the hook's own");
    });
    let mut event_loop = options.build().unwrap();
    let timer = event_loop.run_every(MS, |_, _| panic!("periodic"));
    event_loop.run().unwrap();
    turns(&mut event_loop, 3);
    assert_eq!(event_loop.handle().stats().panics, 2);
    assert!(!event_loop.cancel(timer));
}

#[test]
#[cfg(feature = "task")]
fn the_hook_hears_of_a_future() {
    let (mut event_loop, log) = hooked(AfterPanic::Keep);
    let held = event_loop.spawn(async { panic!("future") });
    turns(&mut event_loop, 3);
    assert_eq!(told(&log), [("future".to_owned(), PanicEnds::Future)]);
    drop(held);
    turns(&mut event_loop, 3);
    assert_eq!((log.len(), event_loop.handle().stats().panics), (1, 1));
}

#[test]
#[cfg(feature = "net")]
fn the_hook_hears_of_a_session_by_its_name() {
    use punctual::net::{Connection, Session, TcpServer};

    struct Fragile;

    impl Session for Fragile {
        fn on_data(&mut self, _: &mut Connection<'_>, _: &[u8]) -> usize {
            panic!("session")
        }
    }

    let (mut event_loop, log) = hooked(AfterPanic::Keep);
    let server = TcpServer::bind("127.0.0.1:0").unwrap();
    let server = server.serve_local(&mut event_loop, || Fragile).unwrap();
    let mut client = std::net::TcpStream::connect(server.local_addr()).unwrap();
    std::io::Write::write_all(&mut client, b"x").unwrap();
    wait_until(|| {
        turn(&mut event_loop);
        log.len() > 0
    });
    assert_eq!(told(&log), [("session".to_owned(), PanicEnds::Session)]);
    assert!(log.entries()[0].callback.ends_with("Fragile"));
}

#[test]
#[cfg(feature = "broadcast")]
fn the_hook_hears_of_a_subscription() {
    use punctual::broadcast::{Publisher, WhenSlow};

    let (mut event_loop, log) = hooked(AfterPanic::Keep);
    let mut publisher = Publisher::new();
    let channel = publisher.channel();
    let _kept = channel.subscribe(&mut event_loop, WhenSlow::Skip, |_, _| panic!("subscriber"));
    publisher.send("one");
    publisher.send("two");
    turns(&mut event_loop, 3);
    assert_eq!(told(&log), [("subscriber".to_owned(), PanicEnds::Subscription)]);
}
