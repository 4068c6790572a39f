//! A time limit on a future.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::{Sleep, sleep, sleep_until};
use crate::Precision;

pin_project_lite::pin_project! {
    /// A future with a time limit. If both are ready, the future's result wins.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        limit: Sleep,
    }
}

/// A [`timeout`] ran out. It converts into an `io::Error` of kind `TimedOut`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Elapsed;

/// Gives `future` until `limit` has passed, counted as [`sleep`] counts.
pub fn timeout<F: IntoFuture>(limit: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), limit: sleep(limit) }
}

/// Gives `future` until `when`.
pub fn timeout_at<F: IntoFuture>(when: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), limit: sleep_until(when) }
}

impl<F> Timeout<F> {
    /// Sets the precision, in place of the loop's default.
    pub fn precision(self, precision: Precision) -> Timeout<F> {
        Timeout { limit: self.limit.precision(precision), ..self }
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.future.poll(task) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            // Outside the budget, which a future that is always busy would leave none of.
            Poll::Pending => this.limit.poll_due(task.waker()).map(|_| Err(Elapsed)),
        }
    }
}

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the time limit has passed")
    }
}

impl Error for Elapsed {}

impl From<Elapsed> for io::Error {
    fn from(error: Elapsed) -> io::Error {
        io::Error::new(io::ErrorKind::TimedOut, error)
    }
}
