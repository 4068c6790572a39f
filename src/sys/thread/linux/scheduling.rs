//! How the kernel schedules the calling thread: sched_setattr(2).

use std::io::{self, ErrorKind};

use crate::sys::check;

/// The shortest slice that the kernel allows, in nanoseconds.
const SHORT_SLICE: u64 = 100_000;
/// What a background thread adds to its nice value. It then gets a tenth of a core that a loop
/// keeps busy.
const BACKGROUND_NICE: i32 = 10;
/// Keeps the threads and processes that this thread starts from inheriting its priority.
const RESET_ON_FORK: u64 = libc::SCHED_FLAG_RESET_ON_FORK as u64;

/// A thread's policy and its parameters. Each `apply` method gives them to the calling thread, with
/// a change.
#[derive(Clone, Copy)]
pub(crate) struct Scheduling {
    attr: libc::sched_attr,
}

impl Scheduling {
    pub(crate) fn current() -> io::Result<Scheduling> {
        // SAFETY: a `sched_attr` is integers, so zero is valid.
        let mut attr: libc::sched_attr = unsafe { std::mem::zeroed() };
        let size = size_of_val(&attr);
        // SAFETY: `attr` has the size given and outlives the call.
        check(unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) })?;
        Ok(Scheduling { attr })
    }

    pub(crate) fn is_real_time(&self) -> bool {
        [libc::SCHED_FIFO, libc::SCHED_RR, libc::SCHED_DEADLINE].contains(&self.policy())
    }

    /// Gives the thread the lowest real-time priority, unless it has a real-time one already.
    pub(crate) fn apply_real_time(mut self) -> io::Result<()> {
        if !self.is_real_time() {
            self.attr.sched_policy = libc::SCHED_FIFO as u32;
            self.attr.sched_priority = 1;
        }
        self.attr.sched_flags |= RESET_ON_FORK;
        self.set()
    }

    /// Gives the thread a short time slice, unless it is real-time already.
    pub(crate) fn apply_short_slice(mut self) -> io::Result<()> {
        if self.is_real_time() {
            return self.apply_real_time();
        }
        // An older kernel accepts a slice and ignores it. Such a kernel reports no slice.
        if self.attr.sched_runtime == 0 {
            return Err(io::Error::new(ErrorKind::Unsupported, "a short slice needs Linux 6.12"));
        }
        if self.policy() == libc::SCHED_BATCH {
            self.attr.sched_policy = libc::SCHED_OTHER as u32;
        }
        self.attr.sched_runtime = SHORT_SLICE;
        self.attr.sched_flags |= RESET_ON_FORK;
        self.set()
    }

    /// Lowers the thread's priority, so that it neither takes the processor from a loop nor keeps
    /// it from one that wakes.
    ///
    /// The program did not ask for this call, so it is not made under a seccomp filter. The filter
    /// may kill the process for it, as systemd's `~@resources` does, and cannot be asked first.
    pub(crate) fn apply_background(mut self) -> io::Result<()> {
        if may_have_seccomp_filter() {
            let message = "a seccomp filter may ban sched_setattr";
            return Err(io::Error::new(ErrorKind::Unsupported, message));
        }
        self.attr.sched_policy = libc::SCHED_BATCH as u32;
        self.attr.sched_priority = 0;
        self.attr.sched_nice = (self.attr.sched_nice + BACKGROUND_NICE).min(19);
        // A thread that wakes goes ahead of one with a longer slice.
        self.attr.sched_runtime += self.attr.sched_runtime / 8;
        self.set()
    }

    /// Gives the thread these settings as they were read.
    pub(crate) fn restore(mut self) -> io::Result<()> {
        let original_slice = self.attr.sched_runtime;
        if !self.is_real_time() {
            // The system's own slice is reported as a number, and asked for as zero.
            self.attr.sched_runtime = 0;
        }
        if self.set().is_err() {
            // Only a privileged thread may clear this flag.
            self.attr.sched_flags |= RESET_ON_FORK;
            self.set()?;
        }
        // If the thread had a slice of its own, and not the system's, that has to be asked for by
        // number.
        self.attr.sched_runtime = original_slice;
        if Scheduling::current()?.attr.sched_runtime == original_slice {
            Ok(())
        } else {
            self.set()
        }
    }

    fn policy(&self) -> libc::c_int {
        self.attr.sched_policy as libc::c_int
    }

    fn set(&self) -> io::Result<()> {
        // SAFETY: the attributes hold their own size, and outlive the call.
        check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const self.attr, 0) })?;
        Ok(())
    }
}

/// A filter can make the question itself fail, so only a plain "no" means that there is no filter.
pub(in crate::sys) fn may_have_seccomp_filter() -> bool {
    // SAFETY: this option takes no arguments, and only reads the thread's mode.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) != 0 }
}
