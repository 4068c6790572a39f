//! The process's memory limit, and hints to the allocator and to the processor's cache.

mod cache;
#[cfg(all(feature = "net", target_os = "linux"))]
mod cgroup;
mod heap;
#[cfg(feature = "net")]
mod limits;

pub(crate) use cache::prefetch;
#[cfg(feature = "net")]
pub(crate) use cache::prefetch_all;
#[cfg(feature = "net")]
pub(crate) use heap::{discard_pages, note_heap_growth};
pub(crate) use heap::{free_and_merge, merge_freed_blocks};
#[cfg(feature = "net")]
pub(crate) use limits::limit;
