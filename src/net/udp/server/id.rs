//! The ids of servers and of their sessions.

use std::sync::atomic::AtomicU64;

use super::key::SessionKey;

/// Identifies a server, on all of its loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ServerId(pub(super) u64);

/// Identifies one session of a UDP server. It is never reused, even for the same peer.
///
/// Keep one to reach the session from other callbacks on its loop, through [`with`](Self::with).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PeerId {
    pub(super) server: ServerId,
    /// The key that the session started with.
    pub(super) key: SessionKey,
    /// Tells the session from earlier and later ones with the same key.
    pub(super) serial: u64,
}

impl ServerId {
    pub(super) fn next() -> ServerId {
        ServerId(next_serial())
    }
}

impl PeerId {
    pub(super) fn next(server: ServerId, key: SessionKey) -> PeerId {
        PeerId { server, key, serial: next_serial() }
    }
}

fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    crate::platform::next_id(&NEXT)
}
