//! What Linux reveals about a thread: its time on a processor, and why it was ever off one.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::counters::{read_clock, resource_usage};
use super::sentinel::Sentinel;
use crate::sys::thread::Usage;

/// Reads the usage of the thread that made it.
pub(crate) struct UsageReader {
    /// The thread's `schedstat` file. A kernel without `CONFIG_SCHED_INFO` has none, nor has a
    /// sandbox without `/proc`.
    schedstat: Option<File>,
    sentinel: Option<Sentinel>,
}

impl UsageReader {
    pub(crate) fn new() -> UsageReader {
        let schedstat = File::open("/proc/thread-self/schedstat").ok();
        UsageReader { schedstat, sentinel: Sentinel::get() }
    }

    /// How long this machine takes to supply a page that is touched for the first time.
    pub(crate) fn fault_cost(&self) -> Duration {
        self.sentinel.map_or(Duration::ZERO, |sentinel| sentinel.fault_cost)
    }

    /// [`Usage::blocks`] alone, in one system call.
    pub(crate) fn blocks(&self) -> Option<u64> {
        Some(resource_usage()?.ru_nvcsw as u64)
    }

    /// Takes a reading. `last` is the one before, which spares a system call if the thread has not
    /// left its processor since.
    pub(crate) fn read(&self, last: Option<Usage>) -> Option<Usage> {
        let cpu = read_clock(libc::CLOCK_THREAD_CPUTIME_ID)?;
        let counts = resource_usage()?;
        let blocks = counts.ru_nvcsw as u64;
        let preemptions = counts.ru_nivcsw as u64;
        let queued = match last {
            Some(last) if last.blocks == blocks && last.preemptions == preemptions => last.queued,
            _ => self.read_queued_time(),
        };
        Some(Usage {
            cpu,
            queued,
            blocks,
            preemptions,
            minor_faults: counts.ru_minflt as u64,
            major_faults: counts.ru_majflt as u64,
            stop_mark: self.sentinel.and_then(Sentinel::cpu_time),
        })
    }

    fn read_queued_time(&self) -> Option<Duration> {
        let mut line = [0; 64];
        let len = self.schedstat.as_ref()?.read_at(&mut line, 0).ok()?;
        let mut fields = str::from_utf8(&line[..len]).ok()?.split_whitespace();
        let _running_nanos = fields.next()?;
        let queued_nanos: u64 = fields.next()?.parse().ok()?;
        let time_slices: u64 = fields.next()?.parse().ok()?;
        // A kernel that keeps no such figures gives zeros.
        (time_slices > 0).then(|| Duration::from_nanos(queued_nanos))
    }
}
