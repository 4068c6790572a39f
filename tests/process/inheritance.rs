//! What a child does not inherit from its loop. Each test is alone, so that its loop starts the threads.

use std::process::{Command, Stdio};
use std::{fs, mem, ptr, thread};

use punctual::process::{self, ChildEvent};
use punctual::{EventLoop, Pool, Priority};

use crate::common::*;
use crate::rig::*;

/// A command that prints one of its own files in `/proc`. No shell is involved, since one may reset things.
fn print_own(file: &str) -> Command {
    let mut command = Command::new("cat");
    command.arg(format!("/proc/self/{file}")).stdout(Stdio::piped());
    command
}

fn childs_file(event_loop: &mut EventLoop, file: &str) -> String {
    String::from_utf8(Recorded::spawn(event_loop, print_own(file)).finish(event_loop).stdout)
        .unwrap()
}

fn field<'a>(status: &'a str, name: &str) -> &'a str {
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim()
}

fn assert_has_all_cpus(status: &str) {
    let own = fs::read_to_string("/proc/self/status").unwrap();
    assert_eq!(field(status, "Cpus_allowed:"), field(&own, "Cpus_allowed:"));
}

fn assert_is_ordinary(event_loop: &mut EventLoop) {
    // proc_pid_stat(5) numbers the fields from 1.
    let stat = childs_file(event_loop, "stat");
    let fields: Vec<i64> = stat.split(' ').map(|it| it.parse().unwrap_or(0)).collect();
    assert!(fields[18] >= 0, "the nice value is {}", fields[18]);
    assert_eq!(fields[40], libc::SCHED_OTHER.into());
    assert_eq!(childs_file(event_loop, "timerslack_ns").trim(), "50000");
}

fn has_seccomp_filter() -> bool {
    field(&fs::read_to_string("/proc/self/status").unwrap(), "Seccomp:") != "0"
}

#[test]
fn a_child_of_a_pinned_pool_has_all_the_cpus() {
    if !is_alone() {
        return;
    }
    let pool = Pool::builder().size(1).pinned().build().unwrap();
    let (sender, receiver) = std::sync::mpsc::channel();
    let spawn = move |cx: &mut punctual::Context| {
        process::spawn(cx, print_own("status"), move |_, _, event| {
            if let ChildEvent::Data(_, bytes) = event {
                sender.send(bytes.to_vec()).unwrap();
            }
        });
    };
    pool.pick().post(spawn).unwrap();
    assert_has_all_cpus(&String::from_utf8(receiver.iter().flatten().collect()).unwrap());
}

#[test]
fn a_child_of_a_real_time_loop_is_ordinary() {
    if !is_alone() {
        return;
    }
    // This needs a privilege.
    if let Ok(mut event_loop) = options().priority(Priority::RealTime).build() {
        assert_is_ordinary(&mut event_loop);
    }
}

#[test]
fn a_child_of_a_thread_that_the_program_has_tuned_is_ordinary() {
    if !is_alone() || has_seccomp_filter() {
        return;
    }
    let on_tuned_thread = || {
        // SAFETY: a CPU set is integers, and each pointer outlives its call. The last two calls need a
        // privilege, and change nothing without it.
        unsafe {
            let mut cpus: libc::cpu_set_t = mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut cpus);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&cpus), &cpus), 0);
            assert_eq!(libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong), 0);
            libc::setpriority(libc::PRIO_PROCESS, 0, -5);
            libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_FIFO, ptr::from_ref(&1));
        }
        let mut event_loop = real_loop();
        assert_is_ordinary(&mut event_loop);
        assert_has_all_cpus(&childs_file(&mut event_loop, "status"));
    };
    thread::spawn(on_tuned_thread).join().unwrap();
}

#[test]
fn a_child_has_no_signal_blocked() {
    if !is_alone() {
        return;
    }
    // SAFETY: a signal set is integers, and it outlives the calls.
    unsafe {
        let mut signals: libc::sigset_t = mem::zeroed();
        libc::sigaddset(&mut signals, libc::SIGTERM);
        assert_eq!(libc::pthread_sigmask(libc::SIG_BLOCK, &signals, ptr::null_mut()), 0);
    }
    let status = childs_file(&mut real_loop(), "status");
    assert_eq!(u128::from_str_radix(field(&status, "SigBlk:"), 16), Ok(0));
}
