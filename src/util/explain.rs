//! Adding to a system's error what was being done.

use std::error::Error;
use std::{fmt, io};

#[derive(Debug)]
struct Explained {
    doing: String,
    cause: io::Error,
}

/// Wraps `cause` in an error that reads "cannot {doing}: {cause}".
///
/// The new error has the same kind, and `cause` as its source, so the system's code is kept.
pub(crate) fn explain(cause: io::Error, doing: impl fmt::Display) -> io::Error {
    io::Error::new(cause.kind(), Explained { doing: doing.to_string(), cause })
}

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.doing, self.cause)
    }
}

impl Error for Explained {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.cause)
    }
}
