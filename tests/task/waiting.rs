//! Waiting for any descriptor, with `Async`.

use std::io::{ErrorKind, Write};
use std::sync::Arc;

use futures_lite::future::{block_on, poll_once, zip};
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use punctual::task::{self, Async, Elapsed};

use crate::common::*;

#[test]
fn more_than_the_buffers_hold_goes_through_in_order() {
    let (near, far) = pair();
    let mut data = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut data);
    let mut near = Async::new(near);
    let mut far = Async::new(far);
    let mut received = vec![0; data.len()];
    let (written, read) =
        real_loop().block_on(zip(near.write_all(&data), far.read_exact(&mut received))).unwrap();
    assert!(written.is_ok() && read.is_ok() && received == data);
}

#[test]
fn readable_waits_for_the_system_and_wakes_every_waiter() {
    let (near, mut far) = pair();
    let near = Arc::new(Async::new(near));
    real_loop()
        .block_on(async {
            near.writable().await.unwrap();
            assert_eq!(task::timeout(MS, near.readable()).await.err(), Some(Elapsed));
            let waiters = [(); 3]
                .map(|()| crate::with!(near => task::spawn(async move { near.readable().await })));
            task::yield_now().await;
            far.write_all(b"x").unwrap();
            for waiter in waiters {
                waiter.await.unwrap().unwrap();
            }
        })
        .unwrap();
}

#[test]
fn a_cancelled_read_loses_nothing_and_leaves_the_loop_at_rest() {
    let mut event_loop = real_loop();
    let (near, mut far) = pair();
    let mut byte = [0];
    let mut near = Async::new(near);
    assert!(event_loop.block_on(poll_once(near.read(&mut byte))).unwrap().is_none());
    far.write_all(b"x").unwrap();
    run_for(&mut event_loop, 20 * MS);
    assert!(event_loop.handle().stats().turns < 8);

    event_loop.block_on(near.read_exact(&mut byte)).unwrap().unwrap();
    drop(near);
    turn(&mut event_loop);
    assert_eq!((byte, event_loop.handle().stats().watches), (*b"x", 0));
}

#[test]
fn a_descriptor_outlives_the_loop_that_watched_it() {
    let first = pool(1);
    let second = pool(1);
    let (near, mut far) = pair();
    let near = Arc::new(Async::new(near));
    first.pick().spawn(crate::with!(near => async move { near.readable().await })).unwrap();
    wait_until(|| first.pick().stats().watches == 1);
    let reader = second.pick().spawn(async move {
        near.read_with(|mut it| std::io::Read::read(&mut it, &mut [0])).await
    });

    drop(first);
    wait_until(|| second.pick().stats().watches == 1);
    far.write_all(b"x").unwrap();

    assert_eq!(block_on(reader.unwrap()).unwrap().unwrap(), 1);
}

#[test]
fn waiting_with_no_loop_is_an_error() {
    let (near, _far) = pair();
    assert_eq!(block_on(Async::new(near).readable()).unwrap_err().kind(), ErrorKind::Other);
}

#[test]
fn a_task_that_loops_on_writable_does_not_starve_a_writer() {
    let (near, _far) = pair();
    let near = Arc::new(Async::new(near));
    let written = real_loop().block_on(async {
        task::spawn(crate::with!(near => async move { while near.writable().await.is_ok() {} }));
        task::yield_now().await;
        let writer = task::spawn(async move { near.write_with(|mut it| it.write(b"x")).await });
        task::timeout(PATIENCE, writer).await
    });
    assert_eq!(written.unwrap().unwrap().unwrap().unwrap(), 1);
}

#[test]
fn data_that_came_in_time_beats_a_timeout_after_a_stall() {
    let mut event_loop = real_loop();
    let (near, mut far) = pair();
    let read = event_loop.block_on(async {
        task::with_context(|cx| {
            cx.run_after(std::time::Duration::ZERO, move |cx| {
                far.write_all(b"x").unwrap();
                std::thread::sleep(50 * MS);
                cx.storage().insert(far);
            })
        });
        task::timeout(10 * MS, Async::new(near).read(&mut [0])).await
    });
    assert_eq!(read.unwrap().unwrap().unwrap(), 1);
}
