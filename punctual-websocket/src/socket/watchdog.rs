//! The time limits of the upgrade, of pings and of the closing handshake. One timer serves them all.

use std::time::{Duration, Instant};

use punctual::Precision;
use punctual::net::{Connection, ConnectionTimer};

use super::link::{Link, Phase, Silence};
use crate::limits::Limits;

/// The loop does not spin for these timers, and many connections share a wake-up.
pub(super) const SLACK: Precision = Precision::Within(Duration::from_millis(20));
/// A timer that is this late shows that the loop has stalled, and may not have read the peer's answer.
const STALL: Duration = Duration::from_millis(100);
/// How long the loop then gets to catch up.
const TIME_TO_CATCH_UP: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Watchdog {
    pub(super) timer: Option<ConnectionTimer>,
    /// The last check was put off for a stall, so this one is not.
    was_put_off: bool,
}

/// What to do when the timer has fired.
pub(super) enum Verdict {
    CheckAgainIn(Duration),
    /// Send a ping, and check again after the ping interval.
    Ping,
    /// The current phase has timed out.
    Expired,
}

impl Watchdog {
    /// Judges a connection whose timer was due at `due`.
    pub(super) fn check(
        &mut self,
        conn: &mut Connection<'_>,
        link: &mut Link,
        limits: &Limits,
        due: Instant,
    ) -> Verdict {
        let now = conn.context().now();
        self.was_put_off = !self.was_put_off && now - due > STALL;
        if self.was_put_off {
            return Verdict::CheckAgainIn(TIME_TO_CATCH_UP);
        }
        // A peer cannot answer a frame that is still queued. The send timeout deals with one that never reads.
        let has_queue = conn.queued_bytes() > 0;
        match link.phase {
            Phase::Open => match link.silence {
                Silence::NotListening => Verdict::CheckAgainIn(limits.ping_interval),
                Silence::Since(since) if now - since < limits.ping_interval => {
                    Verdict::CheckAgainIn(limits.ping_interval - (now - since))
                }
                Silence::Since(_) => Verdict::Ping,
                Silence::Pinged if has_queue => {
                    link.silence = Silence::Since(now);
                    Verdict::CheckAgainIn(limits.ping_interval)
                }
                Silence::Pinged => Verdict::Expired,
            },
            Phase::Closing(_) if has_queue => {
                Verdict::CheckAgainIn(limits.close_timeout.max(TIME_TO_CATCH_UP))
            }
            _ => Verdict::Expired,
        }
    }
}
