//! The keys that one session has.

use std::cell::{Cell, RefCell};

use super::key::SessionKey;

/// The most keys that a session can add to the one that it started with.
const MAX_ADDED_KEYS: usize = 16;

/// The directory decides who owns a key. This is the session's own list, which learns by mail of a key that
/// another session has taken.
pub(super) struct KeySet {
    first: SessionKey,
    has_first: Cell<bool>,
    added: RefCell<Vec<SessionKey>>,
}

impl KeySet {
    pub(super) fn new(first: SessionKey) -> KeySet {
        KeySet { first, has_first: Cell::new(true), added: RefCell::default() }
    }

    /// The key that the session started with, even if that has been taken.
    #[inline]
    pub(super) fn first(&self) -> SessionKey {
        self.first
    }

    #[inline]
    pub(super) fn contains(&self, key: SessionKey) -> bool {
        if key == self.first { self.has_first.get() } else { self.added.borrow().contains(&key) }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = SessionKey> + use<> {
        self.has_first.get().then_some(self.first).into_iter().chain(self.added.borrow().clone())
    }

    pub(super) fn has_room_for(&self, key: SessionKey) -> bool {
        key == self.first || self.contains(key) || self.added.borrow().len() < MAX_ADDED_KEYS
    }

    pub(super) fn insert(&self, key: SessionKey) {
        if key == self.first {
            self.has_first.set(true);
        } else if !self.contains(key) {
            self.added.borrow_mut().push(key);
        }
    }

    /// Returns `false` if the session did not have `key`.
    pub(super) fn remove(&self, key: SessionKey) -> bool {
        let had_key = self.contains(key);
        if key == self.first {
            self.has_first.set(false);
        } else {
            self.added.borrow_mut().retain(|&added| added != key);
        }
        had_key
    }
}
