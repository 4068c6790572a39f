//! A connection's filters, and the bytes on their way through them.
//!
//! The first slot is the one nearest the peer. A method that returns an `io::Result` or a [`Progress`]
//! calls a filter, which is the user's code, so the machine contains its panics.

mod handshake;
mod inbound;
mod offload;
mod outbound;
mod slot;
mod spare;

use std::any::Any;
use std::time::Instant;
use std::{io, mem};

use self::handshake::Handshake;
pub(in crate::net::tcp) use self::handshake::SessionState;
pub(super) use self::inbound::{Goal, Progress, recycle_decoded};
use self::offload::Offload;
pub(in crate::net::tcp) use self::offload::OffloadedFilter;
use self::slot::FilterSlot;
pub(super) use self::slot::RECORD;
use super::input_buffer::{InputBuffer, SpentBuffers};
use crate::net::tcp::filter::Filter;

/// The filters of one connection, in order from the peer to the session.
#[derive(Default)]
pub(super) struct FilterStack {
    slots: Vec<FilterSlot>,
    /// Set while one slot has been taken out to run on another thread. The others wait meanwhile.
    offload: Option<Offload>,
    /// Bytes for the session.
    decoded: Vec<u8>,
    /// Bytes for the socket.
    wire: Vec<u8>,
    /// How many bytes at the front of `wire` have been written.
    wire_written: usize,
    /// A read has found the end of the socket's input, which may come later than a filter's end marker.
    has_socket_ended: bool,
    /// How far the end of the input has been passed on, once the input has ended.
    end: Option<InputEnd>,
    end_marker: EndMarker,
    /// The index of a new slot that has yet to be given the input which the session had left unused.
    unused_input_goes_to: Option<usize>,
    /// Set until the session has been told that the handshakes are over.
    handshake: Option<Box<Handshake>>,
    /// The filters have encoded their end markers, or are not to be asked for them.
    is_finished: bool,
    /// The stack was idle when the machine was last polled, and nothing has marked it dirty since.
    was_idle: bool,
    spent: SpentBuffers,
}

/// The end of the input, on its way from the socket to the session.
struct InputEnd {
    /// The slot that will get no more input. One past the last stands for the session.
    index: usize,
    result: io::Result<()>,
}

/// Whether the peer has said, in a filter's protocol, that it will send no more.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum EndMarker {
    #[default]
    Awaited,
    Seen,
    /// Input has been thrown away, so what follows it cannot be decoded.
    Unreadable,
}

impl FilterStack {
    /// Adds a filter nearest the session. The session's next `unsent` bytes will bypass that filter.
    pub(super) fn add(
        &mut self,
        filter: Box<dyn Filter>,
        unsent: u64,
        session: SessionState,
        deadline: Option<Instant>,
    ) {
        let index = self.slots.len() + usize::from(self.is_offloaded());
        self.unused_input_goes_to.get_or_insert(index);
        let input = InputBuffer::new(mem::take(&mut self.decoded), 0);
        self.slots.reserve_exact(1);
        self.slots.push(FilterSlot::new(filter, input, unsent));
        self.handshake.get_or_insert_with(|| Box::new(Handshake::new(session, deadline)));
    }

    /// The filter nearest the session that is an `F`, unless it is offloaded.
    pub(super) fn find<F: Filter>(&self) -> Option<&F> {
        self.slots.iter().rev().find_map(|slot| (&*slot.filter as &dyn Any).downcast_ref())
    }

    pub(super) fn into_filters(self) -> Vec<Box<dyn Filter>> {
        self.slots.into_iter().map(|slot| slot.filter).collect()
    }

    /// Drops all input, at the end of the connection. Large buffers go to `spent`.
    pub(super) fn retire_input(&mut self, spent: &mut SpentBuffers) {
        spent.append(&mut self.spent);
        for slot in &mut self.slots {
            mem::take(&mut slot.input).retire(spent);
        }
        if let Some(offload) = &mut self.offload {
            offload.retire_input(spent);
        }
    }

    /// Takes a large buffer that is no longer needed.
    pub(super) fn pop_spent(&mut self) -> Option<Vec<u8>> {
        self.spent.pop()
    }

    #[inline]
    pub(super) fn is_offloaded(&self) -> bool {
        self.offload.is_some()
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub(super) fn has_socket_ended(&self) -> bool {
        self.has_socket_ended
    }

    pub(super) fn end_marker(&self) -> EndMarker {
        self.end_marker
    }

    /// How many of the peer's bytes the stack holds, decoded or not.
    #[inline]
    pub(super) fn input_len(&self) -> usize {
        let offloaded = self.offload.as_ref().map_or(0, Offload::input_len);
        let slots = self.slots.iter().map(FilterSlot::input_len);
        slots.fold(self.decoded.len().saturating_add(offloaded), usize::saturating_add)
    }

    /// How many bytes for the peer the stack holds, encoded or not.
    #[inline]
    pub(super) fn output_len(&self) -> usize {
        let offloaded = self.offload.as_ref().map_or(0, Offload::output_len);
        let slots = self.slots.iter().map(FilterSlot::output_len);
        slots.fold(self.wire().len().saturating_add(offloaded), usize::saturating_add)
    }

    /// The memory that the stack has reserved, in both directions.
    pub(super) fn memory(&self) -> usize {
        // An empty buffer is the thread's spare, on its way back.
        let own =
            [&self.decoded, &self.wire].map(|it| if it.is_empty() { 0 } else { it.capacity() });
        let offloaded = self.offload.as_ref().map(Offload::memory);
        let slots = self.slots.iter().map(FilterSlot::memory);
        slots.chain(own).chain(offloaded).fold(0, usize::saturating_add)
    }

    /// Whether the machine must be polled. An ordinary message leaves an idle stack idle, and needs no poll.
    #[inline]
    pub(super) fn needs_poll(&self) -> bool {
        !(self.was_idle && self.is_idle())
    }

    pub(super) fn mark_polled(&mut self) {
        self.was_idle = self.is_idle();
    }

    /// Forces the next poll, even if no filter holds bytes, because a deadline or the close reason changed.
    pub(super) fn mark_dirty(&mut self) {
        self.was_idle = false;
    }

    /// Whether the stack holds nothing, and waits for nothing but ordinary traffic.
    #[inline]
    fn is_idle(&self) -> bool {
        self.handshake.is_none()
            && self.offload.is_none()
            && self.end.is_none()
            && self.spent.is_empty()
            && self.input_len() == 0
            && self.output_len() == 0
    }
}
