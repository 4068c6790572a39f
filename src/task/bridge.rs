//! Futures that a loop completes, and that any runtime can await.

use std::pin::Pin;
use std::task::{self, Poll};
use std::time::{Duration, Instant, SystemTime};

use futures_channel::oneshot;

use crate::{CallError, Closed, Context, Handle, RemoteTimer};

/// The result of [`Handle::call_async`]. Dropping it does not stop the call.
#[derive(Debug)]
pub struct Call<R>(Result<oneshot::Receiver<R>, Closed>);

/// A sleep that a loop times, from [`Handle::sleep`]. Dropping it cancels its timer.
///
/// Its error means that the loop shut down first.
#[derive(Debug)]
#[must_use = "dropping it cancels it"]
pub struct RemoteSleep {
    fired: oneshot::Receiver<()>,
    /// `None` if the loop refused the timer.
    timer: Option<RemoteTimer>,
}

impl Handle {
    /// Like [`call`](Self::call), but the result is awaited, on any runtime or loop.
    ///
    /// `f` is posted now, whether or not the result is awaited.
    pub fn call_async<R: Send + 'static>(
        &self,
        f: impl FnOnce(&mut Context) -> R + Send + 'static,
    ) -> Call<R> {
        let (sender, receiver) = oneshot::channel();
        let posted = self.post(move |cx| _ = sender.send(cx.call(f)));
        Call(posted.map(|()| receiver))
    }

    /// A sleep for any runtime, timed by this loop with its default precision. The delay counts
    /// from this call.
    pub fn sleep(&self, delay: Duration) -> RemoteSleep {
        RemoteSleep::new(|sender| self.run_after(delay, notify(sender)))
    }

    /// Like [`sleep`](Self::sleep), until `when`.
    pub fn sleep_until(&self, when: Instant) -> RemoteSleep {
        RemoteSleep::new(|sender| self.run_at(when, notify(sender)))
    }

    /// Like [`sleep`](Self::sleep), until a [time of day](Context::run_at_system_time).
    pub fn sleep_until_system_time(&self, when: SystemTime) -> RemoteSleep {
        RemoteSleep::new(|sender| self.run_at_system_time(when, notify(sender)))
    }
}

impl RemoteSleep {
    /// `set_timer` sets a timer that uses the sender. If the loop refuses, dropping the sender ends the sleep.
    fn new(
        set_timer: impl FnOnce(oneshot::Sender<()>) -> Result<RemoteTimer, Closed>,
    ) -> RemoteSleep {
        let (sender, fired) = oneshot::channel();
        RemoteSleep { fired, timer: set_timer(sender).ok() }
    }
}

/// The callback of a [`RemoteSleep`]'s timer.
fn notify(sender: oneshot::Sender<()>) -> impl FnOnce(&mut Context) + Send + 'static {
    move |_| _ = sender.send(())
}

impl<R> Future for Call<R> {
    type Output = Result<R, CallError>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        let receiver = self.0.as_mut().map_err(|closed| *closed)?;
        // An accepted task always runs, so only a panic drops the sender unused.
        Pin::new(receiver).poll(task).map_err(|_| CallError::Panicked)
    }
}

impl Future for RemoteSleep {
    type Output = Result<(), Closed>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.fired).poll(task).map_err(|_| Closed)
    }
}

impl Drop for RemoteSleep {
    fn drop(&mut self) {
        if let Some(timer) = self.timer.take() {
            timer.cancel();
        }
    }
}
