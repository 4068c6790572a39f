//! What a child's callback is told.

use std::io;
use std::process::ExitStatus;

/// One of a child's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OutputStream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// What has happened to a child. The example is at [`spawn`](super::spawn).
#[derive(Debug)]
#[non_exhaustive]
pub enum ChildEvent<'a> {
    /// The program is running. This is the first event, unless it could not be started.
    #[non_exhaustive]
    Started {
        /// The process id, for logs. It may be reused, so signal the child only through its handle.
        id: u32,
    },
    /// The next bytes of a piped output: at least one, and at most 16 KiB.
    Data(OutputStream, &'a [u8]),
    /// A piped output has no more data, because the child has closed it or has exited.
    Eof(OutputStream),
    /// All that was [written](super::Child::write) has gone into the pipe, and stdin is still open.
    Drained,
    /// Some of what was written cannot be delivered, and stdin is now closed. The error is `BrokenPipe` if
    /// the child has closed its stdin or has exited.
    StdinFailed(io::Error),
    /// The last event, which comes exactly once.
    ///
    /// With a status, the child has been reaped, and all that it wrote has been delivered. The event does not
    /// wait for the child's own children: the pipes are closed even if those still have them.
    ///
    /// An error says that the child could not be started, that other code has reaped it, or that the loop is
    /// being dropped. If the loop cannot watch or read a pipe, it kills the child and gives that error.
    Exited(io::Result<ExitStatus>),
}
