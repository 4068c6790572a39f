//! Hints to the processor's cache.

const CACHE_LINE: usize = 64;
/// How much of a value `prefetch` loads. Structs put the fields that every event reads within these
/// bytes.
const HOT_BYTES: usize = 4 * CACHE_LINE;

/// Starts loading the first bytes of `value`, and does not wait for them.
#[inline]
pub(crate) fn prefetch<T: ?Sized>(value: &T) {
    prefetch_up_to(HOT_BYTES, value);
}

/// Like [`prefetch`], for a value of which any part may be read. Call it just before a system call,
/// which gives the loads time to finish.
#[cfg(feature = "net")]
#[inline]
pub(crate) fn prefetch_all<T: ?Sized>(value: &T) {
    prefetch_up_to(6 * HOT_BYTES, value);
}

#[inline]
fn prefetch_up_to<T: ?Sized>(bytes: usize, value: &T) {
    let start = std::ptr::from_ref(value).cast::<i8>();
    for offset in (0..size_of_val(value).min(bytes)).step_by(CACHE_LINE) {
        prefetch_line(start.wrapping_add(offset));
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn prefetch_line(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

/// Stable Rust has no prefetch for other processors.
#[cfg(not(target_arch = "x86_64"))]
#[inline]
fn prefetch_line(_: *const i8) {}
