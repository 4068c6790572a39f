//! Starting a child from a callback, and the handle to it.

use std::any::type_name_of_val;
use std::process::Command;
use std::rc::Rc;
use std::{fmt, io};

use super::driver::Driver;
use super::event::{ChildEvent, OutputStream};
use super::signal::Signal;
use crate::Context;

/// Starts `command` off the loop, and calls `f` on this loop with each [`ChildEvent`], never inline.
///
/// The streams that the command sets to [`Stdio::piped`](std::process::Stdio::piped) are served by the loop.
/// The child does not inherit the loop's pinning, priority or blocked signals. If `f` panics, it gets no more
/// events, and the child is killed.
///
/// ```
/// use std::process::{Command, Stdio};
/// use punctual::process::{self, ChildEvent};
///
/// let mut command = Command::new("echo");
/// command.arg("hello").stdout(Stdio::piped());
///
/// let mut event_loop = punctual::EventLoop::new()?;
/// let mut output = Vec::new();
/// process::spawn(&mut event_loop, command, move |cx, _child, event| match event {
///     ChildEvent::Data(_, bytes) => output.extend_from_slice(bytes),
///     ChildEvent::Exited(status) => {
///         println!("{status:?}: {}", String::from_utf8_lossy(&output));
///         cx.stop();
///     }
///     _ => {}
/// });
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// A failure to start is the error of [`ChildEvent::Exited`]. It is the system's, such as `NotFound`; or
/// `Unsupported` in a simulation, or if the program ignores `SIGCHLD`; or `WouldBlock` if 65,536 children are
/// waiting to start; or `BrokenPipe` if the loop is shutting down.
pub fn spawn(
    cx: &mut Context,
    command: Command,
    mut f: impl FnMut(&mut Context, &Child, ChildEvent<'_>) + 'static,
) -> Child {
    let callback = move |cx: &mut Context, driver: &Rc<Driver>, event: ChildEvent<'_>| {
        let child = Child { driver: Rc::clone(driver) };
        cx.run_as(type_name_of_val(&f), |cx| f(cx, &child, event));
    };
    Child { driver: Driver::spawn(cx, command, Box::new(callback)) }
}

/// A handle to a child process, for use on its loop's thread. Clones refer to the same child.
///
/// Every method works at once, even before the child has started. Dropping the handle changes nothing: the
/// child runs on, its stdin stays open, and its callback is still called.
///
/// Dropping the loop does not kill the child. The loop waits for queued input to be written, as it does for
/// a socket's output, and then closes the pipes. It discards the child's output meanwhile. The child is reaped
/// whenever it exits.
///
/// # Examples
///
/// ```
/// use std::process::{Command, Stdio};
/// use std::time::Duration;
/// use punctual::process::{self, ChildEvent, Signal};
///
/// let mut command = Command::new("sort");
/// command.stdin(Stdio::piped());
///
/// let mut event_loop = punctual::EventLoop::new()?;
/// let child = process::spawn(&mut event_loop, command, |cx, _, event| {
///     if let ChildEvent::Exited(_) = event {
///         cx.stop();
///     }
/// });
/// child.write("pear\napple\n")?;
/// child.close_stdin();
/// event_loop.run_after(Duration::from_secs(10), move |_| _ = child.signal(Signal::Kill));
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Child {
    driver: Rc<Driver>,
}

impl Child {
    /// Queues all of `bytes` for the child's stdin. A `Vec` is not copied.
    ///
    /// [`ChildEvent::Drained`] says when the queue is empty, and [`ChildEvent::StdinFailed`] that it cannot be
    /// delivered. No write raises `SIGPIPE`.
    ///
    /// # Errors
    ///
    /// `WouldBlock` if 16 MiB are queued already, and `BrokenPipe` if stdin is closed or was not piped. None
    /// of `bytes` is queued.
    pub fn write(&self, bytes: impl Into<Vec<u8>>) -> io::Result<()> {
        let bytes = bytes.into();
        self.driver.input.borrow_mut().push(bytes)?;
        self.driver.settle_soon();
        Ok(())
    }

    /// Whether 256 KiB or more are queued. If so, hold further writes back until [`ChildEvent::Drained`].
    pub fn is_backed_up(&self) -> bool {
        self.driver.input.borrow().is_backed_up()
    }

    /// Closes the child's stdin, once all that is queued has been written.
    pub fn close_stdin(&self) {
        self.driver.input.borrow_mut().close_when_drained();
        self.driver.settle_soon();
    }

    /// Delivers no more of `stream`'s data until [`resume_reading`](Self::resume_reading). The child blocks
    /// once the pipe is full.
    ///
    /// [`ChildEvent::Exited`] waits for data that is held back, even if the child is killed.
    pub fn pause_reading(&self, stream: OutputStream) {
        self.driver.output(stream).borrow_mut().pause();
        self.driver.settle_soon();
    }

    /// Undoes [`pause_reading`](Self::pause_reading).
    pub fn resume_reading(&self, stream: OutputStream) {
        self.driver.output(stream).borrow_mut().resume();
        self.driver.settle_soon();
    }

    /// Sends `signal` to the child, or to a child that is still starting as soon as it has started.
    ///
    /// Once the child has exited this does nothing, so it never reaches a process that has reused the id.
    /// It works after the loop has been dropped.
    /// It goes to the child alone, not to its process group.
    ///
    /// # Errors
    ///
    /// `PermissionDenied` if the child has become another user's, and `Unsupported` in a forked copy of
    /// this process.
    #[doc(alias = "kill")]
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        self.driver.pid.signal(signal)
    }
}

impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Child").finish_non_exhaustive()
    }
}
