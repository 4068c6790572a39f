//! The parent's ends of a child's pipes.

use std::ffi::c_int;
use std::io::{self, IoSlice, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use crate::sys::check;

/// The writing end of a pipe. It never blocks, and never raises `SIGPIPE`.
#[derive(Debug)]
pub(crate) struct QuietWriter(PipeWriter);

impl QuietWriter {
    pub(crate) fn new(pipe: impl Into<OwnedFd>) -> io::Result<QuietWriter> {
        let pipe = pipe.into();
        set_nonblocking(&pipe)?;
        #[cfg(target_vendor = "apple")]
        {
            /// From `<sys/fcntl.h>`. Older versions of the `libc` crate lack it.
            const F_SETNOSIGPIPE: c_int = 73;
            // SAFETY: this command takes an integer.
            check(unsafe { libc::fcntl(pipe.as_raw_fd(), F_SETNOSIGPIPE, 1) })?;
        }
        Ok(QuietWriter(pipe.into()))
    }
}

impl Write for &QuietWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    #[cfg(target_vendor = "apple")]
    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        (&self.0).write_vectored(buffers)
    }

    #[cfg(not(target_vendor = "apple"))]
    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        super::mask::without_sigpipe(|| (&self.0).write_vectored(buffers))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsFd for QuietWriter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(crate) fn nonblocking_reader(pipe: impl Into<OwnedFd>) -> io::Result<PipeReader> {
    let pipe = pipe.into();
    set_nonblocking(&pipe)?;
    Ok(pipe.into())
}

/// How many bytes are in the pipe.
pub(crate) fn unread_bytes(pipe: &PipeReader) -> io::Result<usize> {
    let mut count: c_int = 0;
    // SAFETY: this request writes one `int`, and `count` outlives the call.
    check(unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &raw mut count) })?;
    Ok(count as usize)
}

/// Each end of a pipe has its own flags, so the child's end still blocks.
fn set_nonblocking(pipe: &OwnedFd) -> io::Result<()> {
    // SAFETY: this command takes no argument.
    let flags = check(unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_GETFL) })?;
    // SAFETY: this command takes an integer.
    check(unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETFL, flags | libc::O_NONBLOCK) })?;
    Ok(())
}
