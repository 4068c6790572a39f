//! Freeing buffers of any size without making a timer late.
//!
//! An allocator gives a large block back to the system in one call, which takes milliseconds, nearly
//! all of them for the block's pages. So the pages go back first, a few in each step.
//!
//! When a long queue of small buffers drains, a loop with timers keeps the highest of them in each heap: at
//! most 16, of up to 64 KiB. So glibc reuses the memory below them, instead of giving it all back at once.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Weak;
use std::time::Duration;

use bytes::{Buf, Bytes};

use crate::collections::{Deque, HighestBlocks};
use crate::event_loop::layer::LayerState;
use crate::{Context, sys};

/// The most memory that is given back in one step. It is a multiple of any size of page.
const STEP: usize = 256 << 10;
/// About how long that takes, on a slow machine.
const STEP_TIME: Duration = Duration::from_micros(60);

/// The written buffers that lie highest in memory. While the loop keeps those, the allocator cannot give
/// back all the memory below them in one call.
struct KeptBuffers(RefCell<HighestBlocks>);

impl LayerState for KeptBuffers {
    fn new(_: &mut Context, _: &Weak<KeptBuffers>) -> KeptBuffers {
        KeptBuffers(RefCell::default())
    }
}

/// A large buffer whose pages are going back to the system.
struct Discarding {
    buffer: Vec<u8>,
    steps_taken: usize,
}

/// Frees `buffer`, in steps if freeing it at once would make a timer late.
#[inline]
pub(super) fn free(cx: &mut Context, buffer: Vec<u8>) {
    if buffer.capacity() > STEP {
        free_large(cx, buffer);
    }
}

/// Drops `bytes` without making a timer late, as a connection does with those that it has sent.
///
/// Freeing many megabytes takes milliseconds. So on Linux, if this is the last reference to a large buffer
/// and a timer could come due meanwhile, the pages go back to the system in steps.
///
/// A connection also grows its input in steps. These take one step, whatever their size:
///
/// - `send`, `Framing::encode` and `take_input`, which may copy all their bytes;
/// - writing the part of a `send_bytes` or `send_all` that would not fit under the send limit;
/// - the destructor of a `Bytes::from_owner`;
/// - freeing a large buffer whose last reference is a slice of up to 4 KiB that was never queued;
/// - growing or trimming the input that a filter leaves unused, which TLS keeps to about one record.
#[inline]
pub fn drop_in_steps(cx: &mut Context, bytes: Bytes) {
    if let Some(buffer) = reclaim(cx, bytes) {
        free(cx, buffer);
    }
}

/// Like [`drop_in_steps`], for bytes from a queue. The small buffers of a long queue add up to a large
/// block, which the allocator would give back with the last of them.
pub(super) fn release_queued(cx: &mut Context, bytes: Bytes) {
    if let Some(large) = release_unless_large(cx, bytes) {
        free_large(cx, large);
    }
}

/// Releases a queue's buffers, one in each step.
pub(super) fn release_in_steps(cx: &mut Context, buffers: impl Iterator<Item = Bytes> + 'static) {
    release_in_steps_then(cx, buffers, || ());
}

/// Like [`release_in_steps`], and calls `done` when all the memory has been freed.
pub(super) fn release_in_steps_then(
    cx: &mut Context,
    mut buffers: impl Iterator<Item = Bytes> + 'static,
    done: impl FnOnce() + 'static,
) {
    let mut done = Some(done);
    let mut discarding: Option<Discarding> = None;
    cx.run_in_steps(move |cx| {
        if let Some(large) = &mut discarding {
            if large.step().is_break() {
                discarding = None;
            }
        } else if let Some(bytes) = buffers.next() {
            discarding = release_unless_large(cx, bytes).and_then(|it| Discarding::start(cx, it));
        } else {
            if let Some(done) = done.take() {
                done();
            }
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    });
}

/// Frees at once each buffer that nothing else refers to, and returns the others. This runs none of the
/// user's code, so it is safe wherever the caller is.
pub(super) fn free_unshared(buffers: impl Iterator<Item = Bytes>) -> Deque<Bytes> {
    let mut shared = Deque::default();
    for bytes in buffers.filter(|bytes| !bytes.is_unique()) {
        shared.push_back(bytes);
    }
    shared
}

/// Releases bytes from a queue, unless their buffer is large, which is then returned.
#[inline]
fn release_unless_large(cx: &mut Context, bytes: Bytes) -> Option<Vec<u8>> {
    let buffer = reclaim(cx, bytes)?;
    if buffer.capacity() > STEP {
        return Some(buffer);
    }
    if cx.time_to_next_timer() != Duration::MAX {
        cx.layer::<KeptBuffers>().0.borrow_mut().keep_or_free(buffer);
    }
    None
}

/// Drops `bytes`, and returns the emptied buffer behind them if nothing else refers to it.
#[inline]
fn reclaim(cx: &mut Context, mut bytes: Bytes) -> Option<Vec<u8>> {
    if !bytes.is_unique() {
        // The destructor of a `Bytes::from_owner` is the user's code.
        cx.contain(|_| drop(bytes));
        return None;
    }
    // Even a short slice can have a large buffer. With no bytes left, taking it copies nothing.
    bytes.advance(bytes.len());
    Some(Vec::from(bytes))
}

#[cold]
fn free_large(cx: &mut Context, buffer: Vec<u8>) {
    if let Some(mut large) = Discarding::start(cx, buffer) {
        cx.run_in_steps(move |_| large.step());
    }
}

impl Discarding {
    /// If there is time, this frees the buffer whole instead. That is cheaper, since the allocator may use
    /// its pages again.
    fn start(cx: &Context, mut buffer: Vec<u8>) -> Option<Discarding> {
        let steps = buffer.capacity() / STEP;
        if steps as u128 <= cx.time_to_next_timer().as_nanos() / STEP_TIME.as_nanos() {
            return None;
        }
        buffer.clear();
        Some(Discarding { buffer, steps_taken: 0 })
    }

    /// Breaks when the rest is for the allocator to free.
    fn step(&mut self) -> ControlFlow<()> {
        // Steps end at addresses that are multiples of their size, so that no page lies across two.
        // Their number does not depend on the address, or a simulation would not repeat itself.
        if self.steps_taken == self.buffer.capacity() / STEP {
            return ControlFlow::Break(());
        }
        self.steps_taken += 1;
        let end = self.steps_taken * STEP - self.buffer.as_ptr().addr() % STEP;
        let pages = &mut self.buffer.spare_capacity_mut()[end.saturating_sub(STEP)..end];
        match sys::discard_pages(pages) {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        }
    }
}
