//! Buffers that a thread's filtered connections share, so that an idle connection owns none.

use std::cell::Cell;
use std::cmp;

use crate::platform::SimulatedHost;
use crate::sys::stream::PIECE;

/// A buffer that a filter has made larger than this is not kept.
const MAX_CAPACITY: usize = 4 * PIECE;

thread_local! {
    static BUFFERS: [Cell<Vec<u8>>; 2] = const { [Cell::new(Vec::new()), Cell::new(Vec::new())] };
}

/// One of this thread's two spare buffers, named for what it holds when it is lent.
#[derive(Clone, Copy)]
pub(super) enum Spare {
    Decoded,
    Encoded,
}

impl Spare {
    /// Moves the spare into `buffer`, unless that has memory of its own.
    ///
    /// A simulation gets none. The budget counts a buffer's capacity, which would depend on earlier runs.
    #[inline]
    pub(super) fn lend_to(self, buffer: &mut Vec<u8>) {
        if buffer.capacity() == 0 && SimulatedHost::current().is_none() {
            *buffer = BUFFERS.try_with(|buffers| buffers[self as usize].take()).unwrap_or_default();
        }
    }

    /// Makes `buffer` the spare, if it is the larger of the two.
    #[inline]
    pub(super) fn keep(self, mut buffer: Vec<u8>) {
        if (1..=MAX_CAPACITY).contains(&buffer.capacity()) {
            buffer.clear();
            // This fails only while the thread is ending.
            _ = BUFFERS.try_with(|buffers| {
                let spare = &buffers[self as usize];
                spare.set(cmp::max_by_key(spare.take(), buffer, Vec::capacity));
            });
        }
    }
}
