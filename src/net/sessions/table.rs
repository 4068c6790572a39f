//! The sessions on one loop.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::{Rc, Weak};

/// A table of more sessions than this holds megabytes, so its growth is reported to
/// `note_heap_growth`, which keeps the page faults short.
const LARGE_TABLE: usize = 1_024;
/// About how much memory a session takes, in all the tables that know of it.
const SESSION_SIZE: usize = 1 << 10;

/// Entries by key. The table hands out clones, and is never borrowed between its calls, so a session can
/// be added or removed from any callback.
pub(in crate::net) struct Table<K, E> {
    entries: RefCell<BTreeMap<K, Rc<E>>>,
    /// The entry that was found last. A run of items looks the same one up again and again.
    latest: RefCell<Option<(K, Weak<E>)>>,
}

impl<K: Ord + Copy, E> Table<K, E> {
    #[inline]
    pub(in crate::net) fn get(&self, key: K) -> Option<Rc<E>> {
        let mut latest = self.latest.borrow_mut();
        if let Some((latest_key, entry)) = &*latest
            && *latest_key == key
        {
            return entry.upgrade();
        }
        let entry = self.entries.borrow().get(&key).cloned()?;
        *latest = Some((key, Rc::downgrade(&entry)));
        Some(entry)
    }

    pub(in crate::net) fn is_empty(&self) -> bool {
        self.entries.borrow().is_empty()
    }

    pub(in crate::net) fn insert(&self, key: K, entry: Rc<E>) {
        self.latest.take();
        let mut entries = self.entries.borrow_mut();
        entries.insert(key, entry);
        if entries.len() > LARGE_TABLE {
            crate::sys::note_heap_growth(SESSION_SIZE);
        }
    }

    pub(in crate::net) fn remove(&self, key: K) -> Option<Rc<E>> {
        self.latest.take();
        self.entries.borrow_mut().remove(&key)
    }

    /// The first entry whose key is greater than `after`, or the first of all for `None`.
    pub(in crate::net) fn next(&self, after: Option<K>) -> Option<(K, Rc<E>)> {
        let entries = self.entries.borrow();
        let (key, entry) = entries.range((after.map_or(Unbounded, Excluded), Unbounded)).next()?;
        Some((*key, Rc::clone(entry)))
    }
}

impl<K, E> Default for Table<K, E> {
    fn default() -> Self {
        Table { entries: RefCell::default(), latest: RefCell::new(None) }
    }
}
