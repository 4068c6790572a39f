//! Sends that wait to share one write.

use std::io::IoSlice;
use std::mem;

use bytes::Bytes;

use super::outbox::Outbox;
use crate::event_loop::layer::BatchId;
use crate::sys::stream::MAX_BUFFERS;

/// The room that is made for copies at first.
const FIRST_CAPACITY: usize = 1 << 10;
/// The same for shared buffers.
const FIRST_BUFFERS: usize = 8;
/// When that is used up, the room grows by this factor.
const BUFFER_GROWTH: usize = 4;
/// With a copy ahead of each, a last copy and one more buffer, this many still fit in one write.
const MAX_SHARED: usize = MAX_BUFFERS / 2 - 1;
/// Up to this much memory is gathered without telling the server's budget.
const UNCOUNTED: usize = 1 << 10;
/// Above that, the budget is told of this much at least, so that few sends have to tell it anything.
const LEAST_RESERVED: usize = 16 << 10;

/// Small sends as copies, and larger ones as shared buffers, in the order in which they were sent.
///
/// They do not count as queued, since the socket has not refused them.
#[derive(Default)]
pub(super) struct Gathered {
    /// The first `copied` bytes are the copies. The rest is room, which is quicker to fill than spare capacity.
    copies: Vec<u8>,
    copied: usize,
    shared: Vec<Shared>,
    /// The size of all the buffers in `shared`.
    shared_len: usize,
    /// What the budget has been told of.
    reserved: usize,
    /// The size at which these are written without waiting any longer.
    pub(super) limit: usize,
    /// The latest batch that has been asked to flush these when it ends.
    pub(super) flushed_by: Option<BatchId>,
    /// These wait for the merge delay, so more can join them without any decision.
    pub(super) are_merging: bool,
}

struct Shared {
    /// How many bytes of `copies` go before it.
    place: usize,
    bytes: Bytes,
}

impl Gathered {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.copied + self.shared_len
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.copied | self.shared_len == 0
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.len() >= self.limit || self.shared.len() >= MAX_SHARED
    }

    /// All the bytes, if they are in one piece.
    #[inline]
    pub(super) fn as_slice(&self) -> Option<&[u8]> {
        self.shared.is_empty().then_some(&self.copies[..self.copied])
    }

    /// The memory that counts against the server's budget.
    pub(super) fn memory(&self) -> usize {
        self.used_memory().max(self.reserved)
    }

    /// Whether the memory has outgrown what the budget knows of.
    #[inline]
    pub(super) fn needs_memory(&self) -> bool {
        self.used_memory() > self.reserved.max(UNCOUNTED)
    }

    pub(super) fn reserve_memory(&mut self) {
        self.reserved = self.used_memory().next_power_of_two().max(LEAST_RESERVED);
    }

    pub(super) fn push_copy(&mut self, bytes: &[u8]) {
        let end = self.copied + bytes.len();
        if end > self.copies.len() {
            self.copies.resize(end.next_power_of_two().max(FIRST_CAPACITY), 0);
        }
        self.copies[self.copied..end].copy_from_slice(bytes);
        self.copied = end;
    }

    /// Adds a copy behind others, if that needs no new memory and stays under the limit. Returns whether it did.
    #[inline(always)]
    pub(super) fn try_push_copy(&mut self, bytes: &[u8]) -> bool {
        let end = self.copied + bytes.len();
        if self.copied == 0 || end + self.shared_len >= self.limit {
            return false;
        }
        let Some(room) = self.copies.get_mut(self.copied..end) else { return false };
        self.copied = end;
        room.copy_from_slice(bytes);
        true
    }

    /// Whether a shared buffer of `len` bytes can join these for the merge delay, with no other change.
    #[inline]
    pub(super) fn can_merge_shared(&self, len: usize) -> bool {
        self.are_merging
            && self.shared.len() < self.shared.capacity().min(MAX_SHARED - 1)
            && self.len() + len < self.limit
            && self.used_memory() + len <= self.reserved
    }

    #[inline]
    pub(super) fn push_shared(&mut self, bytes: Bytes) {
        debug_assert!(!bytes.is_empty() && self.shared.len() < MAX_SHARED);
        if self.shared.len() == self.shared.capacity() {
            self.shared.reserve(FIRST_BUFFERS.max((BUFFER_GROWTH - 1) * self.shared.len()));
        }
        self.shared_len += bytes.len();
        self.shared.push(Shared { place: self.copied, bytes });
    }

    /// The pieces in order and then `tail`, up to `most` bytes in all. None is empty.
    pub(super) fn slices<'a>(&'a self, tail: &'a [u8], mut most: usize) -> Vec<IoSlice<'a>> {
        let mut slices = Vec::with_capacity(self.shared.len() + 2);
        let mut push = |piece: &'a [u8]| {
            let len = take_up_to(piece.len(), &mut most);
            if len > 0 {
                slices.push(IoSlice::new(&piece[..len]));
            }
        };
        let mut copied = 0;
        for shared in &self.shared {
            push(&self.copies[copied..shared.place]);
            push(&shared.bytes);
            copied = shared.place;
        }
        push(&self.copies[copied..self.copied]);
        push(tail);
        slices
    }

    /// Removes everything, of which the first `written` bytes have gone. The rest joins `outbox`, which is
    /// empty. Each buffer that has gone is given to `release`, since its destructor may be the user's code.
    pub(super) fn finish(
        &mut self,
        mut written: usize,
        outbox: &mut Outbox,
        mut release: impl FnMut(Bytes),
    ) {
        debug_assert!(outbox.is_empty(), "gathered bytes would follow bytes that were sent later");
        let mut copied = 0;
        for Shared { place, bytes } in self.shared.drain(..) {
            let copy = &self.copies[mem::replace(&mut copied, place)..place];
            outbox.push_copy(&copy[take_up_to(copy.len(), &mut written)..]);
            let gone = take_up_to(bytes.len(), &mut written);
            if gone == bytes.len() {
                release(bytes);
            } else {
                // If any of it has gone, it is first in the queue.
                outbox.push_shared(bytes);
                outbox.consume(gone, drop);
            }
        }
        let last = &self.copies[copied..self.copied];
        outbox.push_copy(&last[take_up_to(last.len(), &mut written)..]);

        // The next sends can use the same allocations.
        self.copied = 0;
        self.shared_len = 0;
        self.flushed_by = None;
        self.are_merging = false;
    }

    #[inline]
    fn used_memory(&self) -> usize {
        self.copies.capacity() + self.shared.capacity() * size_of::<Shared>() + self.shared_len
    }
}

/// Takes as much of `len` as there is from `left`, and returns that.
#[inline]
fn take_up_to(len: usize, left: &mut usize) -> usize {
    let taken = len.min(*left);
    *left -= taken;
    taken
}
