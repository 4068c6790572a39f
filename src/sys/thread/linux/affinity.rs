//! Which CPUs the calling thread may run on.

use std::{io, mem};

use crate::sys::check;

/// The system's number for a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cpu(usize);

/// The CPUs that the calling thread may run on, in order.
pub(crate) fn allowed() -> io::Result<Vec<Cpu>> {
    let mut set = empty_set();
    // SAFETY: `set` has the size given and outlives the call.
    check(unsafe { libc::sched_getaffinity(0, size_of_val(&set), &mut set) })?;
    // SAFETY: each index is within the set.
    let is_set = |&index: &usize| unsafe { libc::CPU_ISSET(index, &set) };
    Ok((0..8 * size_of_val(&set)).filter(is_set).map(Cpu).collect())
}

/// Lets the calling thread run only on `cpus`.
pub(crate) fn confine_to(cpus: &[Cpu]) -> io::Result<()> {
    let mut set = empty_set();
    for cpu in cpus {
        // SAFETY: a `Cpu` comes from `allowed`, so it is within the set.
        unsafe { libc::CPU_SET(cpu.0, &mut set) };
    }
    // SAFETY: `set` has the size given and outlives the call.
    check(unsafe { libc::sched_setaffinity(0, size_of_val(&set), &set) })?;
    Ok(())
}

fn empty_set() -> libc::cpu_set_t {
    // SAFETY: a CPU set is an array of integers, and zero is the empty set.
    unsafe { mem::zeroed() }
}
