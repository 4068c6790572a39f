//! The loop's one timerfd. Unlike a timeout given to `epoll_wait`, it has no slack added.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use super::own;
use crate::sys::check;

pub(super) struct Alarm {
    fd: OwnedFd,
    /// `CLOCK_MONOTONIC` at the poller's origin, or a few nanoseconds after it.
    origin: Duration,
    set_for: Option<Duration>,
}

impl Alarm {
    pub(super) fn new(origin: Instant) -> io::Result<Alarm> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the call takes no pointers and makes a new descriptor.
        let fd = unsafe { own(libc::timerfd_create(libc::CLOCK_MONOTONIC, flags)) }?;
        Ok(Alarm { fd, origin: monotonic_at(origin)?, set_for: None })
    }

    /// Whether it is set to ring at `deadline` or sooner. Sooner will do: setting it reprograms
    /// the hardware, which costs more than one needless wake-up.
    #[inline]
    pub(super) fn rings_by(&self, deadline: Duration, now: Duration) -> bool {
        self.set_for.is_some_and(|set_for| now < set_for && set_for <= deadline)
    }

    pub(super) fn set(&mut self, deadline: Duration) -> io::Result<()> {
        // An absolute time is never zero, which would disarm the timer.
        let at = self.origin + deadline;
        // SAFETY: an `itimerspec` is integers, so zero is valid.
        let mut spec: libc::itimerspec = unsafe { mem::zeroed() };
        spec.it_value.tv_sec = at.as_secs().min(i32::MAX as u64) as _;
        spec.it_value.tv_nsec = at.subsec_nanos() as _;
        // SAFETY: `spec` outlives the call, and the old value may be null.
        check(unsafe {
            libc::timerfd_settime(
                self.fd.as_raw_fd(),
                libc::TFD_TIMER_ABSTIME,
                &spec,
                ptr::null_mut(),
            )
        })?;
        self.set_for = Some(deadline);
        Ok(())
    }

    pub(super) fn rang(&mut self) {
        self.set_for = None;
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// An `Instant` hides its reading, so read both clocks in turn. The gap between the two reads can
/// only make the result late, and the best of a few tries leaves out a pre-emption.
fn monotonic_at(origin: Instant) -> io::Result<Duration> {
    (0..4).try_fold(Duration::MAX, |best, _| {
        // SAFETY: a `timespec` is integers, so zero is valid.
        let mut time: libc::timespec = unsafe { mem::zeroed() };
        let elapsed = origin.elapsed();
        // SAFETY: `time` outlives the call.
        check(unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) })?;
        let now = Duration::new(time.tv_sec as u64, time.tv_nsec as u32);
        Ok(best.min(now.saturating_sub(elapsed)))
    })
}
