use std::cell::RefCell;
use std::thread;

use punctual::{Handle, TryPostError};

use crate::common::*;
use crate::with;

#[test]
fn each_post_runs_once_on_the_loop_in_its_threads_order() {
    #[derive(Default)]
    struct Next(RefCell<[u32; 3]>);

    let pool = pool(1);
    thread::scope(|scope| {
        for producer in 0..3 {
            let handle = pool.pick();
            scope.spawn(move || {
                for i in 0..20_000 {
                    handle
                        .post(move |cx| {
                            assert!(cx.handle().is_current());
                            let next = cx.storage().get_or_insert_with(Next::default);
                            assert_eq!(
                                std::mem::replace(&mut next.0.borrow_mut()[producer], i + 1),
                                i
                            );
                        })
                        .unwrap();
                }
            });
        }
    });
    let counts = pool.pick().call(|cx| cx.storage().get::<Next>().unwrap().0.take());
    assert_eq!(counts, Ok([20_000; 3]));
}

#[test]
fn no_wake_up_is_lost_on_a_loop_that_keeps_falling_asleep() {
    let pool = pool(1);
    assert!((0..5_000).all(|i| pool.pick().call(move |_| i) == Ok(i)));
}

#[test]
fn a_post_from_the_loop_does_not_run_inline() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    event_loop.defer(with!(log => move |cx| {
        cx.handle().post(log.record("posted")).unwrap();
        log.push("returned");
    }));
    turn(&mut event_loop);
    assert_eq!(log.entries(), ["returned", "posted"]);
}

#[test]
fn first_tasks_overtake_waiting_ones_and_keep_their_own_order() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let handle = event_loop.handle();
    handle
        .post(with!(log => move |cx| cx.handle().post_first(log.record(3_000)).unwrap()))
        .unwrap();
    handle.post(log.record(3_001)).unwrap();
    for i in 0..3_000 {
        handle.post_first(log.record(i)).unwrap();
    }
    turns(&mut event_loop, 3);
    assert!(log.entries().into_iter().eq(0..3_002));
}

#[test]
fn try_post_hands_the_closure_back_when_full_or_closed() {
    let mut event_loop = options().task_limit(2).build().unwrap();
    let log = Log::new();
    let handle = event_loop.handle();
    handle.try_post(log.record(1)).unwrap();
    handle.post(log.record(2)).unwrap();

    let Err(TryPostError::Full(third)) = handle.try_post(log.record(3)) else { panic!() };
    turn(&mut event_loop);
    handle.try_post(third).unwrap();
    drop(event_loop);
    let refused = handle.try_post(log.record(4)).unwrap_err();
    assert!(matches!(refused, TryPostError::Closed(_)));
    refused.into_inner()(&mut real_loop());

    assert_eq!(log.entries(), [1, 2, 3, 4]);
}

#[test]
fn stop_ends_the_run_after_the_turn_and_the_loop_can_run_again() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    event_loop.run_after(MS, |cx| cx.stop());
    event_loop.run_after(MS, log.record("same turn"));
    event_loop.run_after(2 * MS, log.record("next run"));

    event_loop.run().unwrap();
    assert_eq!(log.entries(), ["same turn"]);
    run_for(&mut event_loop, 2 * MS);
    assert_eq!(log.entries(), ["same turn", "next run"]);
}

#[test]
fn a_stop_before_the_run_is_not_forgotten() {
    for mut event_loop in [real_loop(), virtual_loop()] {
        event_loop.run_after(PATIENCE, |_| panic!("the stop was forgotten"));
        event_loop.handle().stop();
        event_loop.run().unwrap();
        event_loop.stop();
        turns(&mut event_loop, 2);
        event_loop.run().unwrap();
    }
}

#[test]
fn a_stop_from_another_thread_wakes_the_loop() {
    for mut event_loop in [real_loop(), virtual_loop()] {
        let handle = event_loop.handle();
        let stopper = thread::spawn(move || {
            wait_until(|| handle.stats().turns == 1);
            handle.stop();
        });
        event_loop.run().unwrap();
        stopper.join().unwrap();
        assert_eq!(event_loop.handle().stats().turns, 1);
    }
}

#[test]
fn destructors_may_use_the_loop_since_no_lock_is_held() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let handle = event_loop.handle();
    let reentrant =
        || OnDrop(Some(with!(handle, log => move || log.push(handle.post(|_| ()).is_ok()))));

    let held = reentrant();
    handle.post(move |_| held.keep()).unwrap();
    let held = reentrant();
    assert!(handle.run_after(SECOND, move |_| held.keep()).unwrap().cancel());
    turn(&mut event_loop);
    drop(event_loop);
    let held = reentrant();
    handle.post(move |_| held.keep()).unwrap_err();

    assert_eq!(log.entries(), [true, true, false]);
}

#[test]
fn the_current_handle_is_that_of_the_innermost_running_loop() {
    let mut outer = virtual_loop();
    let log = Log::new();
    outer.defer(with!(log => move |cx| {
        let mut inner = virtual_loop();
        inner.defer(with!(log => move |cx| log.push(Handle::current() == Some(cx.handle()))));
        turn(&mut inner);
        log.push(Handle::current() == Some(cx.handle()) && !inner.handle().is_current());
    }));
    turn(&mut outer);
    assert_eq!(log.entries(), [true, true]);
    assert_eq!(Handle::current(), None);
}

#[test]
fn storage_holds_one_value_of_each_type_for_each_loop() {
    let mut ours = virtual_loop();
    let mut theirs = virtual_loop();
    assert_eq!(ours.storage().insert(1u8), None);
    assert_eq!(ours.storage().insert(2u8).as_deref(), Some(&1));
    assert_eq!(*ours.storage().get_or_insert_with(|| "text"), "text");
    assert_eq!(*ours.storage().get_or_insert_with(|| 3u8), 2);
    assert_eq!(theirs.storage().get::<u8>(), None);
    assert_eq!(ours.storage().remove::<u8>().as_deref(), Some(&2));
    assert_eq!(ours.storage().get::<u8>(), None);
}

#[test]
fn the_task_limit_counts_tasks_that_the_loop_has_taken_and_not_run() {
    let mut event_loop = options().task_limit(3).build().unwrap();
    let log = Log::new();
    let fill = with!(log => move |cx: &mut punctual::Context| {
        log.push((0..9).take_while(|_| cx.handle().try_post(|_| ()).is_ok()).count());
    });
    event_loop.handle().post(fill).unwrap();
    for _ in 0..2 {
        event_loop.handle().post(|_| ()).unwrap();
    }
    turn(&mut event_loop);
    assert_eq!(log.entries(), [1]);
}
