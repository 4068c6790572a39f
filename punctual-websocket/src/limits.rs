//! How much a peer may send, and how long it may take.

use std::time::Duration;

/// Each is described at its setter, in `ends`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) message_limit: usize,
    pub(crate) upgrade_timeout: Duration,
    pub(crate) ping_interval: Duration,
    pub(crate) close_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            message_limit: 1 << 20,
            upgrade_timeout: Duration::from_secs(10),
            ping_interval: Duration::from_secs(30),
            close_timeout: Duration::from_secs(5),
        }
    }
}
