//! The sessions on one loop.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;

/// A table of more sessions than this holds megabytes, so its growth is reported to
/// `note_heap_growth`, which keeps the page faults short.
const LARGE_TABLE: usize = 1_024;
/// About how much memory a session takes, in all the tables that know of it.
const SESSION_SIZE: usize = 1 << 10;

/// Entries by key. The table hands out clones, and is never borrowed between its calls, so a session can
/// be added or removed from any callback.
pub(in crate::net) struct Table<K, E>(RefCell<BTreeMap<K, Rc<E>>>);

impl<K: Ord + Copy, E> Table<K, E> {
    #[inline]
    pub(in crate::net) fn get(&self, key: K) -> Option<Rc<E>> {
        self.0.borrow().get(&key).cloned()
    }

    pub(in crate::net) fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub(in crate::net) fn insert(&self, key: K, entry: Rc<E>) {
        let mut entries = self.0.borrow_mut();
        entries.insert(key, entry);
        if entries.len() > LARGE_TABLE {
            crate::sys::note_heap_growth(SESSION_SIZE);
        }
    }

    pub(in crate::net) fn remove(&self, key: K) -> Option<Rc<E>> {
        self.0.borrow_mut().remove(&key)
    }

    /// The first entry whose key is greater than `after`, or the first of all for `None`.
    pub(in crate::net) fn next(&self, after: Option<K>) -> Option<(K, Rc<E>)> {
        let entries = self.0.borrow();
        let (key, entry) = entries.range((after.map_or(Unbounded, Excluded), Unbounded)).next()?;
        Some((*key, Rc::clone(entry)))
    }
}

impl<K, E> Default for Table<K, E> {
    fn default() -> Self {
        Table(RefCell::default())
    }
}
