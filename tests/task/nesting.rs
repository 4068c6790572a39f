//! Loops inside loops, and sleeps that are changed from outside their tasks.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use futures_lite::StreamExt;
use futures_lite::future::poll_once;
use punctual::task;

use crate::common::*;
use crate::with;

#[test]
fn code_in_an_inner_loop_never_gets_the_outer_loops_context() {
    let mut outer = virtual_loop();
    let outer_handle = outer.handle();
    let nested = async {
        task::sleep(9 * SECOND).await;
        let mut inner = virtual_loop();
        let seen = Log::new();
        let inner_handle = inner.handle();
        let mut sleep = task::sleep(SECOND);
        let in_future = inner.block_on(async {
            sleep = task::sleep(SECOND);
            poll_once(&mut sleep).await;
            task::with_context(|cx| cx.handle())
        });
        assert!(in_future.unwrap() == inner_handle && inner_handle.stats().timers == 1);

        inner.defer(with!(seen => move |cx| {
            drop(sleep);
            let lent = std::panic::catch_unwind(|| task::with_context(|_| ()));
            seen.push((lent.is_ok(), task::now() == cx.now()));
        }));
        turns(&mut inner, 2);
        assert_eq!((seen.entries(), inner_handle.stats().timers), (vec![(false, true)], 0));
        task::with_context(|cx| cx.handle())
    };
    assert!(outer.block_on(nested).unwrap() == outer_handle);
}

#[test]
fn a_sleep_that_is_reset_from_a_callback_or_a_thread_wakes_its_task_at_the_new_deadline() {
    for (seconds, from_thread) in [(2, false), (9, false), (2, true), (9, true)] {
        let mut event_loop = virtual_loop();
        let woken = Log::new();
        let start = event_loop.now();
        let sleep = Arc::new(Mutex::new(task::sleep_until(start + 5 * SECOND)));
        event_loop.spawn(with!(sleep, woken => poll_fn(move |task| {
            woken.push(task::now() - start);
            Pin::new(&mut *sleep.lock().unwrap()).poll(task)
        })));
        event_loop.run_after(SECOND, move |_| {
            let reset = || [7, seconds].map(|it| sleep.lock().unwrap().reset(start + it * SECOND));
            if from_thread {
                std::thread::scope(|it| it.spawn(reset).join().unwrap())
            } else {
                reset()
            };
        });
        run_for(&mut event_loop, 60 * SECOND);
        assert_eq!(woken.entries(), [0, seconds].map(|it| it * SECOND));
    }
}

#[test]
fn an_interval_is_a_stream_and_can_start_again() {
    let mut event_loop = virtual_loop();
    let start = event_loop.now();
    let ticks = event_loop.block_on(async {
        let mut interval = task::interval(10 * MS);
        let mut ticks: Vec<_> = (&mut interval).take(2).collect().await;
        task::sleep(3 * MS).await;
        interval.reset();
        ticks.extend(interval.next().await);
        interval.reset_at(start + 35 * MS);
        ticks.extend([interval.tick().await, interval.tick().await]);
        ticks
    });
    assert!(
        ticks.unwrap().iter().map(|it| it.due - start).eq([10, 20, 33, 35, 45].map(|it| it * MS))
    );
}
