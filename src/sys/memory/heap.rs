//! What the C library's allocator, and the kernel's, need to be told.

/// A request of this size is too large for the thread's cache, which would answer without looking at
/// the heap.
const MERGING_SIZE: usize = 2_048;

/// Has glibc's allocator merge the small blocks that this thread has freed so far.
///
/// Left alone, glibc merges them only at the next large request, all at once: tens of milliseconds
/// after a million futures have ended. Asked every few hundred blocks, it takes microseconds each
/// time.
#[cold]
pub(crate) fn merge_freed_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the block is freed at once, and `free` takes the null pointer too.
    unsafe {
        libc::free(std::hint::black_box(libc::malloc(MERGING_SIZE)));
    }
}

/// Frees `block`, and does the same as [`merge_freed_blocks`] in the heap that it came from, which may be
/// another thread's. Growing a block is the only way to make a request of that heap.
#[cold]
pub(crate) fn free_and_merge<T>(mut block: Vec<T>) {
    if cfg!(all(target_os = "linux", target_env = "gnu")) {
        block.clear();
        block.reserve_exact(block.capacity() + MERGING_SIZE.div_ceil(size_of::<T>().max(1)));
        std::hint::black_box(&block);
    }
}

/// Gives the system back the pages that lie wholly inside `memory`, which stays allocated.
///
/// This fails for memory that is locked, and with `Unsupported` except on Linux.
#[cfg(all(feature = "net", target_os = "linux"))]
pub(crate) fn discard_pages(memory: &mut [std::mem::MaybeUninit<u8>]) -> std::io::Result<()> {
    // SAFETY: the call takes no pointers.
    let page_size = crate::sys::check(unsafe { libc::sysconf(libc::_SC_PAGESIZE) })? as usize;
    let before_first_page = memory.as_ptr().addr().wrapping_neg() % page_size;
    let pages = memory.get_mut(before_first_page..).unwrap_or_default();
    let len = pages.len() - pages.len() % page_size;
    if len == 0 {
        return Ok(());
    }
    // SAFETY: the range is inside `memory`, which is borrowed exclusively and may hold any bytes.
    // The call changes only its contents: it stays mapped.
    crate::sys::check(unsafe {
        libc::madvise(pages.as_mut_ptr().cast(), len, libc::MADV_DONTNEED)
    })?;
    Ok(())
}

#[cfg(all(feature = "net", not(target_os = "linux")))]
pub(crate) fn discard_pages(_: &mut [std::mem::MaybeUninit<u8>]) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}

/// Notes that this thread is filling about `bytes` of new memory, as part of many megabytes.
///
/// Linux keeps a list of free pages for each processor, and doubles each refill of it for as long as
/// no page is freed there. The largest is 2,016 pages, and the page fault that makes it takes 200 to
/// 300 µs. Freeing one page now and then, which takes about 5 µs, keeps the refills small.
#[cfg(feature = "net")]
#[inline(never)]
pub(crate) fn note_heap_growth(bytes: usize) {
    use std::cell::Cell;
    use std::mem::MaybeUninit;

    /// A page is freed each time that the heap has grown by this much.
    const INTERVAL: usize = 512 << 10;
    /// These bytes include a whole page of the usual size, wherever they start.
    const SCRATCH: usize = 8 << 10;
    thread_local! {
        static GROWTH: Cell<usize> = const { Cell::new(0) };
    }

    GROWTH.set(GROWTH.get() + bytes);
    if GROWTH.get() >= INTERVAL {
        GROWTH.set(0);
        // This is only a hint, so a failure does not matter.
        _ = discard_pages(&mut [MaybeUninit::new(0); SCRATCH]);
    }
}
