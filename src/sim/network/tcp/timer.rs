//! When a stream probes its peer, and when it gives up.

use std::time::Duration;

use crate::platform::simulated::Keepalive;

/// The first wait for an answer to a SYN or a SYN-ACK.
const HANDSHAKE_RETRY_TIME: Duration = Duration::from_secs(1);
/// `tcp_syn_linear_timeouts`: how many SYNs are sent again before the wait begins to double.
const LINEAR_SYN_RETRIES: u32 = 4;
/// With `tcp_syn_retries`, that makes SYNs at 1, 2, 3, 4, 5, 7, 11, 19, 35 and 67 s. The attempt
/// fails at 131 s.
pub(super) const MAX_SYN_RETRIES: u32 = LINEAR_SYN_RETRIES + 6;
/// `tcp_synack_retries`: SYN-ACKs at 1, 3, 7, 15 and 31 s. The handshake is forgotten at 63 s.
pub(super) const MAX_SYN_ACK_RETRIES: u32 = 5;
/// How long a socket that its program has closed waits for a peer that makes no progress.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(120);
/// How many probes may go unanswered while a stream waits for an acknowledgement.
pub(super) const MAX_RETRIES: u32 = 15;

/// Exponential back-off: the wait that began as `first`, after `failures` doublings.
pub(in crate::sim) fn retry_delay(first: Duration, failures: u32) -> Duration {
    (first * (1 << failures.min(16))).min(MAX_RETRY_DELAY.max(first))
}

/// The times and counts from which a stream's deadlines follow.
pub(super) struct Timer {
    /// When the stream last moved on: its phase changed, the peer acknowledged something new or
    /// opened its window, or a segment left with none in flight.
    last_progress: Duration,
    /// When any segment last arrived.
    last_heard: Duration,
    last_probe: Duration,
    probes_since_progress: u32,
    unanswered_probes: u32,
    /// Keep-alive probes would be answered, so none is sent.
    skips_keepalive: bool,
}

impl Timer {
    pub(super) fn new(now: Duration) -> Timer {
        Timer {
            last_progress: now,
            last_heard: now,
            last_probe: now,
            probes_since_progress: 0,
            unanswered_probes: 0,
            skips_keepalive: false,
        }
    }

    pub(super) fn note_heard(&mut self, now: Duration) {
        self.last_heard = now;
        self.unanswered_probes = 0;
    }

    pub(super) fn note_progress(&mut self, now: Duration) {
        self.last_progress = now;
        self.probes_since_progress = 0;
    }

    /// The program has closed the socket, so the orphan's timeout counts from `now`.
    pub(super) fn note_closed(&mut self, now: Duration) {
        self.last_progress = now;
    }

    pub(super) fn note_probe(&mut self, now: Duration) {
        self.last_probe = now;
        self.unanswered_probes += 1;
        self.probes_since_progress += 1;
    }

    pub(super) fn unanswered_probes(&self) -> u32 {
        self.unanswered_probes
    }

    pub(super) fn probes_since_progress(&self) -> u32 {
        self.probes_since_progress
    }

    /// Records whether the peer would answer a keep-alive probe. When it no longer would, the
    /// probes that were skipped until `now` count as answered.
    pub(super) fn set_peer_would_answer(
        &mut self,
        would_answer: bool,
        keepalive: Option<Keepalive>,
        now: Duration,
    ) {
        if self.skips_keepalive
            && !would_answer
            && let Some(Keepalive { idle, .. }) = keepalive
        {
            let since_last_probe = (now - self.last_heard).as_nanos() % idle.as_nanos();
            self.last_heard = now - Duration::from_nanos(since_last_probe as u64);
        }
        self.skips_keepalive = would_answer;
    }

    pub(super) fn next_syn(&self) -> Duration {
        let doublings = self.probes_since_progress.saturating_sub(LINEAR_SYN_RETRIES);
        self.last_probe + retry_delay(HANDSHAKE_RETRY_TIME, doublings)
    }

    pub(super) fn next_syn_ack(&self) -> Duration {
        self.last_probe + retry_delay(HANDSHAKE_RETRY_TIME, self.probes_since_progress)
    }

    pub(super) fn orphan_deadline(&self) -> Duration {
        self.last_progress + ORPHAN_TIMEOUT
    }

    /// When to probe a peer that owes an acknowledgement.
    pub(super) fn next_retry(&self, first_delay: Duration) -> Duration {
        let waiting_since = self.last_progress.max(self.last_probe);
        waiting_since + retry_delay(first_delay, self.probes_since_progress)
    }

    /// When to probe the peer of an idle stream.
    pub(super) fn next_keepalive(&self, keepalive: Keepalive) -> Option<Duration> {
        if self.unanswered_probes > 0 {
            Some(self.last_probe + keepalive.interval)
        } else if self.skips_keepalive {
            None
        } else {
            Some(self.last_heard + keepalive.idle)
        }
    }
}
