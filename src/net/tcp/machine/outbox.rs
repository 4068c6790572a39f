//! Bytes and files waiting to be sent.

use std::collections::VecDeque;
use std::fs::File;
use std::io::IoSlice;
use std::mem;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use crate::collections::Deque;
#[cfg(all(feature = "handover", unix))]
use crate::net::transit::format;
use crate::sys::stream::PIECE;
use crate::util::ITEM_OVERHEAD;

/// Small copies are joined in one buffer, up to this size.
const MAX_TAIL: usize = 16 << 10;
/// A queue of more bytes than this is probably taking new memory from the system.
const LONG: usize = 1 << 20;
/// A file is read this much at a time, whenever less than this is ready to go.
const FILE_CHUNK: usize = 256 << 10;
/// What a waiting file counts for against the send limit, so that the limit bounds open files too.
const FILE_OVERHEAD: usize = 4 << 10;

/// A range of bytes in a file.
pub(in crate::net::tcp) struct FilePart {
    pub(in crate::net::tcp) file: Arc<File>,
    pub(in crate::net::tcp) start: u64,
    pub(in crate::net::tcp) len: u64,
}

/// A connection's send queue: bytes that are ready, and then files, each with the bytes sent after it.
#[derive(Default)]
pub(in crate::net::tcp) struct Outbox {
    /// What can go now.
    ready: Segment,
    files: VecDeque<QueuedFile>,
    /// How many bytes all the segments hold.
    len: usize,
    /// How many buffers all the segments hold, not counting their tails.
    buffers: usize,
    /// How many bytes are still to be read from the files.
    unread: u64,
    /// How much of `ready` was read from files, at most.
    read_ahead: usize,
    /// How much has been written of the first buffer, which keeps all its memory until it has gone.
    front_written: usize,
    /// A read of the first file is under way.
    is_reading: bool,
}

struct QueuedFile {
    /// What is still to be read.
    part: FilePart,
    /// The bytes that were sent after the file, and before the next.
    after: Segment,
}

/// Consecutive bytes that are in memory.
#[derive(Default)]
struct Segment {
    buffers: Deque<Bytes>,
    /// Copies that come after `buffers`. Only the last segment has any.
    tail: Vec<u8>,
    len: usize,
}

impl Outbox {
    /// How many bytes are still to go, including those of files.
    pub(super) fn len(&self) -> usize {
        self.len_u64().try_into().unwrap_or(usize::MAX)
    }

    pub(super) fn len_u64(&self) -> u64 {
        self.unread.saturating_add(self.len as u64)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0 && self.files.is_empty()
    }

    /// Whether any bytes can be written without waiting for a file.
    pub(super) fn has_ready(&self) -> bool {
        self.ready.len > 0
    }

    /// The memory that the queue has reserved, with that for a read which is under way.
    pub(super) fn memory(&self) -> usize {
        let tail = &self.files.back().map_or(&self.ready, |last| &last.after).tail;
        let spare = (tail.capacity() - tail.len())
            + self.ready.buffers.spare_memory()
            + (self.files.capacity() - self.files.len()) * size_of::<QueuedFile>();
        let being_read = if self.is_reading { self.next_read_len() } else { 0 };
        self.used_memory() + self.front_written + spare + being_read
    }

    /// What counts against the send limit. Reading ahead is not the session's doing.
    pub(super) fn cost(&self) -> usize {
        self.used_memory() - self.read_ahead
    }

    pub(super) fn push_copy(&mut self, bytes: &[u8]) {
        // In pieces, so that each is freed when it has gone.
        for piece in bytes.chunks(PIECE) {
            self.change_last(|segment| {
                if segment.tail.len() + piece.len() > MAX_TAIL {
                    segment.seal_tail();
                }
                segment.tail.extend_from_slice(piece);
                segment.len += piece.len();
            });
            if self.len > LONG {
                crate::sys::note_heap_growth(piece.len());
            }
        }
    }

    pub(super) fn push_shared(&mut self, bytes: Bytes) {
        debug_assert!(!bytes.is_empty(), "an empty buffer would hide those behind it");
        self.change_last(|segment| segment.push_shared(bytes));
    }

    /// `len` is the size of all the buffers, none of which is empty.
    pub(super) fn append(&mut self, buffers: &mut Deque<Bytes>, len: usize) {
        self.change_last(|segment| segment.append(buffers, len));
    }

    pub(super) fn push_file(&mut self, part: FilePart) {
        debug_assert!(part.len > 0, "an empty part of a file has nothing to read");
        self.change_last(Segment::seal_tail);
        self.unread = self.unread.saturating_add(part.len);
        self.files.push_back(QueuedFile { part, after: Segment::default() });
    }

    /// Returns the part of a file to read now, if any. Answer with `push_file_data`.
    pub(super) fn start_file_read(&mut self) -> Option<FilePart> {
        if self.is_reading || self.ready.len >= FILE_CHUNK {
            return None;
        }
        let part = &self.files.front()?.part;
        self.is_reading = true;
        let len = self.next_read_len() as u64;
        Some(FilePart { file: Arc::clone(&part.file), start: part.start, len })
    }

    /// Makes `bytes`, which were read from the first file, ready to go.
    pub(super) fn push_file_data(&mut self, bytes: Bytes) {
        // The queue is discarded if sending fails while the file is being read.
        let Some(QueuedFile { part, after }) = self.files.front_mut() else { return };
        debug_assert!(self.is_reading, "no read of the file was started");
        let len = bytes.len();
        let buffers_before = self.ready.buffers.len() + after.buffers.len();
        part.start += len as u64;
        part.len -= len as u64;
        self.ready.push_shared(bytes);
        if part.len == 0 {
            after.seal_tail();
            self.ready.append(&mut after.buffers, after.len);
        }
        self.buffers += self.ready.buffers.len() + after.buffers.len() - buffers_before;
        if part.len == 0 {
            self.files.pop_front();
        }
        self.len += len;
        self.read_ahead += len;
        self.unread = self.unread.saturating_sub(len as u64);
        self.is_reading = false;
    }

    /// Fills `slices` from the front, with no more than `most` bytes or a [`PIECE`]. Returns how many it used.
    pub(super) fn front<'a>(&'a self, slices: &mut [IoSlice<'a>], most: usize) -> usize {
        let shared = self.ready.buffers.iter_from(0).map(|bytes| &bytes[..]);
        let buffers = shared.chain([&self.ready.tail[..]]);
        let mut room = most.min(PIECE);
        let mut count = 0;
        for (slice, bytes) in slices.iter_mut().zip(buffers) {
            let len = bytes.len().min(room);
            if len == 0 {
                break;
            }
            *slice = IoSlice::new(&bytes[..len]);
            room -= len;
            count += 1;
        }
        count
    }

    /// Removes `written` bytes from the front. Each buffer that has gone is given to `release`, since its
    /// destructor may be the user's code.
    pub(super) fn consume(&mut self, mut written: usize, mut release: impl FnMut(Bytes)) {
        let ready = &mut self.ready;
        debug_assert!(written <= ready.len, "more was written than was ready");
        self.len -= written;
        ready.len -= written;
        self.read_ahead = self.read_ahead.min(ready.len);
        while let Some(front) = ready.buffers.front_mut() {
            if written < front.len() {
                front.advance(written);
                self.front_written += written;
                return;
            }
            self.front_written = 0;
            written -= front.len();
            self.buffers -= 1;
            if let Some(gone) = ready.buffers.pop_front() {
                release(gone);
            }
        }
        ready.tail.drain(..written);
    }

    /// The shared buffers, for dropping one by one.
    pub(in crate::net::tcp) fn into_buffers(self) -> impl Iterator<Item = Bytes> {
        self.ready.buffers.chain(self.files.into_iter().flat_map(|file| file.after.buffers))
    }

    fn used_memory(&self) -> usize {
        self.len + ITEM_OVERHEAD * self.buffers + FILE_OVERHEAD * self.files.len()
    }

    fn next_read_len(&self) -> usize {
        self.files.front().map_or(0, |first| first.part.len.min(FILE_CHUNK as u64) as usize)
    }

    /// Changes the segment at the back of the queue, and keeps the totals right.
    fn change_last(&mut self, change: impl FnOnce(&mut Segment)) {
        let segment = self.files.back_mut().map_or(&mut self.ready, |last| &mut last.after);
        let len = segment.len;
        let buffers = segment.buffers.len();
        change(segment);
        self.len += segment.len - len;
        self.buffers += segment.buffers.len() - buffers;
    }
}

impl Segment {
    fn push_shared(&mut self, bytes: Bytes) {
        self.seal_tail();
        self.len += bytes.len();
        self.buffers.push_back(bytes);
    }

    fn append(&mut self, buffers: &mut Deque<Bytes>, len: usize) {
        self.seal_tail();
        self.len += len;
        self.buffers.append(buffers);
    }

    /// Turns the tail into a buffer, so that others can follow it.
    fn seal_tail(&mut self) {
        let tail = mem::take(&mut self.tail);
        if !tail.is_empty() {
            self.buffers.push_back(tail.into_boxed_slice().into());
        }
    }
}

// For a handover.
#[cfg(all(feature = "handover", unix))]
impl Outbox {
    pub(super) fn len_in_memory(&self) -> usize {
        self.len
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &File> {
        self.files.iter().map(|queued| &*queued.part.file)
    }

    /// Copies the bytes that are ready, and what is queued behind them.
    pub(super) fn save(&self) -> (Bytes, Vec<format::QueuedFile>) {
        let files = self.files.iter().map(|QueuedFile { part, after }| format::QueuedFile {
            start: part.start,
            len: part.len,
            after: after.to_bytes(),
        });
        (self.ready.to_bytes(), files.collect())
    }
}

#[cfg(all(feature = "handover", unix))]
impl Segment {
    fn to_bytes(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(self.len);
        for buffer in self.buffers.iter_from(0) {
            bytes.extend_from_slice(buffer);
        }
        bytes.extend_from_slice(&self.tail);
        bytes.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_bytes_are_not_copied() {
        let mut outbox = Outbox::default();
        let bytes = Bytes::from(vec![7; 100]);
        outbox.push_shared(bytes.clone());
        let mut slices = [IoSlice::new(&[]); 2];
        assert_eq!((outbox.front(&mut slices, PIECE), slices[0].as_ptr()), (1, bytes.as_ptr()));
    }
}
