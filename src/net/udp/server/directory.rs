//! What a UDP server's loops share: above all, which loop has each peer's session.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::key::SessionKey;
use super::overflows::OverflowCount;
use crate::net::udp::datagram::Datagram;
use crate::net::udp::socket::UdpSocket;
use crate::net::udp::stats::{Counters, UdpStats};
use crate::platform::Socket;
use crate::util::{ITEM_OVERHEAD, lock};
use crate::{Handle, LoopGroup};

/// The most bytes on their way from the loops that received them to their sessions' loops.
const MAX_FORWARDED_BYTES: usize = 16 << 20;

pub(super) struct Directory {
    pub(super) loops: LoopGroup,
    pub(super) idle_timeout: Duration,
    pub(super) counters: Arc<Counters>,
    /// One for each socket that receives.
    overflows: Vec<OverflowCount>,
    pub(super) rules: SessionRules,
    max_sessions: usize,
    homes: Mutex<Homes>,
    /// A copy of the number of sessions, so that a thread which polls it never makes a loop wait for
    /// the lock.
    session_count: AtomicUsize,
    /// The bytes on their way between loops, with [`ITEM_OVERHEAD`] for each datagram.
    forwarded_bytes: AtomicUsize,
}

type KeyFn = dyn Fn(Datagram<'_>) -> Option<SessionKey> + Send + Sync;
type AdmitFn = dyn Fn(&UdpSocket, Datagram<'_>) -> bool + Send + Sync;

/// The user's callbacks that decide which session a datagram gets, if any.
#[derive(Default)]
pub(super) struct SessionRules {
    pub(super) key_by: Option<Box<KeyFn>>,
    pub(super) admit: Option<Box<AdmitFn>>,
}

/// The loop that each session lives on.
#[derive(Default)]
struct Homes {
    /// By the key that the session started with, so this has one entry for each session.
    by_first_key: BTreeMap<SessionKey, Handle>,
    by_added_key: BTreeMap<SessionKey, Handle>,
}

/// The loop that a key's datagrams go to.
pub(super) struct Home {
    pub(super) handle: Handle,
    /// Whether the key has only just been given this home, and so has no session yet.
    pub(super) is_new: bool,
}

impl Homes {
    fn find(&self, key: SessionKey) -> Option<Home> {
        let handle = self.by_first_key.get(&key).or_else(|| self.by_added_key.get(&key))?;
        Some(Home { handle: handle.clone(), is_new: false })
    }
}

impl fmt::Debug for SessionRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionRules").finish_non_exhaustive()
    }
}

impl Directory {
    pub(super) fn new(
        loops: LoopGroup,
        idle_timeout: Duration,
        max_sessions: usize,
        rules: SessionRules,
        overflows: Vec<OverflowCount>,
    ) -> Directory {
        Directory {
            loops,
            idle_timeout,
            counters: Arc::default(),
            overflows,
            rules,
            max_sessions,
            homes: Mutex::default(),
            session_count: AtomicUsize::new(0),
            forwarded_bytes: AtomicUsize::new(0),
        }
    }

    pub(super) fn session_count(&self) -> usize {
        self.session_count.load(Acquire)
    }

    pub(super) fn stats(&self) -> UdpStats {
        let counts = self.overflows.iter().filter_map(OverflowCount::get);
        self.counters.snapshot(counts.reduce(|sum, count| sum + count))
    }

    /// Reads the overflow count of a socket that is about to close, so that the stats keep it.
    pub(super) fn save_overflow_count(&self, socket: &Socket) {
        if let Some(count) = self.overflows.iter().find(|count| count.is_of(socket)) {
            count.refresh();
        }
    }

    pub(super) fn find_home(&self, key: SessionKey) -> Option<Home> {
        lock(&self.homes).find(key)
    }

    /// The key's home. If it has none, it is given the loop that `choose` returns, unless the server is
    /// at its limit of sessions.
    ///
    /// A new home counts as a session. So the caller must open one, forward the datagram to the loop that
    /// will, or else call [`remove_session`](Self::remove_session).
    pub(super) fn find_or_assign_home(
        &self,
        key: SessionKey,
        choose: impl FnOnce() -> Handle,
    ) -> Option<Home> {
        let mut homes = lock(&self.homes);
        if let Some(home) = homes.find(key) {
            return Some(home);
        }
        if homes.by_first_key.len() >= self.max_sessions {
            return None;
        }
        let handle = choose();
        homes.by_first_key.insert(key, handle.clone());
        self.session_count.store(homes.by_first_key.len(), Release);
        Some(Home { handle, is_new: true })
    }

    /// Frees the key that a session started with, unless it has been given another home since.
    pub(super) fn remove_session(&self, key: SessionKey, home: &Handle) {
        let mut homes = lock(&self.homes);
        if homes.by_first_key.get(&key) == Some(home) {
            homes.by_first_key.remove(&key);
            self.session_count.store(homes.by_first_key.len(), Release);
        }
    }

    /// Reserves another key for a session on `home`. Returns `false` if the key is taken.
    pub(super) fn add_key(&self, key: SessionKey, home: Handle) -> bool {
        let mut homes = lock(&self.homes);
        if homes.find(key).is_some() {
            return false;
        }
        homes.by_added_key.insert(key, home);
        true
    }

    /// Undoes [`add_key`](Self::add_key).
    pub(super) fn remove_key(&self, key: SessionKey) {
        let home = lock(&self.homes).by_added_key.remove(&key);
        debug_assert!(home.is_some(), "only the session that added a key removes it");
    }

    /// Reserves room for a datagram of `len` bytes on its way to another loop. Returns `false` if there
    /// is none.
    pub(super) fn begin_forward(&self, len: usize) -> bool {
        let reserve = |before| {
            let after = before + len + ITEM_OVERHEAD;
            (after <= MAX_FORWARDED_BYTES).then_some(after)
        };
        self.forwarded_bytes.fetch_update(Relaxed, Relaxed, reserve).is_ok()
    }

    /// Undoes [`begin_forward`](Self::begin_forward).
    pub(super) fn end_forward(&self, len: usize) {
        let before = self.forwarded_bytes.fetch_sub(len + ITEM_OVERHEAD, Relaxed);
        debug_assert!(before >= len + ITEM_OVERHEAD, "more room was freed than was reserved");
    }
}
