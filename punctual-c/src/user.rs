//! The pointer that goes with a callback, and its release.

use std::ffi::c_void;

/// A callback that is given only its `user`. It is the type of `release` too.
pub type pn_callback = Option<unsafe extern "C" fn(user: *mut c_void)>;

/// Calls `release` when it is dropped. That runs the program's code, which may call the library, so drop it
/// where the loop can be reached and nothing is borrowed.
pub(crate) struct User {
    pub(crate) pointer: *mut c_void,
    release: pn_callback,
}

// SAFETY: a program that passes `user` to a call for other threads is asking for it to be used there.
unsafe impl Send for User {}
// SAFETY: as for `Send`. The library itself never reads through the pointer.
unsafe impl Sync for User {}

impl User {
    /// Make this first in a function, so that every way out releases it.
    #[inline]
    pub(crate) fn new(pointer: *mut c_void, release: pn_callback) -> User {
        User { pointer, release }
    }

    /// Gives up the duty to release, for another `User` to take on.
    #[inline]
    pub(crate) fn into_parts(mut self) -> (*mut c_void, pn_callback) {
        (self.pointer, self.release.take())
    }
}

impl Drop for User {
    #[inline]
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the program gave the two together, and this is the one call.
            unsafe { release(self.pointer) };
        }
    }
}
