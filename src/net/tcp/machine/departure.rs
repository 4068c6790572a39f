//! After a failed write, finding out whether the peer ended its stream in order or broke the connection.
//!
//! A peer need not wait for an answer to its end marker, such as TLS's `close_notify`. So a write can
//! fail on a connection that has ended in good order, even before that marker has been read.

use std::io::{self, ErrorKind};

use super::filters::EndMarker;
use super::{Machine, Phase, Reading, Writing};

/// How the peer left.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Departure {
    Orderly,
    /// The peer's end marker may be in the input that has yet to be decoded.
    Unknown,
    Abrupt,
}

impl Machine {
    /// Sending has failed, and the session wants no more input. Ends the connection, unless the rest
    /// of the input must first be searched for the peer's end marker.
    pub(super) fn end_after_departure(&mut self) {
        match self.departure() {
            Departure::Orderly => self.end_in_order(),
            Departure::Unknown => {}
            Departure::Abrupt => self.end_in_failure(),
        }
    }

    /// Whether input is decoded, though the session has closed, to learn how the peer left.
    #[cold]
    pub(super) fn seeks_end_marker(&self) -> bool {
        self.phase == Phase::Closing
            && self.writing == Writing::Failed
            && self.departure() == Departure::Unknown
    }

    /// Whether a filter has decoded the peer's end marker.
    pub(super) fn has_end_marker(&self) -> bool {
        self.filters().is_some_and(|stack| stack.end_marker() == EndMarker::Seen)
    }

    fn departure(&self) -> Departure {
        // Only a filter's protocol has an end marker.
        let Some(filters) = self.filters() else { return Departure::Abrupt };
        let Some(rare) = &self.rare else { return Departure::Abrupt };
        // An orderly end promises that all accepted output was handed to the system.
        if rare.is_cut_short
            || filters.is_handshaking()
            || !rare.failure.as_ref().is_some_and(is_reset)
        {
            return Departure::Abrupt;
        }
        let has_more_input = self.reading != Reading::Ended && filters.has_room();
        match filters.end_marker() {
            EndMarker::Seen => Departure::Orderly,
            EndMarker::Awaited if has_more_input => Departure::Unknown,
            EndMarker::Awaited | EndMarker::Unreadable => Departure::Abrupt,
        }
    }
}

/// Whether `error` is what a write gets from a peer that has closed its socket.
fn is_reset(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | NotConnected)
}
