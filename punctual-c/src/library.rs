//! The library as a file: its version, and keeping it loaded.

use std::mem::MaybeUninit;
use std::sync::Once;

/// The interface that this header declares. The number goes up whenever something is added.
pub const PN_VERSION: u32 = 1;

/// The `PN_VERSION` of the library that is loaded. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn pn_version() -> u32 {
    PN_VERSION
}

/// Makes `dlclose` leave the code in place, whether that is the shared library or a plug-in that has the static
/// one in it. Some of the library's threads outlive its loops, and so do its handlers for `fork`.
pub(crate) fn stay_loaded() {
    static PINNED: Once = Once::new();
    PINNED.call_once(|| {
        let mut file = MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: `file` outlives the calls, and has a file's name if `dladdr` succeeds.
        unsafe {
            if libc::dladdr((&raw const PINNED).cast(), file.as_mut_ptr()) != 0 {
                let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
                // This can fail for the main program, which is never unloaded. Its message is cleared.
                if libc::dlopen(file.assume_init().dli_fname, flags).is_null() {
                    libc::dlerror();
                }
            }
        }
    });
}
