use std::io::ErrorKind;
use std::sync::mpsc;
use std::thread;

use punctual::{Closed, Handle, Pool};

use crate::common::*;
use crate::with;

fn picks(pool: &Pool, count: usize) -> Vec<usize> {
    let picked: Vec<&Handle> = (0..count).map(|_| pool.pick()).collect();
    pool.handles().iter().map(|handle| picked.iter().filter(|&&it| it == handle).count()).collect()
}

#[test]
fn threads_and_loops_are_named_and_as_many_as_the_cores() {
    let pool = Pool::builder().name("media").build().unwrap();
    assert_eq!(pool.handles().len(), thread::available_parallelism().unwrap().get());
    for (index, handle) in pool.handles().iter().enumerate() {
        let thread = handle.call(|_| thread::current().name().unwrap().to_owned()).unwrap();
        assert_eq!([thread.as_str(), handle.name()], [format!("media-{index}").as_str(); 2]);
    }
    pool.shutdown().unwrap();
}

#[test]
fn bad_options_are_errors() {
    let bad_loops = Pool::builder().loop_options(options().spin_budget(2.0));
    for builder in [Pool::builder().size(0), Pool::builder().name("a\0b"), bad_loops] {
        assert_eq!(builder.build().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn a_burst_of_picks_is_spread_before_load_shows() {
    let pool = pool(3);
    wait_until(|| pool.handles().iter().all(|it| it.stats().turns > 0 && it.busy_for().is_zero()));
    let counts = picks(&pool, 300);
    assert!(counts.iter().all(|count| (85..=115).contains(count)), "{counts:?}");
}

#[test]
fn picks_avoid_a_stuck_loop() {
    let pool = pool(2);
    let _blocked = block(&pool.handles()[0]);
    wait_until(|| pool.handles()[0].busy_for() > 50 * MS && pool.handles()[1].busy_for().is_zero());
    assert_eq!(picks(&pool, 50), [0, 50]);
}

#[test]
fn a_stopped_loop_closes_and_is_picked_no_more() {
    let pool = pool(2);
    pool.handles()[0].stop();
    assert_eq!(picks(&pool, 50), [0, 50]);
    wait_until(|| pool.handles()[0].is_closed());
    assert_eq!(pool.handles()[0].post(|_| ()), Err(Closed));
    assert_eq!(picks(&pool, 50), [0, 50]);
}

#[test]
fn dropping_a_pool_waits_for_its_hooks() {
    let pool = pool(3);
    let log = Log::new();
    for handle in pool.handles() {
        let hook = log.record(());
        handle.post(|cx| cx.on_shutdown(hook)).unwrap();
    }
    drop(pool);
    assert_eq!(log.len(), 3);
}

#[test]
fn a_pool_can_be_dropped_on_its_own_thread() {
    let pool = pool(2);
    let (done, dropped) = mpsc::channel();
    let handles = pool.handles().to_vec();
    handles[0]
        .post(move |_| {
            drop(pool);
            done.send(()).unwrap();
        })
        .unwrap();
    dropped.recv_timeout(PATIENCE).unwrap();
    wait_until(|| handles.iter().all(Handle::is_closed));
}

#[cfg(target_os = "linux")]
mod pinning {
    use super::*;

    fn cpus() -> Vec<usize> {
        // SAFETY: zero is the empty set, the set outlives the call, and each index is within it.
        unsafe {
            let mut set = std::mem::zeroed();
            assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
            (0..1024).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
        }
    }

    fn cpus_of(pool: &Pool) -> Vec<Vec<usize>> {
        pool.handles().iter().map(|handle| handle.call(|_| cpus()).unwrap()).collect()
    }

    #[test]
    fn loops_are_pinned_only_when_asked_and_then_in_rotation() {
        let allowed = cpus();
        assert_eq!(cpus_of(&pool(1)), [cpus()]);
        let expected: Vec<_> = allowed.iter().cycle().take(3).map(|&cpu| vec![cpu]).collect();
        assert_eq!(cpus_of(&Pool::builder().size(3).pinned().build().unwrap()), expected);
    }

    #[test]
    fn pinning_chooses_among_the_cpus_allowed() {
        let last = *cpus().last().unwrap();
        let confined = thread::spawn(move || {
            // SAFETY: as in `cpus`.
            unsafe {
                let mut set = std::mem::zeroed();
                libc::CPU_SET(last, &mut set);
                assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
            }
            cpus_of(&Pool::builder().size(2).pinned().build().unwrap())
        });
        assert_eq!(confined.join().unwrap(), [[last], [last]]);
    }

    #[test]
    fn helpers_started_by_a_pinned_loop_are_not_confined_to_its_core() {
        let pinned = Pool::builder().size(1).pinned().build().unwrap();
        let start = |_: &mut _| punctual::unpinned(|| (Pool::new(1).unwrap(), thread::spawn(cpus)));
        let (inner, helper) = pinned.pick().call(start).unwrap();
        assert_eq!(helper.join().unwrap(), cpus());
        assert_eq!(cpus_of(&inner), [cpus()]);
        assert_eq!(cpus_of(&pinned), [[cpus()[0]]]);
    }
}

#[cfg(not(target_os = "linux"))]
#[test]
fn pinning_is_refused_where_it_is_not_supported() {
    let refused = Pool::builder().pinned().build().unwrap_err();
    assert_eq!(refused.kind(), std::io::ErrorKind::Unsupported);
}

#[test]
fn a_hook_surrounds_the_whole_life_of_each_loop() {
    let log = Log::new();
    let hook = with!(log => move |run: Box<dyn FnOnce() + '_>| {
        let _guard = log.on_drop("guard");
        log.push("hook");
        run();
    });
    let pool = punctual::Pool::builder().size(1).around_each_thread(hook).build().unwrap();
    pool.pick().call(with!(log => move |cx| cx.on_shutdown(log.record("shutdown")))).unwrap();
    drop(pool);
    assert_eq!(log.entries(), ["hook", "shutdown", "guard"]);

    let error = punctual::Pool::builder().around_each_thread(|_| ()).build().unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
}
