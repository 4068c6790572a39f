//! Why a dial failed, and whether another could succeed.

use std::io;

pub(crate) enum Failure {
    /// Another attempt may succeed.
    Temporary(io::Error),
    /// The fault is in the address or in an option, so every attempt would fail alike.
    Permanent(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::Temporary(error)
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> io::Error {
        match failure {
            Failure::Temporary(error) | Failure::Permanent(error) => error,
        }
    }
}
