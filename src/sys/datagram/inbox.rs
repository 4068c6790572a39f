//! A batch of received messages, handed out one datagram at a time.

use std::alloc::{Layout, handle_alloc_error};
use std::io;
use std::net::SocketAddr;

use memmap2::MmapMut;
use socket2::Socket;

use super::arrival::{Arrival, MAX_ARRIVALS, MESSAGE_BUFFER_SIZE};
use super::backend::receive;
use super::control::IncomingControl;
use super::metadata::Metadata;

/// A batch of received messages. It is boxed, so that it is cheap to hand on.
pub(crate) struct Inbox(Box<Batch>);

struct Batch {
    /// [`MESSAGE_BUFFER_SIZE`] bytes for each message. Only the pages that datagrams reach are ever touched.
    /// Memory from the allocator might have to be zeroed first, which takes a millisecond.
    buffers: MmapMut,
    controls: [IncomingControl; MAX_ARRIVALS],
    arrivals: Vec<Arrival>,
    may_have_left_some: bool,
    /// The index in `arrivals` of the message that has the next datagram.
    next_message: usize,
    /// Where the next datagram starts in that message.
    next_offset: usize,
}

/// What all the datagrams of one message have in common.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MessageHeader<'a> {
    pub(crate) from: Option<SocketAddr>,
    pub(crate) metadata: &'a Metadata,
    /// The size of the largest datagram.
    pub(crate) size: usize,
    /// How many datagrams the message has.
    pub(crate) datagrams: usize,
    /// The last datagram was cut short.
    pub(crate) truncated: bool,
}

impl Inbox {
    /// Replaces the batch with up to `most` messages, and at least one if the socket has any. Even
    /// after an error, the batch may hold messages that came before it.
    pub(crate) fn fill(&mut self, socket: &Socket, most: usize) -> io::Result<()> {
        self.fill_with(most, |buffers, controls, arrivals| {
            receive(socket, buffers, controls, arrivals)
        })
    }

    /// Like `fill`, from any source. `receive` does what a backend's function of that name does.
    #[inline]
    pub(crate) fn fill_with(
        &mut self,
        most: usize,
        receive: impl FnOnce(
            &mut [u8],
            &mut [IncomingControl; MAX_ARRIVALS],
            &mut Vec<Arrival>,
        ) -> io::Result<()>,
    ) -> io::Result<()> {
        let batch = &mut *self.0;
        let most = most.clamp(1, MAX_ARRIVALS);
        batch.arrivals.clear();
        batch.next_message = 0;
        batch.next_offset = 0;
        let buffers = &mut batch.buffers[..most * MESSAGE_BUFFER_SIZE];
        let result = receive(buffers, &mut batch.controls, &mut batch.arrivals);
        debug_assert!(batch.arrivals.len() <= most, "each message has a buffer");
        let has_failed =
            result.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock);
        batch.may_have_left_some = has_failed || batch.arrivals.len() == most;
        result
    }

    /// The number of messages in the batch, and their bytes.
    pub(crate) fn size(&self) -> (usize, usize) {
        (self.0.arrivals.len(), self.0.arrivals.iter().map(|arrival| arrival.len).sum())
    }

    /// How many of the messages lost some of their control messages.
    pub(crate) fn control_truncated_count(&self) -> usize {
        self.0.arrivals.iter().filter(|arrival| arrival.control_truncated).count()
    }

    /// Whether the socket may have more messages: the batch is full, or an error cut it short.
    pub(crate) fn may_have_left_some(&self) -> bool {
        self.0.may_have_left_some
    }

    /// Whether every datagram has been handed out.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.next_message == self.0.arrivals.len()
    }

    /// The header of the next message, if the next datagram is that message's first.
    #[inline]
    pub(crate) fn begin_message(&mut self) -> Option<MessageHeader<'_>> {
        if self.0.next_offset != 0 {
            return None;
        }
        let arrival = self.0.arrivals.get(self.0.next_message)?;
        let size = arrival.metadata.segment_size.unwrap_or(arrival.len).min(arrival.len);
        Some(MessageHeader {
            from: arrival.from,
            metadata: &arrival.metadata,
            size,
            // An empty message is one empty datagram.
            datagrams: arrival.len.div_ceil(size.max(1)).max(1),
            truncated: arrival.truncated,
        })
    }

    /// The next datagram, which may be empty, and whether it was cut short.
    #[inline]
    pub(crate) fn next(&mut self) -> Option<(&[u8], bool)> {
        let batch = &mut *self.0;
        let index = batch.next_message;
        let start = batch.next_offset;
        let &Arrival { len, ref metadata, truncated, .. } = batch.arrivals.get(index)?;
        let end = len.min(start + metadata.segment_size.unwrap_or(len));
        let is_last = end == len;
        if is_last {
            batch.next_message += 1;
            batch.next_offset = 0;
        } else {
            batch.next_offset = end;
        }
        Some((&batch.buffers[index * MESSAGE_BUFFER_SIZE..][start..end], truncated && is_last))
    }
}

impl Default for Inbox {
    fn default() -> Inbox {
        let layout = Layout::new::<[[u8; MESSAGE_BUFFER_SIZE]; MAX_ARRIVALS]>();
        let buffers =
            MmapMut::map_anon(layout.size()).unwrap_or_else(|_| handle_alloc_error(layout));
        Inbox(Box::new(Batch {
            buffers,
            controls: [IncomingControl::EMPTY; MAX_ARRIVALS],
            arrivals: Vec::with_capacity(MAX_ARRIVALS),
            may_have_left_some: false,
            next_message: 0,
            next_offset: 0,
        }))
    }
}
