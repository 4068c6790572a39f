//! The name of a connection.

use std::sync::atomic::AtomicU64;

/// Identifies one connection. It stays the same when the connection moves, and is never reused.
///
/// Keep one to reach the connection from other callbacks on its loop, through [`with`](Self::with).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub(super) u64);

impl ConnectionId {
    pub(super) fn next() -> ConnectionId {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        ConnectionId(crate::platform::next_id(&NEXT))
    }
}
