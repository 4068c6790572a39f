//! Awaiting a blocking pool's job.

use std::io;

use futures_channel::oneshot;

use super::scope::with_context;
use crate::{BlockingPool, Closed};

impl BlockingPool {
    /// Like [`run`](Self::run), from inside a future: `work` starts now, and its result is awaited.
    /// Dropping the future does not stop it.
    ///
    /// ```
    /// let mut event_loop = punctual::EventLoop::new()?;
    /// let files = event_loop.block_on(async {
    ///     let count = || std::fs::read_dir(".").map(Iterator::count);
    ///     punctual::BlockingPool::shared().run_async(count).await?
    /// })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for `run`.
    ///
    /// # Panics
    ///
    /// Outside a future that a loop is polling.
    #[track_caller]
    pub fn run_async<R: Send + 'static, F: FnOnce() -> R + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = io::Result<R>> + Send + use<R, F> {
        let (sender, result) = oneshot::channel();
        with_context(|cx| self.run(cx, work, |_, result| _ = sender.send(result)));
        async { result.await.map_err(|_| Closed)? }
    }
}
