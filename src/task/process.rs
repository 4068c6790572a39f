//! Child processes to await.

use std::io::{self, ErrorKind, IoSlice, PipeReader};
use std::pin::Pin;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_channel::oneshot;
use futures_io::AsyncWrite;

use super::io::Async;
use super::scope::with_context;
use crate::process::pid::Pid;
use crate::process::{Signal, keeper};
use crate::sys::process::QuietWriter;
use crate::{CallError, Closed};

/// A child process, for futures. [`process::spawn`](crate::process::spawn) is the same for callbacks.
///
/// As with the standard library's, dropping it closes the pipes that it still has, and does not kill the
/// child. The child is reaped whenever it exits, even after the loop has gone.
///
/// # Examples
///
/// ```
/// use std::process::{Command, Stdio};
/// use futures_lite::AsyncReadExt;
///
/// let mut command = Command::new("echo");
/// command.arg("hello").stdout(Stdio::piped());
/// punctual::EventLoop::new()?.block_on(async {
///     let mut child = punctual::task::Child::spawn(command).await?;
///     let mut text = String::new();
///     child.stdout.take().unwrap().read_to_string(&mut text).await?;
///     assert!(child.wait().await?.success());
///     assert_eq!(text, "hello\n");
///     std::io::Result::Ok(())
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Child {
    /// The child's stdin, if the command piped it.
    pub stdin: Option<ChildStdin>,
    /// The child's stdout, if the command piped it. It ends when every process that has it has closed it.
    pub stdout: Option<Async<PipeReader>>,
    /// The same for its stderr.
    pub stderr: Option<Async<PipeReader>>,
    id: u32,
    pid: Arc<Pid>,
    exit: Exit,
}

#[derive(Debug)]
enum Exit {
    Awaited(oneshot::Receiver<io::Result<ExitStatus>>),
    Known(ExitStatus),
    /// The error is shared because each later wait returns it too.
    Lost(Arc<io::Error>),
}

/// Kills a child whose start is cancelled, since nothing else could then reach it.
struct KillUnlessClaimed<'a>(Option<&'a Pid>);

impl Child {
    /// Starts `command` off the loop. The child does not inherit the loop's pinning, priority or blocked
    /// signals.
    ///
    /// If this future is dropped before it is ready, any child that it has started is killed.
    ///
    /// # Errors
    ///
    /// As for [`process::spawn`](crate::process::spawn).
    ///
    /// # Panics
    ///
    /// Outside a future that a loop is polling.
    pub async fn spawn(command: Command) -> io::Result<Child> {
        let pid = Arc::new(Pid::new());
        let (report_start, start) = oneshot::channel();
        let (report_exit, exit) = oneshot::channel();
        with_context(|cx| {
            keeper::launch(
                cx,
                command,
                Arc::clone(&pid),
                |_, started| _ = report_start.send(started),
                |status| _ = report_exit.send(status),
            );
        });
        let mut guard = KillUnlessClaimed(Some(&pid));
        let started = start.await.map_err(|_| Closed)??;
        guard.0 = None;
        Ok(Child {
            stdin: started.stdin.map(|pipe| ChildStdin(Some(Async::new(pipe)))),
            stdout: started.stdout.map(Async::new),
            stderr: started.stderr.map(Async::new),
            id: started.id,
            pid: Arc::clone(&pid),
            exit: Exit::Awaited(exit),
        })
    }

    /// The process id, for logs. It may be reused, so signal the child only with [`signal`](Self::signal).
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Sends `signal` to the child. Once the child has exited this does nothing, so it never reaches a
    /// process that has reused the id.
    ///
    /// # Errors
    ///
    /// As for [`process::Child::signal`](crate::process::Child::signal).
    #[doc(alias = "kill")]
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        self.pid.signal(signal)
    }

    /// Closes [`stdin`](Self::stdin), unless it has been taken, and waits for the child to exit. The wait
    /// can be cancelled and repeated.
    ///
    /// It reads no output. What the child wrote can still be read afterwards, but a child blocks while a pipe
    /// is full, so read first or at the same time.
    ///
    /// # Errors
    ///
    /// The system's, if other code has reaped the child.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.stdin = None;
        loop {
            self.exit = match &mut self.exit {
                Exit::Known(status) => return Ok(*status),
                Exit::Lost(error) => return Err(io::Error::new(error.kind(), Arc::clone(error))),
                Exit::Awaited(exit) => match exit.await {
                    Ok(Ok(status)) => Exit::Known(status),
                    Ok(Err(error)) => Exit::Lost(Arc::new(error)),
                    Err(_) => Exit::Lost(Arc::new(CallError::Panicked.into())),
                },
            };
        }
    }
}

impl Drop for KillUnlessClaimed<'_> {
    fn drop(&mut self) {
        if let Some(pid) = self.0
            && let Err(error) = pid.signal(Signal::Kill)
        {
            tracing::warn!(%error, "a child whose start was cancelled is still running");
        }
    }
}

/// A [`Child`]'s stdin. Closing it or dropping it ends the child's input.
///
/// It has no queue, so a write waits for room in the pipe. If the child has closed its end or has exited, a
/// write fails with `BrokenPipe`, and does not raise `SIGPIPE`.
#[derive(Debug)]
pub struct ChildStdin(Option<Async<QuietWriter>>);

impl ChildStdin {
    fn pipe(&mut self) -> io::Result<Pin<&mut Async<QuietWriter>>> {
        match &mut self.0 {
            Some(pipe) => Ok(Pin::new(pipe)),
            None => Err(io::Error::new(ErrorKind::BrokenPipe, "the child's stdin is closed")),
        }
    }
}

impl AsyncWrite for ChildStdin {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.pipe()?.poll_write(task, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.pipe()?.poll_write_vectored(task, buffers)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0 = None;
        Poll::Ready(Ok(()))
    }
}

#[cfg(feature = "tokio")]
impl tokio::io::AsyncWrite for ChildStdin {
    super::write_traits::forward_to_futures_io!();
}
