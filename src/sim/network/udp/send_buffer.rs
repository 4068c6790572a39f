//! How much of a datagram socket's send buffer is in use.

use std::collections::VecDeque;
use std::time::Duration;

use super::DATAGRAM_OVERHEAD;

/// A datagram is charged to its socket from when it is sent until it leaves its link's queue.
#[derive(Default)]
pub(in crate::sim) struct SendBuffer {
    charges: VecDeque<Charge>,
    /// The sum of the charges.
    used: usize,
}

struct Charge {
    until: Duration,
    bytes: usize,
}

impl SendBuffer {
    pub(in crate::sim) fn note_sent(&mut self, len: usize, leaves_at: Duration) {
        let bytes = len + DATAGRAM_OVERHEAD;
        self.charges.push_back(Charge { until: leaves_at, bytes });
        self.used += bytes;
    }

    /// If `capacity` bytes are still in use at `now`, the time at which the oldest datagram leaves.
    pub(in crate::sim) fn full_until(
        &mut self,
        capacity: usize,
        now: Duration,
    ) -> Option<Duration> {
        while let Some(oldest) = self.charges.front() {
            if oldest.until > now {
                return (self.used >= capacity).then_some(oldest.until);
            }
            self.used -= oldest.bytes;
            self.charges.pop_front();
        }
        debug_assert_eq!(self.used, 0, "an empty send buffer is charged nothing");
        None
    }
}
