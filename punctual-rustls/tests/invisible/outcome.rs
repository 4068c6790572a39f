//! What a run came to, and how it may differ from the same script's run with no filter.

use punctual::net::TimeoutKind;

use crate::streams::Output;

#[derive(Clone, Debug, Default)]
pub(crate) struct Outcome {
    /// How many requests the session was given.
    pub(crate) requests: usize,
    pub(crate) events: Vec<Event>,
    /// What the session's sends accepted.
    pub(crate) accepted: Output,
    /// The name of the `CloseReason`.
    pub(crate) reason: String,
    /// What the peer received.
    pub(crate) received: Output,
    /// Whether the peer read to the end of its socket, instead of being reset or leaving.
    pub(crate) peer_saw_end: bool,

    // The rest is not compared. It says which differences are allowed.
    pub(crate) requests_sent: usize,
    pub(crate) peer_has_finished: bool,
    pub(crate) peer_has_left: bool,
    /// The peer sent a request after the session had closed.
    pub(crate) peer_sent_late: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Event {
    Eof,
    Timeout(TimeoutKind),
    Shutdown,
}

/// A part of an outcome.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Part {
    Requests,
    Events,
    Accepted,
    Reason,
    Received,
    PeersEnd,
}

impl Outcome {
    pub(crate) fn has_refused_input(&self) -> bool {
        matches!(&*self.reason, "MessageLimit" | "InputLimit")
    }

    /// The parts in which `other` differs, apart from those that a reset leaves to chance.
    pub(crate) fn differences(&self, other: &Outcome) -> Vec<Part> {
        // How much is accepted before a reset is noticed depends on when it is noticed.
        let may_be_reset = self.peer_has_left || self.reason == "Error";
        // How much of a cut stream arrives depends on the sockets' buffers, and on the size of a record.
        let are_cut = self.is_cut() && other.is_cut();
        let direct_differs = self.received.direct != other.received.direct;
        // An abort drops the mail that the loop has yet to collect.
        let mailed_differs =
            self.received.mailed != other.received.mailed && self.reason != "Aborted";
        // A peer that sends to a socket which has closed is reset.
        let talks_on = self.peer_sent_late || other.peer_sent_late || self.has_refused_input();
        // A reset races with an end that was sent just before it.
        let was_aborted_after_end = self.reason == "Aborted" && self.peer_saw_end;
        let parts = [
            (Part::Requests, self.requests != other.requests),
            (Part::Events, self.events != other.events),
            (Part::Accepted, self.accepted != other.accepted && !may_be_reset),
            (Part::Reason, self.reason != other.reason),
            (Part::Received, (direct_differs || mailed_differs) && !are_cut),
            (
                Part::PeersEnd,
                self.peer_saw_end != other.peer_saw_end && !talks_on && !was_aborted_after_end,
            ),
        ];
        parts.into_iter().filter(|&(_, differs)| differs).map(|(part, _)| part).collect()
    }

    /// Whether this outcome differs from `plain` only in how it found that the peer had gone.
    pub(crate) fn differs_by_departure(&self, plain: &Outcome, has_end_marker: bool) -> bool {
        let peer_sent_marker = has_end_marker && plain.peer_has_finished;
        // The marker shows that the peer left in order, where a plain connection has only a failed write.
        let is_orderly_by_marker = peer_sent_marker
            && plain.reason == "Error"
            && self.requests == plain.requests
            && self.received == plain.received
            && self.events.starts_with(&plain.events);
        // A peer that has left answers our own marker with a reset, and a plain end with nothing.
        let paused_after_reset = Event::Timeout(TimeoutKind::PausedAfterReset);
        let drew_a_reset = peer_sent_marker
            && plain.peer_has_left
            && self.events.contains(&paused_after_reset)
            && !plain.events.contains(&paused_after_reset);
        // Filters read ahead, and so may find an abort before the session has made its replies.
        let found_abort_sooner = plain.peer_has_left
            && !plain.peer_has_finished
            && self.reason == "Error"
            && self.requests >= plain.requests
            && plain.reason != "Error";
        is_orderly_by_marker || drew_a_reset || found_abort_sooner
    }

    /// Whether this outcome differs from `plain` only in that an abort dropped more output. Output is
    /// queued while a filter is off the loop, where a plain connection would have written it.
    pub(crate) fn lost_more_to_abort(&self, plain: &Outcome) -> bool {
        self.reason == "Aborted" && plain.differences(self) == [Part::Received] && self.is_cut()
    }

    /// Whether the two runs differ only in whether requests that were never used drew a reset.
    pub(crate) fn differs_by_unread_input(&self, plain: &Outcome, has_end_marker: bool) -> bool {
        // Filters read ahead, and may leave nothing in the socket.
        let was_read_ahead = self.peer_saw_end;
        // A peer that has sent its FIN does not notice a reset. One that has sent only a marker does.
        let was_noticed = has_end_marker && plain.peer_has_finished && plain.reason == "Shutdown";
        plain.requests < plain.requests_sent
            && plain.differences(self) == [Part::PeersEnd]
            && (was_read_ahead || was_noticed)
    }

    pub(crate) fn timeouts(&self) -> Vec<Event> {
        self.events.iter().copied().filter(|event| matches!(event, Event::Timeout(_))).collect()
    }

    fn is_cut(&self) -> bool {
        self.reason == "SendLimit" || (!self.peer_saw_end && self.received != self.accepted)
    }
}
