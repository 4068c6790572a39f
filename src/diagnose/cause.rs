//! What can make a timer late.

use std::fmt;
use std::time::Duration;

/// Something that made a timer late.
///
/// A name is that of a type: of the session, the future or the closure. A closure's name includes the
/// function that it was written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// This callback was running.
    Callback(&'static str),
    /// This callback was waiting: in a sleep, for a lock, or in a blocking call.
    Blocked(&'static str),
    /// Other timers, with this callback, were due first and were still running.
    OtherTimers(&'static str),
    /// This callback touched memory that the system first had to supply, or to read from a disk.
    PageFaults(&'static str),
    /// It was `Exact`, but the [spin budget](crate::Builder::spin_budget) was short, so the loop slept
    /// too close to the deadline.
    SpinBudget,
    /// The loop slept for up to 100 µs longer, to fire this timer and the next ones in one wake-up.
    SharedWakeUp,
    /// The system woke the loop later than it was asked to.
    SlowWakeUp,
    /// The loop's thread was ready, but other threads had its core, or its CPU quota was used up.
    Preempted,
    /// The whole process was stopped, as by `SIGSTOP`, a debugger or a container's freezer.
    Stopped,
    /// The loop is [nested](crate::NestedLoop), and its host had not yet called `turn`.
    Host,
    /// Its deadline had already passed when it was armed.
    ArmedLate,
    /// The system does not reveal the cause, as with a hypervisor's pause. Except on Linux, all
    /// lateness while the loop was awake has this cause.
    Unknown,
}

/// How much of a timer's lateness one cause explains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Share {
    /// What happened.
    pub cause: Cause,
    /// The [number](crate::Context::run_as_numbered) that goes with the cause's name, if it has one.
    pub number: Option<u32>,
    /// How much sooner the timer would have fired without it.
    pub time: Duration,
}

/// Displays a name, and then its number if it has one.
pub(super) struct Numbered(pub(super) &'static str, pub(super) Option<u32>);

impl fmt::Display for Numbered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Numbered(name, Some(number)) => write!(f, "{name} {number}"),
            Numbered(name, None) => f.write_str(name),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(None, f)
    }
}

impl Cause {
    pub(super) fn has_name(self) -> bool {
        use Cause::{Blocked, Callback, OtherTimers, PageFaults};
        matches!(self, Callback(_) | Blocked(_) | OtherTimers(_) | PageFaults(_))
    }

    fn describe(self, number: Option<u32>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cause::Callback(name) => write!(f, "{} was running", Numbered(name, number)),
            Cause::Blocked(name) => write!(f, "{} was blocked", Numbered(name, number)),
            Cause::OtherTimers(name) => {
                write!(f, "timers of {} came first", Numbered(name, number))
            }
            Cause::PageFaults(name) => write!(f, "page faults in {}", Numbered(name, number)),
            Cause::SpinBudget => f.write_str("the spin budget was spent"),
            Cause::SharedWakeUp => f.write_str("it shared a wake-up with later timers"),
            Cause::SlowWakeUp => f.write_str("the system woke the loop slowly"),
            Cause::Preempted => f.write_str("the thread was preempted or throttled"),
            Cause::Stopped => f.write_str("the process was stopped"),
            Cause::Host => f.write_str("the host had not yet turned the loop"),
            Cause::ArmedLate => f.write_str("it was armed after its deadline"),
            Cause::Unknown => f.write_str("unknown"),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.describe(self.number, f)?;
        write!(f, " ({:.1?})", self.time)
    }
}
