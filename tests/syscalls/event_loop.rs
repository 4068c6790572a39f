use std::io::ErrorKind;
use std::os::unix::thread::JoinHandleExt;
use std::thread;
use std::time::Instant;

use punctual::{Interest, Precision};

use crate::common::*;
use crate::intercept::{Call, count, fail};
use crate::with;

#[test]
fn a_modify_that_changes_nothing_makes_no_call_unless_it_rearms() {
    let mut event_loop = real_loop();
    let (near, _far) = pair();
    let id = event_loop.watch(near, Interest::READ, |_, _, _| ()).unwrap();
    let read = Interest::READ;
    let none = Interest::NONE;
    for (interest, calls) in [(read, 0), (none, 1), (read.edge(), 2), (read.oneshot(), 2)] {
        let twice = || {
            for _ in 0..2 {
                event_loop.modify(id, interest).unwrap();
            }
        };
        assert_eq!(count(Call::EpollCtl, twice), calls, "{interest:?}");
    }
}

#[test]
fn a_failed_watch_or_modify_leaves_the_loop_as_it_was() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let (near, _far) = ready_pair();
    let id =
        event_loop.watch(near, Interest::READ, with!(log => move |_, _, _| log.push(()))).unwrap();

    fail(Call::EpollCtl, libc::ENOSPC, 2);
    let error = event_loop.watch(pair().0, Interest::WRITE, |_, _, _| panic!()).unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::ENOSPC));
    let error = event_loop.modify(id, Interest::NONE).unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::ENOSPC));
    let file = std::fs::File::open(env!("CARGO_MANIFEST_PATH")).unwrap();
    let error = event_loop.watch(file, Interest::READ, |_, _, _| panic!()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PermissionDenied);

    turn(&mut event_loop);
    assert_eq!((log.len(), event_loop.handle().stats().watches), (1, 1));
}

#[test]
fn the_timerfd_is_set_only_when_the_first_deadline_moves_closer() {
    let mut event_loop = real_loop();
    let handle = event_loop.handle();
    let id = event_loop.run_after(PATIENCE, |_| ());
    // Each of these turns goes to sleep before the post that ends it.
    let mut settings_in_a_turn = |move_to| {
        let when = event_loop.now() + move_to;
        event_loop.reschedule(id, when);
        let turns = handle.stats().turns;
        thread::scope(|scope| {
            scope.spawn(|| {
                wait_until(|| handle.stats().turns > turns && handle.busy_for().is_zero());
                handle.post(|_| ()).unwrap();
            });
            count(Call::SetTimer, || event_loop.run_once(None).unwrap())
        })
    };
    assert_eq!([2, 3, 4, 1].map(|times| settings_in_a_turn(times * PATIENCE)), [1, 0, 0, 1]);
}

#[test]
fn a_timer_costs_at_most_one_setting_and_one_wait() {
    for precision in [Precision::Standard, Precision::Exact] {
        let mut event_loop = options().precision(precision).build().unwrap();
        for call in [Call::SetTimer, Call::EpollWait] {
            assert!(
                count(call, || {
                    for _ in 0..10 {
                        run_for(&mut event_loop, 2 * MS);
                    }
                }) <= 10
            );
        }
    }
}

#[test]
fn a_wake_up_that_was_booked_among_dense_timers_does_not_outlive_them() {
    let mut event_loop = real_loop();
    let log = Log::new();
    for index in 0..5_000 {
        event_loop.run_after(20 * MS + 10 * US * index, with!(log => move |_| log.push(index)));
    }
    run_for(&mut event_loop, 80 * MS);
    assert_eq!(log.len(), 5_000);
    assert!(count(Call::EpollWait, || run_for(&mut event_loop, 50 * MS)) <= 2);
}

#[test]
fn an_idle_loop_wakes_at_most_once_for_cancelled_timers() {
    let mut event_loop = real_loop();
    let ids: Vec<_> =
        (0..5_000).map(|i| event_loop.run_after(10 * MS + 10 * US * i, |_| ())).collect();
    event_loop.run_once(Some(MS)).unwrap();
    for id in ids {
        event_loop.cancel(id);
    }
    assert!(count(Call::EpollWait, || run_for(&mut event_loop, 100 * MS)) <= 2);
}

#[test]
fn a_cancelled_timer_does_not_end_a_sleep_even_if_the_timerfd_was_set_for_it() {
    for (timers, other) in [(1, None), (5_000, None), (1, Some(PATIENCE)), (5_000, Some(PATIENCE))]
    {
        let mut event_loop = real_loop();
        let handle = event_loop.handle();
        other.map(|delay| event_loop.run_after(delay, |_| ()));
        let ids: Vec<_> =
            (0..timers).map(|i| event_loop.run_after(50 * MS + 10 * US * i, |_| ())).collect();
        let is_asleep = || handle.stats().turns > 0 && handle.busy_for().is_zero();
        let wakes = thread::scope(|scope| {
            let poster = scope.spawn(|| {
                wait_until(is_asleep);
                handle
                    .call(|cx| {
                        for id in ids {
                            cx.cancel(id);
                        }
                    })
                    .unwrap();
                wait_until(|| is_asleep() && handle.stats().timers == usize::from(other.is_some()));
                thread::sleep(MS);
                wait_until(is_asleep);
                let before = handle.stats().turns;
                thread::sleep(120 * MS);
                let wakes = handle.stats().turns - before;
                handle.stop();
                wakes
            });
            event_loop.run().unwrap();
            poster.join().unwrap()
        });
        assert_eq!(wakes, 0, "{timers} timers, and {other:?}");
    }
}

#[test]
fn only_the_first_post_to_a_sleeping_loop_writes() {
    let pool = pool(1);
    let handle = pool.pick();
    wait_until(|| handle.stats().turns > 0 && handle.busy_for().is_zero());
    let mut blocked = None;
    assert_eq!(count(Call::Write, || blocked = Some(block(handle))), 1);
    assert_eq!(
        count(Call::Write, || {
            for _ in 0..100 {
                handle.post(|_| ()).unwrap();
            }
        }),
        0
    );
}

#[test]
fn a_handle_that_outlives_its_loop_writes_nowhere() {
    let event_loop = real_loop();
    let handle = event_loop.handle();
    drop(event_loop);
    assert_eq!(count(Call::Write, || _ = (handle.stop(), handle.post(|_| ()))), 0);
}

#[test]
fn signals_that_interrupt_a_wait_change_nothing() {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGUSR1, ignore as *const () as libc::sighandler_t) };
    let waiter = thread::spawn(|| {
        let mut event_loop = real_loop();
        let start = Instant::now();
        event_loop.run_once(Some(50 * MS)).unwrap();
        start.elapsed()
    });
    wait_until(|| {
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(waiter.as_pthread_t() as _, libc::SIGUSR1) };
        waiter.is_finished()
    });
    assert!(waiter.join().unwrap() >= 50 * MS);
}

#[test]
fn a_failed_wait_is_an_error_and_the_loop_can_run_again() {
    for call in [Call::EpollWait, Call::SetTimer] {
        let mut event_loop = real_loop();
        let log = Log::new();
        fail(call, libc::ENOMEM, 1);
        let error = event_loop.run_once(Some(PATIENCE)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        event_loop.handle().post(log.record(())).unwrap();
        run_for(&mut event_loop, MS);
        assert_eq!(log.len(), 1);
    }
}
