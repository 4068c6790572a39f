//! Telling a listener's errors from those of one new connection.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::sys::stream;

/// Counts the accepts in a row that have failed with an error of the one new connection.
#[derive(Debug, Default)]
pub(crate) struct AcceptFailures {
    in_a_row: AtomicU32,
}

impl AcceptFailures {
    /// Passes on the result of an accept, but turns an error of the one new connection into
    /// `Interrupted`, which means to try again at once. A long run of such errors is the listener's own
    /// trouble after all, and is passed on.
    pub(crate) fn retry_connection_errors<T>(&self, accepted: io::Result<T>) -> io::Result<T> {
        let max_retries = match &accepted {
            Ok(_) => 0,
            Err(error) => stream::accept_retries(error),
        };
        if max_retries == 0 {
            self.in_a_row.store(0, Relaxed);
        } else if self.in_a_row.load(Relaxed) < max_retries {
            self.in_a_row.fetch_add(1, Relaxed);
            return Err(ErrorKind::Interrupted.into());
        }
        accepted
    }
}
