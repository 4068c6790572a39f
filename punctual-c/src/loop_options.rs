//! A loop's options, and its reports of late timers.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use punctual::diagnose::{Cause, Diagnostics, LateTimer};
use punctual::{Builder, EventLoop, Priority};

use crate::access::{LoopRef, pn_loop};
use crate::arguments::{Growable, unknown, unless_zero};
use crate::error::{Error, Result, c_text};
use crate::time::{self, duration, nanoseconds, time_of};
use crate::user::User;

/// A priority: the thread runs sooner after it wakes, and needs no privilege. It is for Linux 6.12 and later.
pub const PN_SHORT_SLICE: u32 = 0x20001;
/// A priority: the thread preempts all ordinary ones. It is for Linux, and needs `CAP_SYS_NICE` or `RLIMIT_RTPRIO`.
pub const PN_REAL_TIME: u32 = 0x20002;

/// A flag for a loop: another loop drives it, through `pn_loop_fd` and `pn_loop_turn`. It is for Linux.
pub const PN_NESTED: u32 = 0x400;
/// A flag for a pool: each thread keeps to a CPU of its own. It is for Linux.
pub const PN_PINNED: u32 = 0x800;
/// A flag for a loop or a pool: no timer spins.
pub const PN_NO_SPINNING: u32 = 0x1000;

/// Why a timer was late.
#[repr(C)]
pub struct pn_late_timer {
    /// The timer's loop.
    pub r#loop: *mut pn_loop,
    /// Its deadline.
    pub due: u64,
    /// How long after that it fired.
    pub lateness: u64,
    /// How many late timers have had no report since the last. A loop makes ten a second at most.
    pub unreported: u64,
    /// The main cause, as a label for a metric, such as `callback`, `blocked` or `preempted`.
    pub cause: *const c_char,
    /// A sentence with all the causes.
    pub message: *const c_char,
}

/// The options of a loop, or of each loop in a pool.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pn_loop_options {
    /// `sizeof(pn_loop_options)`.
    pub size: usize,
    /// Any of `PN_NESTED`, `PN_PINNED` and `PN_NO_SPINNING`.
    pub flags: u32,
    /// `PN_SHORT_SLICE` or `PN_REAL_TIME`, for the loop's thread.
    pub priority: u32,
    /// The precision of timers that name none.
    pub precision: u32,
    /// The most that the loop spins, in percent of a core. The default is 10.
    pub spin_percent: u32,
    /// For `PN_WITHIN`.
    pub slack: u64,
    /// How long freeing the loop waits for its output to leave. The default is 5 s.
    pub drain_timeout: u64,
    /// Each timer that is later than this is explained in the log, and to `on_late`. With `on_late`, the default
    /// is 1 ms.
    pub late_after: u64,
    /// It is called on the timer's loop, soon after the timer.
    pub on_late: Option<unsafe extern "C" fn(user: *mut c_void, late: *const pn_late_timer)>,
}

// SAFETY: it is as the trait asks.
unsafe impl Growable for pn_loop_options {}

impl pn_loop_options {
    /// `allowed` has the flags that the caller deals with.
    pub(crate) fn builder(&self, allowed: u32, user: &Arc<User>) -> Result<Builder> {
        if self.flags & !(allowed | PN_NO_SPINNING) != 0 {
            return Err(unknown("flags", self.flags));
        }
        let mut builder = EventLoop::builder().priority(match self.priority {
            0 => Priority::Normal,
            PN_SHORT_SLICE => Priority::ShortSlice,
            PN_REAL_TIME => Priority::RealTime,
            other => return Err(unknown("priority", other)),
        });
        if let Some(precision) = time::precision(self.precision, self.slack)? {
            builder = builder.precision(precision);
        }
        builder = match (self.flags & PN_NO_SPINNING != 0, self.spin_percent) {
            (false, 0) => builder,
            (true, 0) => builder.spin_budget(0.0),
            (false, percent @ ..=100) => builder.spin_budget(f64::from(percent) / 100.0),
            _ => {
                return Err(Error::invalid(
                    "`spin_percent` is over 100, or goes with PN_NO_SPINNING",
                ));
            }
        };
        builder =
            unless_zero(builder, self.drain_timeout, |it, time| it.drain_timeout(duration(time)));
        if self.late_after != 0 || self.on_late.is_some() {
            builder = builder.diagnostics(self.diagnostics(user));
        }
        Ok(builder)
    }

    fn diagnostics(&self, user: &Arc<User>) -> Diagnostics {
        let diagnostics = unless_zero(Diagnostics::default(), self.late_after, |it, time| {
            it.late_after(duration(time))
        });
        let Some(on_late) = self.on_late else { return diagnostics };
        let user = Arc::clone(user);
        diagnostics.on_late(move |late| {
            // The core lends no context here, so the report is posted, and the callback can call its loop.
            let (report, user) = (late.clone(), Arc::clone(&user));
            _ = late.event_loop.post(move |cx| {
                let Some(local) = LoopRef::of(cx) else { return };
                let LateTimer { due, lateness, unreported, .. } = report;
                let message = c_text(&report.to_string());
                let late = pn_late_timer {
                    r#loop: local.as_ptr(),
                    due: time_of(due),
                    lateness: nanoseconds(lateness),
                    unreported,
                    cause: label(report.cause()).as_ptr(),
                    message: message.as_ptr(),
                };
                // SAFETY: the program gave `on_late` and `user` together, and `late` outlives the call.
                local.lend(cx, || unsafe { on_late(user.pointer, &late) });
            });
        })
    }
}

fn label(cause: Cause) -> &'static std::ffi::CStr {
    match cause {
        Cause::Callback(_) => c"callback",
        Cause::Blocked(_) => c"blocked",
        Cause::OtherTimers(_) => c"other_timers",
        Cause::PageFaults(_) => c"page_faults",
        Cause::SpinBudget => c"spin_budget",
        Cause::SharedWakeUp => c"shared_wake_up",
        Cause::SlowWakeUp => c"slow_wake_up",
        Cause::Preempted => c"preempted",
        Cause::Stopped => c"stopped",
        Cause::Host => c"host",
        Cause::ArmedLate => c"armed_late",
        _ => c"unknown",
    }
}
