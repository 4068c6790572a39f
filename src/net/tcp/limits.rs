//! How much a connection may hold, and how long it may wait.

use std::time::{Duration, Instant};

use super::framing::Framing;
use crate::util::Rate;

/// The options that a connection's machine applies. Each is described at its setter, in `options`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) idle_timeout: Duration,
    pub(super) receive_timeout: Duration,
    pub(super) send_timeout: Duration,
    pub(super) handshake_timeout: Duration,
    pub(super) low_water: usize,
    pub(super) high_water: usize,
    pub(super) send_limit: usize,
    pub(super) input_limit: usize,
    pub(super) framing: Option<Framing>,
    pub(super) merge_delay: Duration,
    pub(super) rate_limit: Rate,
}

impl Limits {
    /// The most input that a session may leave unused, or that may wait for the rest of its message.
    #[inline]
    pub(super) fn most_input(&self) -> usize {
        self.framing.map_or(self.input_limit, |framing| framing.longest_part())
    }
}

/// The end of a grace period, or `None` if that is further off than an `Instant` can hold.
pub(super) type Deadline = Option<Instant>;

/// Which of a connection's timeouts has passed, for [`Session::on_timeout`](super::Session::on_timeout).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TimeoutKind {
    /// No byte has gone either way for the idle timeout.
    Idle,
    /// The peer has sent nothing for the receive timeout.
    Receive,
    /// The peer has taken no queued byte for the send timeout.
    Send,
    /// The peer has reset the connection, and reading has stayed paused for a second with some of
    /// the peer's last bytes unread. Closing loses those bytes. To get them, return `Wait` and
    /// resume reading.
    PausedAfterReset,
    /// The connection is waiting to [close](super::Connection::close_when_done), and for 30 s the
    /// session's work has neither finished nor sent anything.
    Work,
}

/// What a session wants done about a timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AfterTimeout {
    /// Closes the connection at once, with the timeout as the reason.
    Close,
    /// Leaves it open, and starts that timeout again.
    Wait,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            idle_timeout: Duration::MAX,
            receive_timeout: Duration::MAX,
            send_timeout: Duration::from_secs(60),
            handshake_timeout: Duration::from_secs(10),
            low_water: 64 << 10,
            high_water: 256 << 10,
            send_limit: 32 << 20,
            input_limit: 4 << 20,
            framing: None,
            merge_delay: Duration::ZERO,
            rate_limit: Rate::UNLIMITED,
        }
    }
}
