//! What the session, the peer and the test share during one run.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use punctual::Handle;
use punctual::net::Sender;

use crate::outcome::Outcome;

#[derive(Default)]
pub(crate) struct Entries {
    pub(crate) outcome: Outcome,
    /// The length of each request that the peer has sent.
    pub(crate) request_lens: Vec<usize>,
    /// The peer has decoded the end marker of every layer that has one.
    pub(crate) peer_saw_markers: bool,
    pub(crate) last_request: Option<Instant>,
    /// When something last happened that may start the idle timeout again.
    pub(crate) last_activity: Option<Instant>,
    pub(crate) session_closed: Option<Instant>,
    pub(crate) server_done: Option<Instant>,
    /// Promises that were broken.
    pub(crate) faults: Vec<String>,

    pub(crate) session: Option<Sender>,
    pub(crate) peer: Option<Sender>,
    pub(crate) loops: Vec<Handle>,
}

#[derive(Clone, Default)]
pub(crate) struct Ledger(Arc<Mutex<Entries>>);

impl Ledger {
    pub(crate) fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub(crate) fn note_activity(&self, now: Instant) {
        self.entries().last_activity = Some(now);
    }

    pub(crate) fn note_fault(&self, fault: impl Into<String>) {
        self.entries().faults.push(fault.into());
    }
}
