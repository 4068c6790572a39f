//! What can be watched: descriptors, or on Windows sockets.

#[cfg(unix)]
use std::os::fd::{AsFd as Handle, AsRawFd, RawFd as Raw};
#[cfg(windows)]
use std::os::windows::io::{AsRawSocket, AsSocket as Handle, RawSocket as Raw};

/// Anything that a loop can watch: every type that is `AsFd`, or on Windows `AsSocket`.
pub trait Source: Handle {}
impl<T: Handle> Source for T {}

/// The system's number for an open [`Source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RawSource(pub(in crate::sys) Raw);

impl RawSource {
    pub(crate) fn of(source: &impl Source) -> RawSource {
        #[cfg(unix)]
        let raw = source.as_fd().as_raw_fd();
        #[cfg(windows)]
        let raw = source.as_socket().as_raw_socket();
        RawSource(raw)
    }
}

/// A socket on loan: a `BorrowedFd`, or on Windows a `BorrowedSocket`.
#[cfg(all(feature = "net", unix))]
pub type BorrowedSocket<'a> = std::os::fd::BorrowedFd<'a>;
/// A socket on loan: a `BorrowedSocket`, or on Unix a `BorrowedFd`.
#[cfg(all(feature = "net", windows))]
pub type BorrowedSocket<'a> = std::os::windows::io::BorrowedSocket<'a>;

/// Lends a socket to the user, as this system's borrowed type.
#[cfg(feature = "net")]
pub(crate) fn borrow(source: &impl Source) -> BorrowedSocket<'_> {
    #[cfg(unix)]
    return source.as_fd();
    #[cfg(windows)]
    return source.as_socket();
}
