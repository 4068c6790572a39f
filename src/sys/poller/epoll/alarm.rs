//! A timerfd that ends the loop's waits. Unlike a timeout given to `epoll_wait`, it has no slack added.
//!
//! The kernel adds at least 50 µs to such a timeout. The loop sets the alarm only before it sleeps, and leaves
//! it alone if the last setting [will do](Alarm::will_do_for). A second alarm holds the wake-up after the next
//! while deadlines are dense, for the reason that `timer/wake_policy/sharing.rs` gives.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, mem};

use super::descriptors::{new_timerfd, set_timerfd};
use crate::sys::check;
use crate::sys::poller::Token;

/// A timerfd, and what it is set for. Deadlines count from the poller's origin.
pub(super) struct Alarm {
    fd: OwnedFd,
    pub(super) token: Token,
    /// What `CLOCK_MONOTONIC` read at the poller's origin, or a few nanoseconds after it.
    origin: Duration,
    deadline: Option<Duration>,
    /// The timer that `deadline` is for may have been cancelled. Unless the alarm is set again, it
    /// may wake the loop for nothing.
    may_be_stale: bool,
}

impl Alarm {
    pub(super) fn new(origin: Instant, token: Token) -> io::Result<Alarm> {
        let fd = new_timerfd(libc::CLOCK_MONOTONIC)?;
        Ok(Alarm { fd, token, origin: monotonic_at(origin)?, deadline: None, may_be_stale: false })
    }

    /// Whether the alarm can be left as it is for a wait until `deadline`.
    ///
    /// For a timer that was postponed, an earlier alarm will do: setting it reprograms the
    /// hardware, which costs more than one needless wake-up.
    #[inline]
    pub(super) fn will_do_for(&self, deadline: Duration, now: Duration) -> bool {
        let Some(rings_at) = self.deadline else { return false };
        now < rings_at && (rings_at == deadline || rings_at < deadline && !self.may_be_stale)
    }

    #[inline]
    pub(super) fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    #[inline]
    pub(super) fn mark_stale(&mut self) {
        self.may_be_stale = self.deadline.is_some();
    }

    #[inline]
    pub(super) fn may_be_stale(&self) -> bool {
        self.may_be_stale
    }

    /// Sets the alarm, or with `None` stops it.
    pub(super) fn set(&mut self, deadline: Option<Duration>) -> io::Result<()> {
        if deadline != self.deadline {
            // Only zero stops a timerfd, and an absolute time is never zero.
            let at = deadline.map_or(Duration::ZERO, |deadline| self.origin + deadline);
            set_timerfd(&self.fd, 0, at)?;
        }
        self.deadline = deadline;
        self.may_be_stale = false;
        Ok(())
    }

    pub(super) fn note_rang(&mut self) {
        self.deadline = None;
        self.may_be_stale = false;
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// What `CLOCK_MONOTONIC` read at `origin`.
///
/// An `Instant` hides its reading, so this reads both clocks in turn. The gap between the two reads
/// can only make the result late, and the least of a few tries leaves out a pre-emption.
fn monotonic_at(origin: Instant) -> io::Result<Duration> {
    let mut least = Duration::MAX;
    for _ in 0..4 {
        // SAFETY: a `timespec` is integers, so zero is valid.
        let mut time: libc::timespec = unsafe { mem::zeroed() };
        let elapsed = origin.elapsed();
        // SAFETY: `time` outlives the call.
        check(unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) })?;
        let now = Duration::new(time.tv_sec as u64, time.tv_nsec as u32);
        least = least.min(now.saturating_sub(elapsed));
    }
    Ok(least)
}
