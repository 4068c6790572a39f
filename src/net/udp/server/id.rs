//! The ids of servers and of their sessions.

use std::sync::atomic::AtomicU64;

/// Identifies a server, on all of its loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ServerId(pub(super) u64);

/// A loop's place among its server's loops, which is also its socket's among those that share the port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LoopIndex(pub(super) usize);

/// Identifies one UDP session. It is never reused, even for the same peer, and a move does not change it.
///
/// Keep one to reach the session from other callbacks on its loop, through [`with`](Self::with).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId {
    pub(super) server: ServerId,
    pub(super) serial: u64,
}

impl ServerId {
    pub(super) fn next() -> ServerId {
        ServerId(next_serial())
    }
}

impl PeerId {
    pub(super) fn next(server: ServerId) -> PeerId {
        PeerId { server, serial: next_serial() }
    }
}

fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    crate::platform::next_id(&NEXT)
}
