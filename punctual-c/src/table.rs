//! What a loop's ids stand for, apart from its timers', which are the core's own.
//!
//! An id is a slot's index and a serial number. Serial numbers are shared by all loops, so an id that is stale, or
//! is another loop's, matches no slot.
//!
//! The table owns each `User`, and the closures that the core stores have only ids. So `release` never runs in
//! the middle of the core's work, where it could not call the loop.

use std::mem;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use punctual::WatchId;
use punctual::net::{ConnectionId, TcpClient, UdpSocket};
use punctual::pace::Pacer;

use crate::error::{Error, Result};
use crate::user::User;

const INDEX_BITS: u32 = 26;
/// The table grows this much at a time, and never moves its slots.
const CHUNK: usize = 1_024;
/// A loop takes this many serial numbers at a time.
const SERIALS: u64 = 1_024;

/// Never zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Id(pub(crate) u64);

pub(crate) enum Entry {
    /// The slot is free, or has been reserved. A free one has the index of the next that is.
    Empty(Option<u32>),
    // A callback has a clone of its `Rc` while it runs, so it can remove its own entry.
    Watch(WatchId, Rc<User>),
    Udp(UdpSocket, Rc<User>),
    Pacer(Box<Pacer<Vec<u8>>>, Rc<User>),
    Connection(ConnectionId),
    Client(TcpClient),
}

struct Slot {
    /// Zero while the slot is free.
    id: Id,
    entry: Entry,
}

#[derive(Default)]
pub(crate) struct Table {
    chunks: Vec<Vec<Slot>>,
    len: usize,
    first_free: Option<u32>,
    serials: Range<u64>,
}

impl Id {
    #[inline]
    fn index(self) -> usize {
        (self.0 & ((1 << INDEX_BITS) - 1)) as usize
    }
}

impl Entry {
    pub(crate) fn shared_user(&self) -> Option<Rc<User>> {
        match self {
            Entry::Watch(_, user) | Entry::Udp(_, user) | Entry::Pacer(_, user) => {
                Some(Rc::clone(user))
            }
            _ => None,
        }
    }
}

impl Table {
    /// Takes a slot, for [`fill`](Self::fill) or [`remove`](Self::remove).
    #[inline]
    pub(crate) fn reserve(&mut self) -> Result<Id> {
        let index = match self.first_free {
            Some(index) => index as usize,
            None => self.grow()?,
        };
        let id = Id(self.next_serial() << INDEX_BITS | index as u64);
        let slot = &mut self.chunks[index / CHUNK][index % CHUNK];
        slot.id = id;
        if let Entry::Empty(next) = slot.entry {
            self.first_free = next;
        }
        Ok(id)
    }

    #[inline]
    pub(crate) fn fill(&mut self, id: Id, entry: Entry) {
        let slot = &mut self.chunks[id.index() / CHUNK][id.index() % CHUNK];
        debug_assert!(slot.id == id && matches!(slot.entry, Entry::Empty(_)));
        slot.entry = entry;
    }

    #[inline]
    pub(crate) fn get(&self, id: Id) -> Option<&Entry> {
        let slot = self.chunks.get(id.index() / CHUNK)?.get(id.index() % CHUNK)?;
        (slot.id == id && id.0 != 0).then_some(&slot.entry)
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: Id) -> Option<Entry> {
        self.get(id)?;
        let slot = &mut self.chunks[id.index() / CHUNK][id.index() % CHUNK];
        slot.id = Id(0);
        let next = self.first_free.replace(id.index() as u32);
        Some(mem::replace(&mut slot.entry, Entry::Empty(next)))
    }

    /// Adds a free slot, and returns its index.
    fn grow(&mut self) -> Result<usize> {
        let index = self.len;
        if index >> INDEX_BITS != 0 {
            return Err(Error::new(libc::ENOMEM, format!("a loop has {index} ids already")));
        }
        if index.is_multiple_of(CHUNK) {
            self.chunks.push(Vec::with_capacity(CHUNK));
        }
        self.chunks[index / CHUNK].push(Slot { id: Id(0), entry: Entry::Empty(None) });
        self.len += 1;
        Ok(index)
    }

    /// A number whose low 38 bits come again only after 2³⁸ others, and are not zero.
    #[inline]
    fn next_serial(&mut self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        if self.serials.is_empty() {
            let first = NEXT.fetch_add(SERIALS, Relaxed);
            self.serials = first + 1..first + SERIALS;
        }
        self.serials.next().unwrap_or_default()
    }
}
