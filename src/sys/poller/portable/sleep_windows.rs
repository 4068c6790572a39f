//! Waking on time on Windows, which rounds a wait's own timeout up to its 15.6 ms tick.

use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::sync::Arc;
use std::time::Duration;
use std::{io, ptr};

use polling::os::iocp::PollerIocpExt;
use polling::{Event, PollMode};
use windows_sys::Win32::System::Threading::{
    CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, CancelWaitableTimer, CreateWaitableTimerExW,
    SetWaitableTimer, TIMER_ALL_ACCESS,
};

/// No socket has this number, so the poller passes over the timer's events.
const KEY: usize = usize::MAX - 1;

/// A high-resolution timer that ends the poller's wait. It resets itself each time it rings.
pub(super) struct Sleeper {
    timer: OwnedHandle,
    system: Arc<polling::Poller>,
}

impl Sleeper {
    pub(super) fn new(system: &Arc<polling::Poller>) -> io::Result<Sleeper> {
        let flags = CREATE_WAITABLE_TIMER_HIGH_RESOLUTION;
        // SAFETY: the attributes and name may be null. The result is a new handle, or null.
        let timer = unsafe {
            HandleOrNull::from_raw_handle(CreateWaitableTimerExW(
                ptr::null(),
                ptr::null(),
                flags,
                TIMER_ALL_ACCESS,
            ))
        };
        let timer = OwnedHandle::try_from(timer).map_err(|_| {
            let error = io::Error::last_os_error();
            let message = format!(
                "cannot make a high-resolution timer, which needs Windows 10 1803: {error}"
            );
            io::Error::new(error.kind(), message)
        })?;
        // SAFETY: dropping a sleeper removes the timer before it closes it.
        unsafe { system.add_waitable(&timer, Event::readable(KEY), PollMode::Level) }?;
        Ok(Sleeper { timer, system: Arc::clone(system) })
    }

    pub(super) fn stop(&mut self) {
        // SAFETY: the handle is open. A failure would cost only a needless wake-up.
        unsafe { CancelWaitableTimer(self.timer.as_raw_handle()) };
    }

    /// Sets the timer for `deadline`. Returns the deadline to give the system, which is the same.
    pub(super) fn prepare(&mut self, deadline: Duration, now: Duration) -> io::Result<Duration> {
        // In hundreds of nanoseconds. A negative time is relative, so the date does not affect it.
        let due = -(deadline.saturating_sub(now).as_nanos().div_ceil(100).max(1) as i64);
        // SAFETY: `due` outlives the call, and there is no completion routine.
        let is_set =
            unsafe { SetWaitableTimer(self.timer.as_raw_handle(), &due, 0, None, ptr::null(), 0) };
        if is_set == 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(deadline)
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        // This fails only for a handle that was never added.
        _ = self.system.remove_waitable(&self.timer);
    }
}
