//! What the user is told.

use std::fmt;
use std::time::{Duration, Instant};

use super::cause::{Cause, Numbered, Share};
use crate::Handle;

/// A timer that fired later than the [threshold](crate::diagnose::Diagnostics::late_after), and why.
///
/// It displays as one line, with every cause.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LateTimer {
    /// The loop that it is on.
    pub event_loop: Handle,
    /// The type of its callback, session or future.
    pub name: &'static str,
    /// When it should have fired.
    pub due: Instant,
    /// How long after `due` it fired.
    pub lateness: Duration,
    /// Its causes, the largest first. Their times add up to `lateness`.
    pub shares: Vec<Share>,
    /// How many late timers were not reported since the one before this, because of the rate limit.
    pub unreported: u64,
}

/// A callback that has run for longer than the [watchdog](crate::diagnose::Diagnostics::watchdog)'s limit, and
/// has not returned.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StuckCallback {
    /// The loop that it is holding up.
    pub event_loop: Handle,
    /// The type of the callback, session or future, or the name of [the part](crate::Context::run_as)
    /// that is running.
    pub name: &'static str,
    /// That part's [number](crate::Context::run_as_numbered), if it has one.
    pub number: Option<u32>,
    /// How long it has been running.
    pub running_for: Duration,
}

impl LateTimer {
    /// The cause that explains the most.
    pub fn cause(&self) -> Cause {
        self.shares.first().map_or(Cause::Unknown, |share| share.cause)
    }
}

impl fmt::Display for LateTimer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shares: Vec<_> = self.shares.iter().map(Share::to_string).collect();
        let name = self.name;
        let event_loop = self.event_loop.name();
        write!(f, "{name} was {:.1?} late on {event_loop}: {}", self.lateness, shares.join("; "))
    }
}

impl fmt::Display for StuckCallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} has been running for {:.1?} on {}",
            Numbered(self.name, self.number),
            self.running_for,
            self.event_loop.name()
        )
    }
}
