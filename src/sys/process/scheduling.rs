//! How the threads that start a child, and the child itself, are scheduled on Linux.
//!
//! A thread inherits these from the thread that starts it, and a child from the thread that spawns it.

use std::ffi::{c_int, c_ulong};
use std::{io, mem};

use crate::sys::check;

const THIS_THREAD: libc::pid_t = 0;
/// The kernel's default timer slack, in nanoseconds. A real-time thread has none, and passes that on.
const DEFAULT_SLACK: c_int = 50_000;

/// Keeps the calling thread, and those that it starts, from taking a loop's core when they wake.
///
/// Unlike a higher nice value, this can be undone without a privilege.
pub(crate) fn stop_preempting() -> io::Result<()> {
    let preempts =
        matches!(policy_of(THIS_THREAD), Ok(libc::SCHED_OTHER | libc::SCHED_FIFO | libc::SCHED_RR));
    if preempts && may_change_scheduling() {
        set_policy(libc::SCHED_BATCH)?;
    }
    Ok(())
}

/// Undoes [`stop_preempting`], and gives up whatever the calling thread has inherited that suits only a loop.
pub(crate) fn make_thread_ordinary() -> io::Result<()> {
    if may_change_scheduling() {
        restore_policy()?;
        give_up_negative_nice()?;
        add_main_thread_cpus()?;
    }
    // This is last because the kernel ignores a real-time thread's request.
    restore_timer_slack()
}

/// A seccomp filter may kill the process for such a change, as systemd's `~@resources` does.
fn may_change_scheduling() -> bool {
    !crate::sys::thread::may_have_seccomp_filter()
}

/// The children of a program that runs as a batch job are batch jobs too.
fn restore_policy() -> io::Result<()> {
    match (policy_of(THIS_THREAD), policy_of(main_thread())) {
        (Ok(libc::SCHED_BATCH), Ok(libc::SCHED_BATCH)) => Ok(()),
        (Ok(libc::SCHED_BATCH | libc::SCHED_FIFO | libc::SCHED_RR), _) => {
            set_policy(libc::SCHED_OTHER)
        }
        _ => Ok(()),
    }
}

/// This and `set_policy` call the kernel directly, because musl's wrappers always fail.
fn policy_of(thread: libc::pid_t) -> io::Result<c_int> {
    // SAFETY: the call takes no pointers.
    let policy = check(unsafe { libc::syscall(libc::SYS_sched_getscheduler, thread) })?;
    Ok(policy as c_int & !libc::SCHED_RESET_ON_FORK)
}

fn set_policy(policy: c_int) -> io::Result<()> {
    let priority: c_int = 0;
    // SAFETY: the kernel's `sched_param` is one `int`, which outlives the call.
    check(unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, THIS_THREAD, policy, &raw const priority)
    })?;
    Ok(())
}

fn main_thread() -> libc::pid_t {
    std::process::id().cast_signed()
}

/// setpriority(2): on Linux each thread has its own nice value, and 0 names the caller.
fn give_up_negative_nice() -> io::Result<()> {
    // SAFETY: the call takes no pointers. It cannot fail for the caller, so -1 is a nice value.
    if unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) } < 0 {
        // SAFETY: the call takes no pointers.
        check(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 0) })?;
    }
    Ok(())
}

/// Undoes a pinning that the program made by itself, which `unpinned` does not know of.
fn add_main_thread_cpus() -> io::Result<()> {
    // These fail if the machine has more CPUs than a set holds.
    let (Ok(own), Ok(mut both)) = (cpus_of(THIS_THREAD), cpus_of(main_thread())) else {
        return Ok(());
    };
    // SAFETY: each index is within the sets. `both` has the size given, and outlives the call.
    unsafe {
        for cpu in 0..8 * size_of_val(&own) {
            if libc::CPU_ISSET(cpu, &own) {
                libc::CPU_SET(cpu, &mut both);
            }
        }
        if !libc::CPU_EQUAL(&own, &both) {
            check(libc::sched_setaffinity(THIS_THREAD, size_of_val(&both), &both))?;
        }
    }
    Ok(())
}

fn cpus_of(thread: libc::pid_t) -> io::Result<libc::cpu_set_t> {
    // SAFETY: a CPU set is an array of integers, and zero is the empty set.
    let mut set: libc::cpu_set_t = unsafe { mem::zeroed() };
    // SAFETY: `set` has the size given and outlives the call.
    check(unsafe { libc::sched_getaffinity(thread, size_of_val(&set), &mut set) })?;
    Ok(set)
}

fn restore_timer_slack() -> io::Result<()> {
    // SAFETY: this option takes no arguments, and only reads the thread's slack.
    let slack = unsafe { libc::prctl(libc::PR_GET_TIMERSLACK) };
    if (0..DEFAULT_SLACK).contains(&slack) {
        // SAFETY: this option takes an integer.
        check(unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, DEFAULT_SLACK as c_ulong) })?;
    }
    Ok(())
}
