//! Busy polling and priorities.

use std::io::Write;
use std::time::Instant;

use punctual::{Interest, Pool};

use crate::common::*;
use crate::with;

#[test]
fn a_polling_loop_meets_posts_events_timers_and_a_stop_and_is_not_loaded() {
    let pool = Pool::builder().size(1).loop_options(options().busy_poll(PATIENCE)).build().unwrap();
    let handle = pool.pick();
    let log = Log::new();
    let (near, mut far) = pair();
    let on_ready = with!(log => move |_: &mut _, _: &_, _| log.push("io"));
    handle.call(|cx| cx.watch(near, Interest::READ.oneshot(), on_ready)).unwrap().unwrap();
    wait_until(|| handle.busy_for().is_zero());
    far.write_all(b"x").unwrap();
    wait_until(|| log.len() == 1);

    let due = Instant::now() + 300 * MS;
    let timer = with!(log => move |_: &mut _| log.push(if Instant::now() < due { "early" } else { "timer" }));
    handle.run_at(due, timer).unwrap();
    wait_until(|| log.len() == 2);
    assert_eq!(log.entries(), ["io", "timer"]);
    assert!(handle.load() < 0.2 && handle.stats().turns < 20, "{:?}", handle.stats());
}

#[test]
fn a_stream_of_posts_does_not_keep_a_polling_loop_from_its_sockets() {
    fn again(cx: &mut punctual::Context) {
        _ = cx.handle().post(again);
    }
    let mut event_loop = options().busy_poll(PATIENCE).build().unwrap();
    let log = Log::new();
    let (near, _far) = ready_pair();
    again(&mut event_loop);
    event_loop.watch(near, Interest::READ, with!(log => move |_, _, _| log.push(()))).unwrap();
    event_loop.run_once(None).unwrap();
    assert_eq!(log.len(), 1);
}

#[cfg(not(target_os = "linux"))]
#[test]
fn priorities_are_unsupported() {
    for priority in [punctual::Priority::ShortSlice, punctual::Priority::RealTime] {
        let error = options().priority(priority).build().unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::Unsupported);
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::error::Error;
    use std::io::{self, ErrorKind};
    use std::thread;

    use punctual::{EventLoop, Priority};

    use super::*;

    /// How a thread is scheduled.
    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Scheduling {
        policy: i32,
        real_time_priority: u32,
        /// In nanoseconds. It is zero under other policies than the ordinary one, and before Linux 6.12.
        slice: u64,
    }

    const REAL_TIME: Scheduling =
        Scheduling { policy: libc::SCHED_FIFO, real_time_priority: 1, slice: 0 };
    const SHORT_SLICE: Scheduling =
        Scheduling { policy: libc::SCHED_OTHER, real_time_priority: 0, slice: 100_000 };
    const BACKGROUND: Scheduling =
        Scheduling { policy: libc::SCHED_BATCH, real_time_priority: 0, slice: 0 };

    fn scheduling() -> Scheduling {
        // SAFETY: the attributes are integers, have the size given, and outlive the call.
        let attr = unsafe {
            let mut attr: libc::sched_attr = std::mem::zeroed();
            let size = size_of_val(&attr);
            assert_eq!(libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0), 0);
            attr
        };
        let policy = attr.sched_policy as i32;
        let slice = if policy == libc::SCHED_OTHER { attr.sched_runtime } else { 0 };
        Scheduling { policy, real_time_priority: attr.sched_priority, slice }
    }

    /// What asking for `priority` must do on this thread. It asks the kernel, on a spare thread, and not the
    /// library. So a test knows whether to expect a grant or a refusal, and checks either.
    fn expected(priority: Priority) -> Result<Scheduling, ErrorKind> {
        let try_real_time = || {
            let param = [1_i32];
            // SAFETY: the kernel's `sched_param` is one integer, which outlives the call.
            unsafe {
                libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_FIFO, param.as_ptr())
                    == 0
            }
        };
        match priority {
            Priority::RealTime if thread::spawn(try_real_time).join().unwrap() => Ok(REAL_TIME),
            Priority::RealTime => Err(ErrorKind::PermissionDenied),
            Priority::ShortSlice if thread::spawn(scheduling).join().unwrap().slice > 0 => {
                Ok(SHORT_SLICE)
            }
            Priority::ShortSlice => Err(ErrorKind::Unsupported),
            _ => unreachable!("{priority:?} asks nothing of the kernel"),
        }
    }

    /// Builds a loop, which must succeed exactly if the kernel allows. A refusal must change nothing.
    fn build(priority: Priority) -> Option<EventLoop> {
        let before = scheduling();
        let built = options().priority(priority).build();
        assert_eq!(built.as_ref().err().map(io::Error::kind), expected(priority).err());
        if built.is_err() {
            assert_eq!(scheduling(), before);
        }
        built.ok()
    }

    /// Runs `test` on a thread that has no privilege. `RLIMIT_RTPRIO` may still allow real-time priority.
    fn unprivileged(test: fn()) {
        let run = move || {
            // SAFETY: it takes no pointers. Unlike the C library's call, it changes one thread. It
            // fails if this is not root, which is as good.
            unsafe { libc::syscall(libc::SYS_setresuid, 65_534, 65_534, 65_534) };
            test();
        };
        thread::spawn(run).join().unwrap();
    }

    fn with_and_without_privilege(test: fn()) {
        test();
        unprivileged(test);
    }

    #[test]
    fn a_priority_lasts_as_long_as_the_loop_and_is_not_inherited() {
        with_and_without_privilege(|| {
            for priority in [Priority::RealTime, Priority::ShortSlice] {
                let before = scheduling();
                let Some(mut event_loop) = build(priority) else { continue };
                assert_eq!(Ok(scheduling()), expected(priority));
                let seen = Log::new();
                let then = with!(seen => move |_: &mut _, result: io::Result<_>| seen.push(result.unwrap()));
                punctual::BlockingPool::new(1, 1).unwrap().run(&mut event_loop, scheduling, then);
                run_until(&mut event_loop, || seen.len() == 1);
                seen.push(pool(1).pick().call(|_| scheduling()).unwrap());
                drop(event_loop);
                seen.push(scheduling());
                assert_eq!(seen.entries(), [before; 3]);
            }
        });
    }

    #[test]
    fn a_background_thread_is_lowered_unless_there_is_a_seccomp_filter() {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let is_unfiltered = status.lines().any(|line| line == "Seccomp:\t0");
        let mut event_loop = options().build().unwrap();
        let seen = Log::new();
        let then = with!(seen => move |_: &mut _, it: io::Result<_>| seen.push(it.unwrap()));
        punctual::BlockingPool::background(1, 1).unwrap().run(&mut event_loop, scheduling, then);
        run_until(&mut event_loop, || seen.len() == 1);
        let expected = if is_unfiltered { BACKGROUND } else { scheduling() };
        assert_eq!(seen.entries(), [expected]);
    }

    #[test]
    fn a_thread_has_the_highest_priority_that_any_of_its_loops_has_been_granted() {
        with_and_without_privilege(|| {
            let normal = scheduling();
            let with_short_slice = expected(Priority::ShortSlice).unwrap_or(normal);
            let with_both = expected(Priority::RealTime).unwrap_or(with_short_slice);
            let real_time = build(Priority::RealTime);
            let [first, second] = [Priority::ShortSlice; 2].map(build);
            assert_eq!(scheduling(), with_both);
            drop(first);
            assert_eq!(scheduling(), with_both);
            drop(real_time);
            assert_eq!(scheduling(), with_short_slice);
            drop(second);
            assert_eq!(scheduling(), normal);
        });
    }

    #[test]
    fn a_pool_gives_each_of_its_threads_the_priority_or_is_refused() {
        with_and_without_privilege(|| {
            for priority in [Priority::RealTime, Priority::ShortSlice] {
                let built =
                    Pool::builder().size(2).loop_options(options().priority(priority)).build();
                let outcome =
                    match built {
                        Ok(pool) => Ok([0, 1]
                            .map(|index| pool.handles()[index].call(|_| scheduling()).unwrap())),
                        Err(error) => Err(error.kind()),
                    };
                assert_eq!(outcome, expected(priority).map(|each| [each; 2]));
            }
        });
    }

    #[test]
    fn a_refusal_says_what_to_grant_and_keeps_the_systems_code() {
        if run_in_a_new_process(
            "waiting::linux::a_refusal_says_what_to_grant_and_keeps_the_systems_code",
        )
        .is_some()
        {
            return;
        }
        // The limit is the whole process's, and could allow what privilege does not.
        let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the limit outlives the call.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_RTPRIO, &none) }, 0);
        unprivileged(|| {
            let error = options().priority(Priority::RealTime).build().unwrap_err();
            assert!(error.to_string().contains("CAP_SYS_NICE or an RLIMIT_RTPRIO"), "{error}");
            let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>());
            assert_eq!(cause.unwrap().raw_os_error(), Some(libc::EPERM));
        });
    }

    /// How many times a busy polling loop gives up its core, while an ordinary thread there sleeps for a while.
    fn rests_while_polling(priority: Priority) -> u64 {
        let options = options().priority(priority).busy_poll(PATIENCE);
        let polling = Pool::builder().size(1).pinned().loop_options(options).build().unwrap();
        let ordinary = Pool::builder().size(1).pinned().build().unwrap();
        let sleeps = |_: &mut _| {
            let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
            let count =
                status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            count.unwrap().trim().parse::<u64>().unwrap()
        };
        let before = polling.pick().call(sleeps).unwrap();
        ordinary.pick().call(|_| thread::sleep(100 * MS)).unwrap();
        polling.pick().call(sleeps).unwrap() - before
    }

    #[test]
    fn only_a_real_time_loop_rests_from_polling_to_let_other_threads_have_its_core() {
        // The calls that take the counts may wait for a lock.
        const BY_CHANCE: u64 = 4;
        let ordinary = rests_while_polling(Priority::Normal);
        assert!(ordinary <= BY_CHANCE, "an ordinary loop rested {ordinary} times");
        if build(Priority::RealTime).is_some() {
            let real_time = rests_while_polling(Priority::RealTime);
            assert!(real_time > BY_CHANCE, "a real-time loop rested {real_time} times");
        }
    }
}
