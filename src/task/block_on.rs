//! Running a loop until one future is done.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::task::{self, Poll};

use scoped_tls_hkt::scoped_thread_local;

use super::executor::Header;
use super::join::JoinHandle;
use crate::EventLoop;

// Polls the future that was given to `block_on`. That future may borrow, so it cannot be spawned. It stays
// on the stack, and a spawned task calls this.
scoped_thread_local!(static mut ROOT: for<'a> &'a mut (dyn FnMut(&mut task::Context<'_>) -> Poll<()> + 'a));

/// Aborts the task that calls `ROOT`, which must not be polled once `block_on` has returned.
struct AbortOnDrop(JoinHandle<()>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl EventLoop {
    /// Runs the loop until `future` is done. Other futures that are pending then stay on the loop.
    ///
    /// A [`stop`](crate::Context::stop) does not end this; it is kept for the next [`run`](Self::run).
    ///
    /// # Errors
    ///
    /// As for `run`.
    ///
    /// # Panics
    ///
    /// If `future` does.
    pub fn block_on<F: Future>(&mut self, future: F) -> io::Result<F::Output> {
        let mut future = pin!(future);
        let outcome = Cell::new(None);
        let mut poll_root = |task: &mut task::Context<'_>| {
            match panic::catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(task))) {
                Ok(Poll::Pending) => return Poll::Pending,
                Ok(Poll::Ready(output)) => outcome.set(Some(Ok(output))),
                Err(payload) => outcome.set(Some(Err(payload))),
            }
            Poll::Ready(())
        };
        let header = Header::new::<F>(self.handle());
        let call_root = poll_fn(|task| ROOT.with(|poll_root| poll_root(task)));
        let _task = AbortOnDrop(self.spawn_as(header, call_root));
        ROOT.set(&mut poll_root, || {
            loop {
                self.run_once(None)?;
                match outcome.take() {
                    Some(Ok(output)) => return Ok(output),
                    Some(Err(payload)) => panic::resume_unwind(payload),
                    None => {}
                }
            }
        })
    }
}
