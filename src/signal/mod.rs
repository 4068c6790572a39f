//! Unix signals as loop callbacks.

use std::any::type_name_of_val;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use crate::sys::signal::Reporter;
use crate::{Context, Interest, WatchId};

/// A signal that can be watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Signal {
    /// `SIGINT`, which Ctrl-C sends.
    Interrupt,
    /// `SIGTERM`.
    Terminate,
    /// `SIGHUP`.
    Hangup,
    /// `SIGQUIT`.
    Quit,
    /// `SIGUSR1`.
    User1,
    /// `SIGUSR2`.
    User2,
    /// `SIGCHLD`.
    Child,
    /// `SIGWINCH`.
    WindowChange,
}

/// Calls `f` on this loop after the process receives `signal`, until [`Context::unwatch`].
///
/// Several that arrive together may give one call. Every watch of a signal is called, on any loop.
/// The signal's default action, such as ending the process, is suspended until its last watch ends. A
/// handler that the process had already is still called.
///
/// ```
/// use punctual::signal::{self, Signal};
///
/// let mut event_loop = punctual::EventLoop::new()?;
/// signal::watch(&mut event_loop, Signal::Interrupt, |cx| cx.stop())?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// The system's, for instance when the process is out of descriptors.
pub fn watch(
    cx: &mut Context,
    signal: Signal,
    mut f: impl FnMut(&mut Context) + 'static,
) -> io::Result<WatchId> {
    cx.watch(Pipe::open(signal)?, Interest::READ, move |cx, pipe, _| {
        if pipe.take().is_ok() {
            cx.run_as(type_name_of_val(&f), &mut f);
        }
    })
}

/// A socket that becomes readable when a signal comes, because the signal's handler writes to its peer.
pub(crate) struct Pipe {
    /// This is dropped before the reader, so that the handler's write cannot raise `SIGPIPE`.
    _reporter: Reporter,
    reader: UnixStream,
}

impl Pipe {
    pub(crate) fn open(signal: Signal) -> io::Result<Pipe> {
        crate::platform::refuse_in_simulation("a signal")?;
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok(Pipe { _reporter: Reporter::new(signal.number(), writer)?, reader })
    }

    /// Takes the signals that have come. If none has, this fails with `WouldBlock`.
    pub(crate) fn take(&self) -> io::Result<()> {
        let _count = (&self.reader).read(&mut [0; 256])?;
        Ok(())
    }
}

impl AsFd for Pipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Signal {
    fn number(self) -> std::ffi::c_int {
        match self {
            Signal::Interrupt => libc::SIGINT,
            Signal::Terminate => libc::SIGTERM,
            Signal::Hangup => libc::SIGHUP,
            Signal::Quit => libc::SIGQUIT,
            Signal::User1 => libc::SIGUSR1,
            Signal::User2 => libc::SIGUSR2,
            Signal::Child => libc::SIGCHLD,
            Signal::WindowChange => libc::SIGWINCH,
        }
    }
}
