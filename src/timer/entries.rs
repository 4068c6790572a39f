//! Where timers live. The heaps and the wheel hold only [`Stub`]s that point here.

use std::mem;

use super::Time;
use super::arena::Arena;
use super::precision::Fit;

/// Names one timer of a queue, and never another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(super) index: u32,
    generation: u32,
}

/// A reminder to look at an entry no later than its firing time. It is stale once the entry's
/// ticket has moved on.
///
/// Tickets wrap, so a stale stub can pass for current. That is harmless: the entry is then filed
/// again, by its own deadline and under a new ticket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stub {
    pub(super) index: u32,
    ticket: u8,
}

/// The rank of a timer among those with the same firing time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Order(pub(super) u64);

#[derive(Default)]
pub(super) struct Entry {
    pub(super) deadline: Time,
    pub(super) order: Order,
    generation: u32,
    ticket: u8,
    pub(super) fit: Fit,
    /// The deadline was set by `reschedule`.
    pub(super) rescheduled: bool,
    /// Neither free nor running.
    pub(super) waiting: bool,
}

enum Slot<T> {
    Full(T),
    Empty { next_free: Option<u32> },
}

/// Values are kept apart from entries, because postponing and upkeep need only the entries and
/// are limited by how many of those stay in the cache.
pub(super) struct Entries<T> {
    entries: Arena<Entry>,
    values: Arena<Slot<T>>,
    first_free: Option<u32>,
    live: usize,
}

impl<T> Entries<T> {
    pub(super) fn new() -> Entries<T> {
        Entries { entries: Arena::new(), values: Arena::new(), first_free: None, live: 0 }
    }

    pub(super) fn live(&self) -> usize {
        self.live
    }

    /// The most timers that were ever live at once.
    pub(super) fn peak(&self) -> usize {
        self.entries.len() as usize
    }

    #[inline]
    pub(super) fn insert(&mut self, deadline: Time, order: Order, fit: Fit, value: T) -> Key {
        let index = self.first_free.unwrap_or_else(|| {
            self.values.grow();
            self.entries.grow()
        });
        if let Slot::Empty { next_free } = mem::replace(&mut self.values[index], Slot::Full(value))
        {
            self.first_free = next_free;
        }
        self.live += 1;
        let entry = &mut self.entries[index];
        *entry = Entry { deadline, order, fit, rescheduled: false, waiting: true, ..*entry };
        entry.key(index)
    }

    /// Frees an entry, and drops its value unless that is out, running.
    #[inline]
    pub(super) fn remove(&mut self, key: Key) -> bool {
        let next_free = self.first_free;
        let Some(entry) = self.get_mut(key) else { return false };
        entry.waiting = false;
        entry.generation += 1;
        // An entry that has run out of generations is retired.
        if entry.generation != u32::MAX {
            self.first_free = Some(key.index);
        }
        self.live -= 1;
        // Last, so that a destructor which panics finds everything else done.
        self.values[key.index] = Slot::Empty { next_free };
        true
    }

    pub(super) fn start_running(&mut self, index: u32) -> Option<T> {
        self.entries[index].waiting = false;
        match mem::take(&mut self.values[index]) {
            Slot::Full(value) => Some(value),
            Slot::Empty { .. } => None,
        }
    }

    /// Hands the value back if the entry was removed while it ran.
    pub(super) fn wait_again(&mut self, key: Key, value: T) -> Result<&mut Entry, T> {
        let Some(entry) = self.get_mut(key) else { return Err(value) };
        entry.waiting = true;
        self.values[key.index] = Slot::Full(value);
        Ok(self.at(key.index))
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut Entry> {
        Some(self.at(key.index)).filter(|entry| entry.generation == key.generation)
    }

    #[inline]
    pub(super) fn at(&mut self, index: u32) -> &mut Entry {
        &mut self.entries[index]
    }

    /// The waiting entry that `stub` stands for, unless the stub is stale.
    #[inline]
    pub(super) fn current(&self, stub: Stub) -> Option<&Entry> {
        Some(&self.entries[stub.index]).filter(|entry| entry.ticket == stub.ticket && entry.waiting)
    }

    pub(super) fn waiting_keys(&self) -> Vec<Key> {
        let waiting = (0..self.entries.len()).filter(|&index| self.entries[index].waiting);
        waiting.map(|index| self.entries[index].key(index)).collect()
    }
}

impl Entry {
    #[inline]
    pub(super) fn key(&self, index: u32) -> Key {
        Key { index, generation: self.generation }
    }

    #[inline]
    pub(super) fn firing_time(&self) -> Time {
        self.fit.firing_time(self.deadline)
    }

    /// Makes a stub for this entry, and makes all its earlier ones stale.
    #[inline]
    pub(super) fn new_stub(&mut self, index: u32) -> Stub {
        self.ticket = self.ticket.wrapping_add(1);
        Stub { index, ticket: self.ticket }
    }
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Slot::Empty { next_free: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_retired_before_its_generation_wraps() {
        let mut entries = Entries::new();
        let index = entries.insert(Time::ZERO, Order(0), Fit::default(), ()).index;
        entries.at(index).generation = u32::MAX - 1;
        let last = entries.at(index).key(index);

        assert!(entries.remove(last));

        assert_ne!(entries.insert(Time::ZERO, Order(1), Fit::default(), ()).index, index);
    }
}
