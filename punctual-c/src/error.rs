//! Failing: errno values, the thread's last message, and the guard that keeps panics inside.

use std::borrow::Cow;
use std::cell::RefCell;
use std::error::Error as _;
use std::ffi::{CString, c_char, c_int};
use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) struct Error {
    code: c_int,
    message: Cow<'static, str>,
    blame: Blame,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Blame {
    /// The program has a bug, so this is logged too. Some calls have no result in which to say so.
    Caller,
    Circumstances,
}

#[derive(Default)]
struct LastError {
    code: c_int,
    message: Cow<'static, str>,
    /// `message` for C, once that has asked for it.
    text: Option<CString>,
}

thread_local! {
    static LAST_ERROR: RefCell<LastError> = RefCell::default();
}

impl Error {
    pub(crate) fn new(code: c_int, message: impl Into<Cow<'static, str>>) -> Error {
        Error { code, message: message.into(), blame: Blame::Circumstances }
    }

    pub(crate) fn misuse(code: c_int, message: impl Into<Cow<'static, str>>) -> Error {
        Error { blame: Blame::Caller, ..Error::new(code, message) }
    }

    pub(crate) fn invalid(message: impl Into<Cow<'static, str>>) -> Error {
        Error::misuse(libc::EINVAL, message)
    }

    pub(crate) fn stale() -> Error {
        Error::new(libc::ENOENT, "the id is stale, or is of another kind or another loop")
    }

    pub(crate) fn ended() -> Error {
        Error::new(libc::ECANCELED, "the loop has ended")
    }

    /// Makes this the thread's last error, and returns its negative errno.
    #[cold]
    fn record(self) -> c_int {
        let Error { code, message, blame } = self;
        if blame == Blame::Caller {
            tracing::error!("a call was refused: {message}");
        }
        // A thread that is ending may have lost its locals already.
        _ = LAST_ERROR.try_with(|last| last.replace(LastError { code, message, text: None }));
        -code
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error::new(errno_of(&error), error.to_string())
    }
}

/// The system's code, if one is behind `error`, or else the nearest to its kind.
pub(crate) fn errno_of(error: &io::Error) -> c_int {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let mut io_errors = [error].into_iter().chain(causes.filter_map(|cause| cause.downcast_ref()));
    io_errors.find_map(io::Error::raw_os_error).unwrap_or(match error.kind() {
        ErrorKind::InvalidInput => libc::EINVAL,
        ErrorKind::InvalidData => libc::EPROTO,
        ErrorKind::NotFound => libc::ENOENT,
        ErrorKind::PermissionDenied => libc::EACCES,
        ErrorKind::TimedOut => libc::ETIMEDOUT,
        ErrorKind::Unsupported => libc::ENOTSUP,
        ErrorKind::WouldBlock => libc::EAGAIN,
        _ => libc::EIO,
    })
}

/// Runs the body of a C function. An error or a panic is recorded, and comes back as a negative errno.
#[inline]
pub(crate) fn guard<T>(body: impl FnOnce() -> Result<T>) -> std::result::Result<T, c_int> {
    match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(result) => result.map_err(Error::record),
        Err(_) => Err(Error::new(libc::EIO, "the library has panicked, which is a bug").record()),
    }
}

/// For a function that returns 0, or a negative errno.
#[inline]
pub(crate) fn status(body: impl FnOnce() -> Result<()>) -> c_int {
    guard(body).err().unwrap_or(0)
}

/// For a function that returns zero or false on failure, or nothing.
#[inline]
pub(crate) fn or_zero<T: Default>(body: impl FnOnce() -> Result<T>) -> T {
    guard(body).unwrap_or_default()
}

/// A message as a C string.
pub(crate) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// The negative errno of this thread's last failed call, or 0 if none has failed.
#[unsafe(no_mangle)]
pub extern "C" fn pn_error_code() -> c_int {
    LAST_ERROR.try_with(|last| -last.borrow().code).unwrap_or(0)
}

/// Why this thread's last failed call did so. It is never null, and lasts until the next one fails.
#[unsafe(no_mangle)]
pub extern "C" fn pn_error_message() -> *const c_char {
    let text = LAST_ERROR.try_with(|last| {
        let LastError { message, text, .. } = &mut *last.borrow_mut();
        text.get_or_insert_with(|| c_text(message)).as_ptr()
    });
    text.unwrap_or(c"".as_ptr())
}
