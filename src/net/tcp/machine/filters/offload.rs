//! Taking a filter out of its stack to decode on another thread, and putting it back.

use std::sync::{Arc, Mutex};
use std::{io, mem};

use super::FilterStack;
use super::slot::FilterSlot;
use crate::net::tcp::filter::Decoded;
use crate::net::tcp::machine::input_buffer::{InputBuffer, SpentBuffers};
use crate::util::lock;

/// A slot's input, until its job starts. A connection that closes takes it first, which cancels the
/// decoding, and frees the memory however long the job has to wait for a thread.
type WaitingInput = Arc<Mutex<Option<InputBuffer>>>;

/// What a stack keeps while one of its slots is on another thread.
pub(super) struct Offload {
    /// Where the slot belongs.
    index: usize,
    /// What the slot held when it left.
    input_len: usize,
    output_len: usize,
    memory: usize,
    /// What has been read from the socket meanwhile.
    pub(super) arrived: InputBuffer,
    waiting: WaitingInput,
}

/// A filter with its input, on its way to a blocking pool or back.
pub(in crate::net::tcp) struct OffloadedFilter {
    slot: FilterSlot,
    out: Decoded,
    result: io::Result<()>,
    waiting: WaitingInput,
}

impl OffloadedFilter {
    /// Decodes, unless the connection has closed.
    pub(in crate::net::tcp) fn run(mut self: Box<Self>) -> Box<OffloadedFilter> {
        let waiting = lock(&self.waiting).take();
        if let Some(input) = waiting {
            self.slot.input = input;
            self.result = self.slot.decode_offloaded(&mut self.out);
        }
        self
    }
}

impl Offload {
    pub(super) fn retire_input(&mut self, spent: &mut SpentBuffers) {
        mem::take(&mut self.arrived).retire(spent);
        let waiting = lock(&self.waiting).take();
        if let Some(input) = waiting {
            input.retire(spent);
        }
    }

    #[inline]
    pub(super) fn input_len(&self) -> usize {
        self.input_len + self.arrived.unused().len()
    }

    #[inline]
    pub(super) fn output_len(&self) -> usize {
        self.output_len
    }

    pub(super) fn memory(&self) -> usize {
        self.memory.saturating_add(self.arrived.memory())
    }
}

impl FilterStack {
    /// Takes out the slot at `index`. The first slot keeps a copy of `fresh`, the rest of the last read.
    #[cold]
    pub(super) fn take_out(
        &mut self,
        index: usize,
        fresh: &[u8],
        limit: usize,
    ) -> Box<OffloadedFilter> {
        self.slots[0].input.extend(fresh, limit);
        let mut slot = self.slots.remove(index);
        let input_len = slot.input_len();
        let memory = slot.memory();
        let waiting = Arc::new(Mutex::new(Some(mem::take(&mut slot.input))));
        self.offload = Some(Offload {
            index,
            input_len,
            output_len: slot.output_len(),
            memory,
            arrived: InputBuffer::default(),
            waiting: Arc::clone(&waiting),
        });
        Box::new(OffloadedFilter { slot, out: Decoded::default(), result: Ok(()), waiting })
    }

    /// Puts a slot back, and passes on what it has decoded.
    pub(in crate::net::tcp::machine) fn take_back(
        &mut self,
        filter: OffloadedFilter,
        limit: usize,
    ) {
        debug_assert!(self.is_offloaded(), "a filter has returned that never left");
        let Some(Offload { index, arrived, .. }) = self.offload.take() else { return };
        self.slots.insert(index, filter.slot);
        self.slots[0].push_input(arrived.unused(), limit, &mut self.spent);
        self.pass_up(index, filter.out, filter.result, limit);
    }
}
