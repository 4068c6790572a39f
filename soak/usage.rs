//! The threads, descriptors and memory that the process uses, which must not grow from round to round.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::connections::BLOCKING_THREADS;
use crate::round::PATIENCE;

/// The threads of the two blocking pools, and the one that steers UDP peers.
const MOST_BLOCKING: usize = 2 * BLOCKING_THREADS + 1;

fn thread_names() -> Vec<String> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok()).collect()
}

pub(crate) fn threads() -> usize {
    thread_names().len()
}

/// Waits until only `expected` threads are left, besides those of blocking pools, which stay while
/// they have work. A pool's watchdog ends a moment after its loops.
pub(crate) fn wait_for_threads(expected: usize) {
    let start = Instant::now();
    loop {
        let names = thread_names();
        let blocking = names.iter().filter(|name| name.starts_with("punctual-block")).count();
        if names.len() - blocking == expected && blocking <= MOST_BLOCKING {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "expected {expected} threads: {names:?}");
        thread::sleep(Duration::from_millis(1));
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    descriptors: usize,
    blocks: usize,
    bytes: usize,
}

impl Usage {
    pub(crate) fn now() -> Usage {
        let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().count();
        Usage { descriptors, blocks: BLOCKS.load(Relaxed), bytes: BYTES.load(Relaxed) }
    }

    /// A loop's queues keep the room of their peaks, so memory is compared after a warm-up.
    pub(crate) fn assert_level(usages: &[Usage]) {
        let first = usages[0];
        let warm = usages[usages.len() / 3];
        let last = usages[usages.len() - 1];
        println!("first {first:?}\nwarm  {warm:?}\nlast  {last:?}");
        assert!(usages.iter().all(|usage| usage.descriptors == first.descriptors), "{usages:?}");
        assert!(last.blocks <= warm.blocks + 200 && last.bytes <= warm.bytes + (2 << 20));
    }
}

static BLOCKS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

/// The system's allocator, with a count of the blocks and bytes that are in use.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BLOCKS.fetch_add(1, Relaxed);
        BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BLOCKS.fetch_sub(1, Relaxed);
        BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}
