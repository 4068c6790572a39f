//! Hearing that the wall clock has jumped.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::time::Duration;

use super::descriptors::{new_timerfd, set_timerfd};
use crate::sys::poller::RawSource;

/// A timerfd that never expires. The kernel cancels it, which makes it readable, whenever the wall
/// clock's distance from the monotonic one changes: when the date is set, and after a suspend.
pub(crate) struct ClockSteps(File);

impl ClockSteps {
    pub(crate) fn new() -> io::Result<ClockSteps> {
        let fd = new_timerfd(libc::CLOCK_REALTIME)?;
        set_timerfd(&fd, libc::TFD_TIMER_CANCEL_ON_SET, Duration::MAX)?;
        Ok(ClockSteps(fd.into()))
    }

    pub(crate) fn source(&self) -> RawSource {
        RawSource(self.0.as_raw_fd())
    }

    /// Makes the source unreadable until the next step. Read the clock after this, so that no step
    /// is missed.
    pub(crate) fn acknowledge(&self) {
        // The read fails with `ECANCELED`, which is how the kernel reports the step.
        _ = (&self.0).read(&mut [0; 8]);
    }
}
