//! Waking on time from kqueue or poll(2).
//!
//! Their timeouts may overrun by a share of their length, so that the system can merge wake-ups.
//! So a long wait is made in parts, each shorter than the last, and only the final one's overrun
//! shows.

use std::io;
use std::sync::Arc;
use std::time::Duration;

/// A wait this short is made in one part.
const LAST_PART: Duration = Duration::from_micros(500);

/// How a wait with a deadline is made.
pub(super) enum Sleeper {
    InParts,
    /// Over epoll, `polling` uses a timerfd, which does not overrun.
    AtOnce,
}

impl Sleeper {
    pub(super) fn new(system: &Arc<polling::Poller>) -> io::Result<Sleeper> {
        let is_epoll = cfg!(target_os = "linux") && system.supports_edge();
        Ok(if is_epoll { Sleeper::AtOnce } else { Sleeper::InParts })
    }

    /// Returns the deadline to give the system, for a wait that is to end at `deadline`.
    pub(super) fn prepare(&mut self, deadline: Duration, now: Duration) -> io::Result<Duration> {
        let left = deadline.saturating_sub(now);
        Ok(match self {
            // macOS refuses a timeout of more than about three years.
            Sleeper::InParts if left > LAST_PART => {
                now + (left - left / 4).min(Duration::from_secs(1 << 20))
            }
            _ => deadline,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_that_overruns_by_a_quarter_is_late_by_a_quarter_of_the_last_part() {
        let deadline = Duration::from_secs(60);
        let mut now = Duration::ZERO;
        let mut parts = 0;
        while now < deadline {
            now += (Sleeper::InParts.prepare(deadline, now).unwrap() - now) * 5 / 4;
            parts += 1;
        }
        assert!(now - deadline <= LAST_PART / 4 && parts <= 6, "{now:?} in {parts} parts");
    }
}
