//! The signals that can be sent to a child.

use std::ffi::c_int;

/// A signal to send to a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Signal {
    /// `SIGKILL`, which ends the child at once, and cannot be caught.
    Kill,
    /// `SIGTERM`, which asks the child to end.
    Terminate,
    /// `SIGINT`, which Ctrl-C sends.
    Interrupt,
    /// `SIGHUP`.
    Hangup,
    /// `SIGQUIT`.
    Quit,
    /// `SIGUSR1`.
    User1,
    /// `SIGUSR2`.
    User2,
    /// `SIGSTOP`, which suspends the child.
    Stop,
    /// `SIGCONT`, which resumes it.
    Continue,
}

impl Signal {
    pub(super) fn number(self) -> c_int {
        match self {
            Signal::Kill => libc::SIGKILL,
            Signal::Terminate => libc::SIGTERM,
            Signal::Interrupt => libc::SIGINT,
            Signal::Hangup => libc::SIGHUP,
            Signal::Quit => libc::SIGQUIT,
            Signal::User1 => libc::SIGUSR1,
            Signal::User2 => libc::SIGUSR2,
            Signal::Stop => libc::SIGSTOP,
            Signal::Continue => libc::SIGCONT,
        }
    }
}
