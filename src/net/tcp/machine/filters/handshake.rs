//! The state and the time limit of a stack's handshakes.
//!
//! The limit is for the peer. So the time that its messages wait for a stalled loop, or for a thread, must
//! not end a handshake. Nor may a peer gain unlimited time by keeping the filters busy.

use std::time::{Duration, Instant};

use super::FilterStack;

/// A longer wait for a thread or for the loop is a delay of this side's, and not ordinary processing.
const ORDINARY_WAIT: Duration = Duration::from_millis(10);
/// How many such delays the peer is given time for.
const MAX_EXTENSIONS: u8 = 8;
/// How long an overdue handshake waits for its offloaded filter.
const MAX_OVERDUE: Duration = Duration::from_secs(60);

/// Whether a session has had `on_open`, which waits for the handshakes of the builder's filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::net::tcp) enum SessionState {
    Unopened,
    Open,
}

pub(super) struct Handshake {
    /// The session's state when the handshake began.
    pub(super) session: SessionState,
    deadline: Option<Instant>,
    extensions_left: u8,
    /// When a filter left for another thread, until the first step after its return.
    offloaded_at: Option<Instant>,
    /// When the deadline was found to have passed while the filters were busy. They get no more input, and
    /// may use what they have.
    pub(super) overdue_since: Option<Instant>,
}

impl Handshake {
    pub(super) fn new(session: SessionState, deadline: Option<Instant>) -> Handshake {
        Handshake {
            session,
            deadline,
            extensions_left: MAX_EXTENSIONS,
            offloaded_at: None,
            overdue_since: None,
        }
    }
}

impl FilterStack {
    #[inline]
    pub(in crate::net::tcp::machine) fn is_handshaking(&self) -> bool {
        self.handshake.is_some()
    }

    pub(in crate::net::tcp::machine) fn session_state(&self) -> SessionState {
        self.handshake.as_ref().map_or(SessionState::Open, |handshake| handshake.session)
    }

    pub(in crate::net::tcp::machine) fn handshake_deadline(&self) -> Option<Instant> {
        let handshake = self.handshake.as_ref()?;
        match handshake.overdue_since {
            Some(since) if self.is_offloaded() => since.checked_add(MAX_OVERDUE),
            _ => handshake.deadline,
        }
    }

    /// The deadline has passed while the filters are busy. Returns whether they may go on.
    pub(in crate::net::tcp::machine) fn note_handshake_overdue(&mut self, now: Instant) -> bool {
        let Some(handshake) = &mut self.handshake else { return true };
        now - *handshake.overdue_since.get_or_insert(now) < MAX_OVERDUE
    }

    pub(in crate::net::tcp::machine) fn note_offloaded(&mut self, now: impl FnOnce() -> Instant) {
        if let Some(handshake) = &mut self.handshake {
            handshake.offloaded_at = Some(now());
        }
    }

    /// The filters are about to decode. Gives the peer back the time that this side has lost.
    #[cold]
    pub(in crate::net::tcp::machine) fn note_handshake_step(
        &mut self,
        now: Instant,
        timeout: Duration,
    ) {
        if self.is_offloaded() {
            return;
        }
        let Some(handshake) = &mut self.handshake else { return };
        let Some(deadline) = handshake.deadline else { return };
        let offloaded_for = handshake.offloaded_at.take().map_or(Duration::ZERO, |at| now - at);
        let extended = if offloaded_for > ORDINARY_WAIT {
            deadline.checked_add(offloaded_for)
        } else if now.saturating_duration_since(deadline) > ORDINARY_WAIT {
            // The loop has stalled, and there is no telling since when the input has waited.
            now.checked_add(timeout)
        } else {
            return;
        };
        if handshake.extensions_left > 0 {
            handshake.extensions_left -= 1;
            handshake.deadline = extended;
            handshake.overdue_since = None;
        }
    }
}
