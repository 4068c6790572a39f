//! Help from the system's scheduler, for as long as a loop exists.

use std::cell::Cell;
use std::io::{self, ErrorKind};

use crate::sys::Scheduling;
use crate::util::explain;

/// How the system favours a loop's thread over others that want its core.
///
/// Without help, a timer that comes due while another thread has the core waits for that thread's
/// time slice to end, which takes milliseconds. Only Linux has the levels above `Normal`.
///
/// ```
/// use punctual::{EventLoop, Priority};
///
/// let build = |priority| EventLoop::builder().priority(priority).build();
/// let event_loop = build(Priority::RealTime)
///     .or_else(|_| build(Priority::ShortSlice))
///     .or_else(|_| build(Priority::Normal))?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// The thread is left as it is.
    #[default]
    Normal,
    /// Asks for the shortest time slice, so that the thread takes the core as soon as it wakes.
    /// It gets no larger share of the core, so this helps a loop that sleeps most of the time.
    ///
    /// It needs Linux 6.12, and no privilege.
    ShortSlice,
    /// Runs ahead of all ordinary threads (`SCHED_FIFO`, at priority 1). A thread that has a
    /// real-time policy already keeps it.
    ///
    /// It needs `CAP_SYS_NICE`, or an `RLIMIT_RTPRIO` of 1 or more. The loop's spinning leaves
    /// other threads a fifth of the core, but its work does not: if that never pauses, the kernel
    /// stops the thread for 50 ms of each second.
    ///
    /// After 1 ms awake, the loop sleeps when it runs out of work, instead of spinning or busy polling, until
    /// it has slept for 250 µs. Under systemd, `LimitRTPRIO=1` grants the limit.
    RealTime,
}

/// Holds this thread at a priority, or at a higher one that another of its loops has asked for.
#[derive(Debug)]
pub(in crate::event_loop) struct PriorityGuard(Priority);

/// How many of this thread's loops have asked for each priority.
#[derive(Clone, Copy)]
struct Claims {
    /// How the thread was scheduled before the first claim.
    original: Scheduling,
    short_slice: usize,
    real_time: usize,
}

thread_local! {
    static CLAIMS: Cell<Option<Claims>> = const { Cell::new(None) };
}

impl PriorityGuard {
    pub(in crate::event_loop) fn raise_to(priority: Priority) -> io::Result<PriorityGuard> {
        if let Err(error) = change_claims(priority, 1) {
            let doing = match (priority, error.kind()) {
                (Priority::RealTime, ErrorKind::PermissionDenied) => {
                    "get real-time priority, which needs CAP_SYS_NICE or an RLIMIT_RTPRIO of 1 \
                     (`ulimit -r 1`; systemd's `LimitRTPRIO=1`), and real-time runtime in the cgroup"
                }
                _ => "raise the loop's priority",
            };
            return Err(explain(error, doing));
        }
        Ok(PriorityGuard(priority))
    }
}

impl Drop for PriorityGuard {
    fn drop(&mut self) {
        if let Err(error) = change_claims(self.0, -1) {
            tracing::warn!(%error, "cannot restore the priority of a loop's thread");
        }
    }
}

/// Adds or removes one claim on `priority`, and gives the thread the highest priority that is still claimed.
fn change_claims(priority: Priority, by: isize) -> io::Result<()> {
    if priority == Priority::Normal {
        return Ok(());
    }
    let mut claims = match CLAIMS.get() {
        Some(claims) => claims,
        None => Claims { original: Scheduling::current()?, short_slice: 0, real_time: 0 },
    };
    let is_real_time = priority == Priority::RealTime;
    let count = if is_real_time { &mut claims.real_time } else { &mut claims.short_slice };
    *count = count.saturating_add_signed(by);
    let applied = match claims {
        Claims { original, real_time: 1.., .. } => original.apply_real_time(),
        Claims { original, short_slice: 1.., .. } => original.apply_short_slice(),
        Claims { original, .. } => original.restore(),
    };
    // A claim that the system refuses is not kept, but one that is given up is gone in any case.
    if applied.is_ok() || by < 0 {
        let has_any = claims.real_time + claims.short_slice > 0;
        CLAIMS.set(has_any.then_some(claims));
    }
    applied
}
