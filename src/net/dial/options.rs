//! The options of one dial.

use std::io;
use std::time::Duration;

use super::recent_failures::RecentFailures;
use crate::net::stream_options::StreamOptions;
use crate::net::{Address, BorrowedSocket};
use crate::util::Hook;

/// How to connect.
#[derive(Default)]
pub(crate) struct DialOptions {
    /// Limits the look-ups together, and each address separately. `None` leaves that to the system.
    pub(in crate::net) timeout: Option<Duration>,
    pub(in crate::net) options: StreamOptions,
    pub(in crate::net) before_connect: Option<Hook<BeforeConnect>>,
    /// The addresses to try last.
    pub(in crate::net) recent_failures: RecentFailures,
}

/// The user's hook, which is given each new socket and the address that it is about to connect to.
pub(in crate::net) type BeforeConnect =
    dyn Fn(BorrowedSocket<'_>, &Address) -> io::Result<()> + Send + Sync;

impl DialOptions {
    pub(super) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::MAX)
    }
}
