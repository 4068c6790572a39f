//! Reading and writing through C's pointers.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use crate::error::{Error, Result};

/// No struct will ever be this large, so such a `size` was never set.
const MAX_SIZE: usize = 4_096;

/// A struct that can grow at its end, in a later version.
///
/// # Safety
///
/// It is `repr(C)`, starts with `size: usize`, and any bytes are a valid value. A new field must not lie in
/// padding that an older version had.
pub(crate) unsafe trait Growable: Copy {
    /// Its size in the first version that had it. Write that out here when the struct first grows.
    const FIRST_SIZE: usize = size_of::<Self>();
}

pub(crate) fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    #[cold]
    fn null(name: &str) -> Error {
        Error::invalid(format!("`{name}` is null"))
    }
    value.ok_or_else(|| null(name))
}

/// # Safety
///
/// `text` is null, or ends in a zero and lasts for `'a`.
pub(crate) unsafe fn c_str<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

pub(crate) fn utf8<'a>(text: Option<&'a CStr>, name: &str) -> Result<&'a str> {
    required(text, name)?.to_str().map_err(|_| Error::invalid(format!("`{name}` is not UTF-8")))
}

/// # Safety
///
/// `data` is null, or has `len` bytes that last for `'a`.
#[inline]
pub(crate) unsafe fn bytes<'a>(data: *const c_void, len: usize) -> Result<&'a [u8]> {
    if len == 0 {
        return Ok(&[]);
    }
    if data.is_null() || isize::try_from(len).is_err() {
        return Err(Error::invalid("`data` is null, or its length is negative"));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { slice::from_raw_parts(data.cast(), len) })
}

/// The place for a result, which the caller need not have initialised.
///
/// # Safety
///
/// `out` is null, or can be written for `'a`.
pub(crate) unsafe fn place<'a, T>(out: *mut T) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: the caller's promise, and `MaybeUninit` has the layout of `T`.
    required(unsafe { out.cast::<MaybeUninit<T>>().as_mut() }, "out")
}

/// Copies a struct from a program that may have been built with an older or a newer header. Null is all zeros.
///
/// # Safety
///
/// `from` is null, or has as many bytes as its `size` says.
pub(crate) unsafe fn read<T: Growable>(from: *const T) -> Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    if !from.is_null() {
        // SAFETY: the caller's promise. Only as many bytes are read as both sides have.
        let unknown = unsafe {
            let size = size_in(from)?;
            let known = size.min(size_of::<T>());
            ptr::copy_nonoverlapping(from.cast::<u8>(), value.as_mut_ptr().cast(), known);
            slice::from_raw_parts(from.cast::<u8>().add(known), size - known)
        };
        if unknown.iter().any(|&byte| byte != 0) {
            return Err(Error::new(libc::E2BIG, "a field is set that this version does not have"));
        }
    }
    // SAFETY: any bytes are a valid `T`.
    Ok(unsafe { value.assume_init() })
}

/// Fills in a struct, apart from its `size`. Fields that this version does not have become zero.
///
/// # Safety
///
/// `to` is null, or has as many bytes as its `size` says.
pub(crate) unsafe fn write<T: Growable>(to: *mut T, value: T) -> Result<()> {
    const START: usize = size_of::<usize>();
    required((!to.is_null()).then_some(()), "out")?;
    // SAFETY: the caller's promise. Only as many bytes are written as `size` says.
    unsafe {
        let size = size_in(to)?;
        let known = size.min(size_of::<T>());
        let (from, to) = ((&raw const value).cast::<u8>(), to.cast::<u8>());
        ptr::copy_nonoverlapping(from.add(START), to.add(START), known - START);
        to.add(known).write_bytes(0, size - known);
    }
    Ok(())
}

/// # Safety
///
/// The first field of `value` can be read.
unsafe fn size_in<T: Growable>(value: *const T) -> Result<usize> {
    // SAFETY: the caller's promise, and `size` is the first field.
    let size = unsafe { value.cast::<usize>().read() };
    if (T::FIRST_SIZE..=MAX_SIZE).contains(&size) {
        return Ok(size);
    }
    let name = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
    Err(Error::invalid(format!("`size` is {size}, and must be sizeof({name})")))
}

/// Calls `set` on a builder, unless the option has been left at zero.
pub(crate) fn unless_zero<B, V: Default + PartialEq>(
    builder: B,
    value: V,
    set: impl FnOnce(B, V) -> B,
) -> B {
    if value == V::default() { builder } else { set(builder, value) }
}

pub(crate) fn unknown(name: &str, value: u32) -> Error {
    Error::invalid(format!("`{name}` cannot be {value}"))
}
