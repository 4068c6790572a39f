//! Measuring how long this machine takes to supply a page that is touched for the first time.

use std::ptr;
use std::time::Duration;

use super::counters::{read_clock, resource_usage};

const MAPPING_LEN: usize = 256 << 10;
/// No page is smaller.
const PAGE_SIZE: usize = 4_096;

/// The calling thread's totals at one moment.
struct Reading {
    cpu: Duration,
    faults: u64,
}

/// The least of a few tries, so that page faults are not blamed for more time than they took.
pub(super) fn measure_fault_cost() -> Option<Duration> {
    (0..3).filter_map(|_| measure_once()).min()
}

fn measure_once() -> Option<Duration> {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the system chooses where the new mapping goes.
    let start = unsafe { libc::mmap(ptr::null_mut(), MAPPING_LEN, protection, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return None;
    }
    let before = Reading::now();
    for offset in (0..MAPPING_LEN).step_by(PAGE_SIZE) {
        // SAFETY: the byte is in the mapping, which nothing else uses.
        unsafe { start.cast::<u8>().add(offset).write_volatile(1) };
    }
    let after = Reading::now();
    // SAFETY: this is the whole mapping, which nothing else uses.
    unsafe { libc::munmap(start, MAPPING_LEN) };

    let before = before?;
    let after = after?;
    (after.cpu - before.cpu).checked_div((after.faults - before.faults) as u32)
}

impl Reading {
    fn now() -> Option<Reading> {
        let cpu = read_clock(libc::CLOCK_THREAD_CPUTIME_ID)?;
        Some(Reading { cpu, faults: resource_usage()?.ru_minflt as u64 })
    }
}
