//! What is remembered of the streams that have ended in good order.
//!
//! Their last acknowledgements may be lost. A peer that asks again must get another, and not the
//! reset that an unknown connection gets. Entries expire without an event, so that they do not keep a
//! simulation from being idle.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::platform::simulated::SocketId;
use crate::sim::network::hosts::HostId;
use crate::sim::network::wire::Ack;

/// How long Linux stays in TIME_WAIT.
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(in crate::sim) struct TimeWait {
    entries: BTreeMap<SocketId, Entry>,
}

struct Entry {
    host: HostId,
    last_ack: Ack,
    until: Duration,
}

impl TimeWait {
    pub(in crate::sim) fn add(&mut self, id: SocketId, host: HostId, last_ack: Ack, now: Duration) {
        while let Some(oldest) = self.entries.first_entry()
            && oldest.get().until <= now
        {
            oldest.remove();
        }
        self.entries.insert(id, Entry { host, last_ack, until: now + LIFETIME });
    }

    /// `None` unless that stream is in TIME_WAIT.
    pub(in crate::sim) fn last_ack(&self, id: SocketId, now: Duration) -> Option<Ack> {
        self.entries.get(&id).filter(|entry| now < entry.until).map(|entry| entry.last_ack)
    }

    pub(in crate::sim) fn forget_host(&mut self, host: HostId) {
        self.entries.retain(|_, entry| entry.host != host);
    }
}
