//! Starting futures on a loop.

use std::sync::Arc;

use super::executor::Header;
use super::join::{self, JoinHandle};
use super::scope::with_context;
use crate::{Closed, Context, Handle};

/// Runs `future` on the loop that is polling the current future. See [`Context::spawn`].
///
/// # Panics
///
/// Outside a future that a loop is polling, or inside [`with_context`].
#[track_caller]
pub fn spawn<F: Future + 'static>(future: F) -> JoinHandle<F::Output> {
    with_context(|cx| cx.spawn(future))
}

impl Context {
    /// Runs a future on this loop, which alone polls and drops it. It need not be `Send`.
    ///
    /// A panic comes back through the handle. If that is dropped without it, the loop's
    /// [`PanicPolicy`](crate::PanicPolicy) applies. At shutdown the future is dropped.
    pub fn spawn<F: Future + 'static>(&mut self, future: F) -> JoinHandle<F::Output> {
        self.spawn_as(Header::new::<F>(self.handle()), future)
    }

    /// Like `spawn`, but the caller makes the header, and so chooses the task's name.
    pub(super) fn spawn_as<F: Future + 'static>(
        &mut self,
        header: Arc<Header>,
        future: F,
    ) -> JoinHandle<F::Output> {
        let (completer, handle) = join::pair(&header);
        header.start(self, Box::pin(completer.wrap(future)));
        handle
    }
}

impl Handle {
    /// Does what [`Context::spawn`] does, from any thread.
    ///
    /// # Errors
    ///
    /// The loop has shut down. The future has then been dropped here, unpolled.
    pub fn spawn<F>(&self, future: F) -> Result<JoinHandle<F::Output>, Closed>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let header = Header::new::<F>(self.clone());
        let (completer, handle) = join::pair(&header);
        let future = Box::pin(completer.wrap(future));
        self.post(move |cx| header.start(cx, future))?;
        Ok(handle)
    }

    /// Like [`spawn`](Self::spawn), but `make` is called on the loop, so the future that it makes
    /// need not be `Send`.
    ///
    /// # Errors
    ///
    /// The loop has shut down.
    pub fn spawn_with<F>(
        &self,
        make: impl FnOnce() -> F + Send + 'static,
    ) -> Result<JoinHandle<F::Output>, Closed>
    where
        F: Future<Output: Send> + 'static,
    {
        let header = Header::new::<F>(self.clone());
        let (completer, handle) = join::pair(&header);
        self.post(move |cx| {
            let future = async { make().await };
            header.start(cx, Box::pin(completer.wrap(future)));
        })?;
        Ok(handle)
    }
}
