use std::io;

use punctual::{CallError, Closed, Interest, Pool};

use crate::common::*;
use crate::with;

#[test]
fn a_call_refuses_to_block_a_loops_thread() {
    let pool = pool(2);
    let owned = real_loop();
    assert_eq!(owned.handle().call(|_| ()), Err(CallError::WouldDeadlock));
    for target in pool.handles().to_vec() {
        let inner = pool.handles()[0].call(move |_| target.call_first(|_| ()));
        assert_eq!(inner, Ok(Err(CallError::WouldDeadlock)));
    }
}

#[test]
fn a_call_reports_a_panic_or_a_closed_loop() {
    let pool = Pool::new(1).unwrap();
    let handle = pool.pick().clone();
    assert_eq!(handle.call::<()>(|_| panic!("on purpose")), Err(CallError::Panicked));
    assert_eq!(handle.call(|_| 7), Ok(7));
    drop(pool);
    assert_eq!(handle.call(|_| 7), Err(CallError::Closed));
}

#[test]
fn call_first_overtakes_waiting_tasks() {
    let pool = pool(1);
    let log = Log::new();
    let handle = pool.pick();
    let blocked = block(handle);
    handle.post(log.record("posted")).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| handle.call_first(log.record("called")).unwrap());
        wait_until(|| handle.stats().queued_tasks == 2);
        drop(blocked);
    });
    drop(pool);
    assert_eq!(log.entries(), ["called", "posted"]);
}

#[test]
fn watches_are_managed_from_another_thread_through_call() -> io::Result<()> {
    let pool = pool(1);
    let log = Log::new();
    let (near, _far) = ready_pair();
    let handle = pool.pick();
    let on_ready = with!(log => move |_: &mut _, _: &_, _| log.push(()));
    let id = handle.call(|cx| cx.watch(near, Interest::NONE, on_ready))??;
    handle.call(move |cx| cx.modify(id, Interest::READ.oneshot()))??;
    wait_until(|| log.len() == 1);
    assert!(handle.call(move |cx| cx.unwatch(id))?);
    Ok(())
}

#[test]
fn call_then_delivers_every_outcome_on_the_calling_loop() {
    let mut caller = virtual_loop();
    let mut callee = forgiving_loop();
    let log = Log::new();
    let home = caller.handle();
    let target = callee.handle();
    let then = || {
        with!(log, home => move |cx: &mut punctual::Context, result| {
            assert_eq!(cx.handle(), home);
            log.push(result);
        })
    };
    target.call_then(&mut caller, |_| 1, then());
    target.call_then(&mut caller, |_| panic!("on purpose"), then());
    turn(&mut callee);
    drop(callee);
    target.call_then(&mut caller, |_| 3, then());
    home.call_then(&mut caller, |_| 4, then());
    assert_eq!(log.len(), 0);

    turns(&mut caller, 2);

    assert_eq!(log.entries(), [Ok(1), Err(CallError::Panicked), Err(CallError::Closed), Ok(4)]);
}

#[test]
fn a_caller_that_shuts_down_still_hears_how_its_calls_stand() {
    let mut caller = virtual_loop();
    let mut callee = virtual_loop();
    let log = Log::new();
    callee.handle().call_then(&mut caller, |_| 1, with!(log => move |_, result| log.push(result)));
    turn(&mut callee);
    callee.handle().call_then(&mut caller, |_| 2, with!(log => move |_, result| log.push(result)));
    drop(caller);
    drop(callee);
    assert_eq!(log.entries(), [Ok(1), Err(CallError::Closed)]);
}

#[test]
fn errors_convert_into_io_errors_that_name_the_cause() {
    assert_eq!(io::Error::from(Closed).to_string(), "the event loop has shut down");
    assert_eq!(io::Error::from(CallError::WouldDeadlock).kind(), io::ErrorKind::Deadlock);
    let event_loop = options().task_limit(0).build().unwrap();
    assert_eq!(
        io::Error::from(event_loop.handle().try_post(|_| ()).unwrap_err()).kind(),
        io::ErrorKind::WouldBlock
    );
}
