//! One program, inside calloop and inside tokio.

use std::io::{Read, Write};
use std::thread;
use std::time::Instant;

use calloop::generic::Generic;
use calloop::{Mode, PostAction};
use punctual::{Context, Interest, NestedLoop, Precision};
use tokio::io::unix::AsyncFd;

use crate::common::*;
use crate::with;

const STEPS: [&str; 6] = ["timer", "exact timer", "deferred", "post", "socket", "job"];

/// Each step starts the next, so the host is woken by each kind of work alone.
fn program(log: &Log) -> NestedLoop {
    let mut nested = real_loop().into_nested().unwrap();
    let (near, mut far) = pair();
    let on_byte = with!(log => move |cx: &mut Context, mut near: &Stream, _| {
        near.read_exact(&mut [0]).unwrap();
        log.push("socket");
        let done = with!(log => move |cx: &mut Context, _| {
            log.push("job");
            cx.stop();
        });
        punctual::BlockingPool::shared().run(cx, || thread::sleep(MS), done);
    });
    nested.watch(near, Interest::READ, on_byte).unwrap();
    let deferred = with!(log => move |cx: &mut Context| {
        log.push("deferred");
        let handle = cx.handle();
        thread::spawn(move || {
            thread::sleep(MS);
            handle.call(log.record("post")).unwrap();
            thread::sleep(MS);
            far.write_all(b"x").unwrap();
            wait_until(|| handle.is_closed());
        });
    });
    let timer = with!(log => move |cx: &mut Context| {
        log.push("timer");
        let due = cx.now() + 2 * MS;
        cx.timer().precision(Precision::Exact).at(due, move |cx| {
            assert!(Instant::now() >= due);
            log.push("exact timer");
            cx.defer(deferred);
        });
    });
    nested.run_after(MS, timer);
    nested
}

#[test]
fn every_kind_of_work_wakes_calloop() {
    for mode in [Mode::Level, Mode::Edge] {
        let log = Log::new();
        let mut host = calloop::EventLoop::<bool>::try_new().unwrap();
        let mut nested = program(&log);
        let descriptor = std::os::fd::AsFd::as_fd(&nested).try_clone_to_owned().unwrap();
        let source = Generic::new(descriptor, calloop::Interest::READ, mode);
        let turn = move |_, _: &mut _, has_stopped: &mut bool| {
            *has_stopped = nested.turn()?.is_break();
            Ok(PostAction::Continue)
        };
        host.handle().insert_source(source, turn).unwrap();
        let start = Instant::now();
        let mut has_stopped = false;
        while !has_stopped && start.elapsed() < PATIENCE {
            host.dispatch(PATIENCE, &mut has_stopped).unwrap();
        }
        assert_eq!(log.entries(), STEPS);
    }
}

#[test]
fn every_kind_of_work_wakes_tokio() {
    let log = Log::new();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let drive = async {
        let nested = program(&log);
        let interest = tokio::io::Interest::READABLE;
        // SAFETY: the loop keeps its one descriptor open for as long as it lives.
        let mut nested = unsafe { AsyncFd::register_with_interest(nested, interest) }?;
        loop {
            nested.readable().await?.clear_ready();
            if nested.get_mut().turn()?.is_break() {
                return std::io::Result::Ok(());
            }
        }
    };
    runtime.block_on(async { tokio::time::timeout(PATIENCE, drive).await }).unwrap().unwrap();
    assert_eq!(log.entries(), STEPS);
}
