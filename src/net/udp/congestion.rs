//! When to try a datagram again, after a network interface has refused it for want of room.
//!
//! Linux makes a sender wait on the socket's own buffer. macOS and the BSDs fail the send with `ENOBUFS`
//! instead, and go on reporting the socket as writable. So only trying again can find that there is room.
//!
//! `task::UdpSocket` waits in the same way, and returns the error where a callback's socket drops the
//! datagram.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::Precision;

const MIN_DELAY: Duration = Duration::from_micros(250);
const MAX_DELAY: Duration = Duration::from_millis(8);
/// An interface that takes nothing for this long has stopped. Waiting on would hold up the peers that
/// are behind other interfaces.
const PATIENCE: Duration = Duration::from_secs(1);

/// The precision of a timer for the next try. The loop never spins for it.
pub(crate) const RETRY_PRECISION: Precision = Precision::Within(MIN_DELAY);

/// What one socket's sends have shown of the interfaces' queues.
///
/// A `peer` is `None` if it is the one that the socket is connected to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Congestion {
    #[default]
    Clear,
    /// Every send from the first of these times to the last has been refused.
    Full { since: Instant, last_refused: Instant },
    /// An interface has stopped, and what is refused is not tried again. Only a send to the peer that was
    /// refused last ends this, since a send to any other may have left by another interface.
    Stopped { peer: Option<SocketAddr> },
}

impl Congestion {
    #[inline]
    pub(crate) fn note_sent(&mut self, to: Option<SocketAddr>) {
        match *self {
            Congestion::Stopped { peer } if peer != to => {}
            _ => *self = Congestion::Clear,
        }
    }

    /// Returns how long to wait before the next try, or `None` to give the datagram up.
    pub(crate) fn note_refused(
        &mut self,
        to: Option<SocketAddr>,
        now: Instant,
    ) -> Option<Duration> {
        let since = match *self {
            Congestion::Stopped { .. } => {
                *self = Congestion::Stopped { peer: to };
                return None;
            }
            Congestion::Full { since, last_refused } if now - last_refused < PATIENCE => since,
            // A long gap, such as a stall of the loop, says nothing of the interface.
            Congestion::Full { .. } | Congestion::Clear => now,
        };
        let waited = now - since;
        if waited >= PATIENCE {
            *self = Congestion::Stopped { peer: to };
            return None;
        }
        *self = Congestion::Full { since, last_refused: now };
        // Waiting as long again doubles the delay each time.
        Some(waited.clamp(MIN_DELAY, MAX_DELAY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_between_tries_is_not_held_against_the_interface() {
        let start = Instant::now();
        let mut congestion = Congestion::default();
        assert_eq!(congestion.note_refused(None, start), Some(MIN_DELAY));
        assert_eq!(congestion.note_refused(None, start + 5 * PATIENCE), Some(MIN_DELAY));
    }
}
