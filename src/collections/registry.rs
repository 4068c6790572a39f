//! A table whose keys are never reused, in this table or any other.
//!
//! A key is an index into a [`Slab`], which is reused, and a serial number, which is not.

use std::num::NonZeroU64;

use super::slab::Slab;

pub(crate) struct Registry<T> {
    items: Slab<Item<T>>,
}

struct Item<T> {
    serial: NonZeroU64,
    value: T,
}

/// Names one item of one registry. Once that item is removed, the key finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    index: u32,
    serial: NonZeroU64,
}

impl<T> Registry<T> {
    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds an item. `serial` must be one that no registry has been given before.
    pub(crate) fn insert(&mut self, serial: u64, value: T) -> Key {
        let serial = NonZeroU64::MIN.saturating_add(serial);
        Key { index: self.items.insert(Item { serial, value }), serial }
    }

    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let Item { serial, value } = self.items.get_mut(key.index)?;
        (*serial == key.serial).then_some(value)
    }

    pub(crate) fn remove(&mut self, key: Key) -> Option<T> {
        self.get_mut(key)?;
        Some(self.items.remove(key.index)?.value)
    }

    /// Finds the item whose key has this [`Key::digest`].
    #[inline]
    pub(crate) fn find(&mut self, digest: u64) -> Option<(Key, &mut T)> {
        let index = digest as u32;
        let Item { serial, value } = self.items.get_mut(index)?;
        let key = Key { index, serial: *serial };
        (key.digest() == digest).then_some((key, value))
    }

    /// The keys in use now. They are copied, so that the table can change while they are visited.
    pub(crate) fn keys(&self) -> Vec<Key> {
        self.items.iter().map(|(index, item)| Key { index, serial: item.serial }).collect()
    }
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Registry { items: Slab::default() }
    }
}

impl Key {
    /// The key in 64 bits. Two keys share a digest only if 2³² others were made between them.
    pub(crate) fn digest(self) -> u64 {
        self.serial.get() << 32 | u64::from(self.index)
    }
}
