//! Which error to report when each of several addresses has failed.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use super::explain;
use crate::sys::stream;

/// The most informative of the errors so far. Among equals it is the first, whose address was preferred.
#[derive(Default)]
pub(super) struct BestError(Option<(Rank, io::Error)>);

/// How much an error says about the peer, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// As when a name has an IPv6 address, and this host has no IPv6.
    NoNetwork,
    /// This host has no address to use, as when IPv6 is turned off.
    NoLocalAddress,
    /// The peer may have addresses that were never found.
    LookUpFailed,
    NoRoute,
    Other,
    NoAnswer,
    Refused,
}

impl BestError {
    /// `doing` says what failed, such as "bind 127.0.0.1:80", for the error's message.
    pub(super) fn add(&mut self, error: io::Error, doing: impl Display) {
        self.add_ranked(Rank::of(&error), error, doing);
    }

    pub(super) fn add_look_up_failure(&mut self, error: io::Error, host: &str, port: u16) {
        self.add_ranked(Rank::LookUpFailed, error, format_args!("resolve \"{host}:{port}\""));
    }

    /// Takes the error. If no address was tried, the error says that there was none to `verb`.
    pub(super) fn take(&mut self, verb: &str) -> io::Error {
        match self.0.take() {
            Some((_, error)) => error,
            None => {
                io::Error::new(ErrorKind::InvalidInput, format!("there is no address to {verb}"))
            }
        }
    }

    fn add_ranked(&mut self, rank: Rank, error: io::Error, doing: impl Display) {
        if self.0.as_ref().is_none_or(|(best, _)| rank > *best) {
            self.0 = Some((rank, explain(error, doing)));
        }
    }
}

impl Rank {
    fn of(error: &io::Error) -> Rank {
        match error.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => Rank::Refused,
            ErrorKind::TimedOut => Rank::NoAnswer,
            ErrorKind::HostUnreachable => Rank::NoRoute,
            ErrorKind::AddrNotAvailable => Rank::NoLocalAddress,
            ErrorKind::NetworkUnreachable | ErrorKind::NetworkDown => Rank::NoNetwork,
            _ if stream::is_family_unsupported(error) => Rank::NoNetwork,
            _ => Rank::Other,
        }
    }
}
