//! Spawning, waking and aborting futures, their panics, and their loop's end.

use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::thread;

use futures_lite::future::block_on;
use punctual::task::{self, JoinError};
use punctual::{Closed, Handle};

use crate::common::*;
use crate::with;

/// Stays pending, and hands out its waker at each poll.
fn hand_out_wakers(wakers: &Log<Waker>) -> impl Future<Output = ()> + use<> {
    with!(wakers => poll_fn(move |task| {
        wakers.push(task.waker().clone());
        Poll::Pending
    }))
}

#[test]
fn block_on_takes_a_future_that_borrows_and_spawns_ones_that_are_not_send() {
    let mut event_loop = virtual_loop();
    let mut total = 0;
    let sum = async {
        for task in (0..1_000).map(|i| task::spawn(async move { Rc::new(i) })).collect::<Vec<_>>() {
            total += *task.await.unwrap();
        }
    };
    event_loop.block_on(sum).unwrap();
    assert_eq!(total, 499_500);
}

#[test]
fn futures_spawned_through_a_handle_run_on_its_loop() {
    let pool = pool(1);
    let sent = pool.pick().spawn(async { Handle::current() }).unwrap();
    let made_there = pool.pick().spawn_with(|| async {
        let local = Rc::new(Handle::current());
        task::yield_now().await;
        (*local).clone()
    });
    for task in [sent, made_there.unwrap()] {
        assert_eq!(block_on(task).unwrap().as_ref(), Some(pool.pick()));
    }
}

#[test]
fn no_wake_from_another_thread_is_lost() {
    let pool = pool(2);
    let other = pool.handles()[1].clone();
    let bounce = async move {
        for i in 0..3_000 {
            assert_eq!(other.spawn(async move { i }).unwrap().await.unwrap(), i);
        }
    };
    block_on(pool.handles()[0].spawn(bounce).unwrap()).unwrap();
}

#[test]
fn many_wakes_give_one_poll() {
    let mut event_loop = virtual_loop();
    let wakers = Log::new();
    event_loop.spawn(hand_out_wakers(&wakers));
    turn(&mut event_loop);
    let waker = wakers.entries().remove(0);
    let waking = thread::spawn(move || {
        for _ in 0..9 {
            waker.wake_by_ref();
        }
    });
    waking.join().unwrap();
    turns(&mut event_loop, 3);
    assert_eq!(wakers.len(), 2);
}

#[test]
fn an_abort_from_any_thread_drops_the_future_on_its_loop_before_the_handle_hears() {
    let pool = pool(1);
    let log = Log::new();
    let dropped = OnDrop(Some(with!(log => move || log.push(Handle::current()))));
    let task = pool
        .pick()
        .spawn(async move {
            dropped.keep();
            pending::<()>().await;
        })
        .unwrap();
    task.abort();
    assert!(matches!(block_on(task), Err(JoinError::Aborted)));
    assert_eq!(log.entries(), [Some(pool.pick().clone())]);
}

#[test]
fn an_abort_after_the_end_changes_nothing() {
    let mut event_loop = virtual_loop();
    let task = event_loop.spawn(async { 7 });
    turn(&mut event_loop);
    task.abort();
    assert_eq!(event_loop.block_on(task).unwrap().unwrap(), 7);
}

#[test]
fn a_panic_comes_back_through_the_handle_or_else_goes_to_the_loop() {
    let mut event_loop = forgiving_loop();
    let task = event_loop.spawn(async { panic!("on purpose") });
    let error = event_loop.block_on(task).unwrap().unwrap_err();
    assert_eq!(error.to_string(), "the task panicked: on purpose");
    assert_eq!(event_loop.handle().stats().panics, 0);

    event_loop.spawn(async { panic!("unheard") });
    turn(&mut event_loop);
    assert_eq!(event_loop.handle().stats().panics, 1);
}

#[test]
fn a_panic_comes_out_of_block_on_and_the_loop_can_be_used_again() {
    let mut event_loop = forgiving_loop();
    let payload =
        catch_unwind(AssertUnwindSafe(|| event_loop.block_on(async { panic!("on purpose") })));
    assert_eq!(payload.unwrap_err().downcast_ref(), Some(&"on purpose"));
    assert_eq!(event_loop.block_on(async { 1 }).unwrap(), 1);
}

#[test]
fn shutdown_drops_pending_futures_on_their_loop_and_later_wakes_do_nothing() {
    let pool = pool(1);
    let log = Log::new();
    let wakers = Log::new();
    let handle = pool.pick().clone();
    let dropped = OnDrop(Some(with!(log => move || {
        log.push(Handle::current());
        let held = log.on_drop(None);
        task::spawn(async move { held.keep() });
    })));
    let waiting = hand_out_wakers(&wakers);
    let task = handle.spawn(async move { (waiting.await, dropped.keep()) }).unwrap();
    wait_until(|| wakers.len() == 1);

    drop(pool);

    assert_eq!(log.entries(), [Some(handle.clone()), None]);
    for waker in wakers.entries() {
        waker.wake();
    }
    assert!(matches!(block_on(task), Err(JoinError::Closed)));
    assert_eq!(handle.spawn(async {}).unwrap_err(), Closed);
}

#[test]
fn futures_and_callbacks_mix() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    event_loop.run_after(
        MS,
        with!(log => move |cx| {
            cx.spawn(async move {
                log.push("future");
                task::with_context(|cx| cx.run_after(MS, log.record("callback")));
            });
        }),
    );
    run_for(&mut event_loop, 3 * MS);
    assert_eq!(log.entries(), ["future", "callback"]);
}

#[test]
fn futures_that_are_always_ready_starve_nothing() {
    let mut event_loop = real_loop();
    event_loop.spawn(async {
        loop {
            task::sleep(std::time::Duration::ZERO).await
        }
    });
    event_loop.spawn(async {
        loop {
            task::yield_now().await
        }
    });
    event_loop.spawn(async {
        loop {
            task::spawn(async {}).await.unwrap()
        }
    });
    let log = Log::new();
    let (near, _far) = ready_pair();
    turns(&mut event_loop, 2);

    event_loop
        .watch(near, punctual::Interest::READ.oneshot(), with!(log => move |_, _, _| log.push(())))
        .unwrap();
    event_loop.handle().post(log.record(())).unwrap();
    event_loop.run_after(MS, log.record(()));
    run_until(&mut event_loop, || log.len() == 3);
}

#[test]
fn a_busy_future_gives_way_to_a_due_timer_after_two_operations() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    event_loop
        .block_on(async {
            task::with_context(|cx| cx.run_at(cx.now(), log.record("timer")));
            for _ in 0..3 {
                task::sleep_until(task::now()).await;
                log.push("ready");
            }
        })
        .unwrap();
    assert_eq!(log.entries(), ["ready", "ready", "timer", "ready"]);
}

#[test]
fn a_panic_that_its_handle_never_collects_reaches_the_loop() {
    let mut event_loop = forgiving_loop();
    let handle = event_loop.spawn(async { panic!("on purpose") });
    turns(&mut event_loop, 2);
    assert_eq!(event_loop.handle().stats().panics, 0);
    drop(handle);
    turn(&mut event_loop);
    assert_eq!(event_loop.handle().stats().panics, 1);
}

#[test]
fn a_panic_in_a_finished_futures_destructor_reaches_its_handle() {
    let bomb = OnDrop(Some(|| panic!("on purpose")));
    let future = std::future::poll_fn(move |_| {
        bomb.keep();
        std::task::Poll::Ready(())
    });
    let joined = forgiving_loop().block_on(async { task::spawn(future).await }).unwrap();
    assert!(matches!(joined, Err(task::JoinError::Panicked(_))), "{joined:?}");
}

#[test]
fn an_uncollected_panic_is_counted_at_shutdown_too() {
    let mut event_loop = forgiving_loop();
    let handle = event_loop.handle();
    event_loop.spawn(async {
        let _child = task::spawn(async { panic!("held by its parent") });
        std::future::pending::<()>().await;
    });
    turns(&mut event_loop, 2);
    event_loop.spawn(async { panic!("first polled at shutdown") });
    drop(event_loop);
    assert_eq!(handle.stats().panics, 2);
}
