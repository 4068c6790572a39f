//! An allocator that counts the bytes which the server holds, on all threads.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

static HELD: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);
/// The number of the current meter. Each block is tagged with the meter that counted it, since a thread
/// that reads files may free a block after its run has ended.
static METER: AtomicUsize = AtomicUsize::new(1);
const UNCOUNTED: usize = 0;

thread_local! {
    static IS_COUNTING: Cell<bool> = const { Cell::new(true) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator, for a block that has a tag after its end.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (tagged, offset) = with_tag(layout);
        // SAFETY: the size is not zero.
        let block = unsafe { System.alloc(tagged) };
        if !block.is_null() {
            let tag = if IS_COUNTING.get() { METER.load(Relaxed) } else { UNCOUNTED };
            // SAFETY: the layout has an aligned place for the tag there.
            unsafe { block.add(offset).cast::<usize>().write(tag) };
            count(tag, layout.size() as isize);
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (tagged, offset) = with_tag(layout);
        // SAFETY: `alloc` wrote the tag there.
        let tag = unsafe { block.add(offset).cast::<usize>().read() };
        count(tag, -(layout.size() as isize));
        // SAFETY: `alloc` got the block with this layout.
        unsafe { System.dealloc(block, tagged) }
    }
}

/// The layout of a block and its tag, and the tag's offset.
fn with_tag(layout: Layout) -> (Layout, usize) {
    layout.extend(Layout::new::<usize>()).unwrap_or_else(|_| std::process::abort())
}

fn count(tag: usize, change: isize) {
    if tag == METER.load(Relaxed) {
        PEAK.fetch_max(HELD.fetch_add(change, Relaxed) + change, Relaxed);
    }
}

/// Runs a peer's code.
pub(crate) fn uncounted<R>(f: impl FnOnce() -> R) -> R {
    let was_counting = IS_COUNTING.replace(false);
    let result = f();
    IS_COUNTING.set(was_counting);
    result
}

/// Measures the blocks that are allocated after it was made.
pub(crate) struct Meter(isize);

impl Meter {
    pub(crate) fn start() -> Meter {
        METER.fetch_add(1, Relaxed);
        let held = HELD.load(Relaxed);
        PEAK.store(held, Relaxed);
        Meter(held)
    }

    pub(crate) fn held(&self) -> usize {
        (HELD.load(Relaxed) - self.0).max(0) as usize
    }

    pub(crate) fn peak(&self) -> usize {
        (PEAK.load(Relaxed) - self.0) as usize
    }
}
