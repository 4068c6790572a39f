//! A queue of things that are to happen at given times.

use std::collections::BTreeMap;
use std::time::Duration;

/// Items leave in order of time. Items with the same time leave in the order that they were added.
pub(super) struct TimeQueue<T> {
    items: BTreeMap<QueueKey, T>,
    next_serial: u64,
}

/// Identifies an item of a [`TimeQueue`]. Keys sort in the order that their items leave.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueKey {
    pub(super) time: Duration,
    serial: u64,
}

impl<T> TimeQueue<T> {
    pub(super) fn add(&mut self, time: Duration, item: T) -> QueueKey {
        let key = QueueKey { time, serial: self.next_serial };
        self.next_serial += 1;
        self.items.insert(key, item);
        key
    }

    pub(super) fn remove(&mut self, key: QueueKey) -> Option<T> {
        self.items.remove(&key)
    }

    pub(super) fn first_time(&self) -> Option<Duration> {
        self.items.first_key_value().map(|(key, _)| key.time)
    }

    /// Removes the first item, if its time has come.
    pub(super) fn pop_due(&mut self, now: Duration) -> Option<T> {
        let first = self.items.first_entry()?;
        if first.key().time <= now { Some(first.remove()) } else { None }
    }
}

impl<T> Default for TimeQueue<T> {
    fn default() -> Self {
        TimeQueue { items: BTreeMap::new(), next_serial: 0 }
    }
}
