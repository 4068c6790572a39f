//! A time limit on a future.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::sleep::{Expiry, Sleep, sleep, sleep_until};
use super::{budget, scope};
use crate::Precision;

pin_project_lite::pin_project! {
    /// A future with a time limit, from [`timeout`] or [`timeout_at`].
    ///
    /// It gives [`Elapsed`] if the limit passes first. If both are ready, the future's result wins.
    ///
    /// When the limit has passed, the loop first handles the I/O and tasks that had arrived by
    /// then, so a stall or a backlog causes no false timeout. If the future is then still working
    /// through that input, it gets extra time, equal to the delay in noticing the limit.
    ///
    /// # Panics
    ///
    /// If it has to wait, and is not being polled by a punctual loop.
    ///
    /// # Examples
    ///
    /// ```
    /// use std::time::Duration;
    /// use punctual::task::{self, Elapsed};
    ///
    /// let mut event_loop = punctual::EventLoop::builder().virtual_time().build()?;
    /// event_loop.block_on(async {
    ///     let second = Duration::from_secs(1);
    ///     assert_eq!(task::timeout(2 * second, task::sleep(second)).await, Ok(()));
    ///     assert_eq!(task::timeout(second, task::sleep(2 * second)).await, Err(Elapsed));
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        limit: Sleep,
        // The end of the extra time. It is set when the limit is first seen to have passed.
        grace_until: Option<Instant>,
        // The future has been polled again because the budget refused one of its operations. The budget
        // never refuses twice in a row, so one such poll is owed even when the extra time is over.
        had_extra_poll: bool,
    }
}

/// A [`timeout`] ran out. It converts into an `io::Error` of kind `TimedOut`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Elapsed;

/// Limits `future` to `limit`. That counts from this call, or if no loop is running on this thread,
/// from the first poll.
pub fn timeout<F: IntoFuture>(limit: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout::new(future.into_future(), sleep(limit))
}

/// Limits `future` to the time until `when`.
pub fn timeout_at<F: IntoFuture>(when: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout::new(future.into_future(), sleep_until(when))
}

impl<F> Timeout<F> {
    fn new(future: F, limit: Sleep) -> Timeout<F> {
        Timeout { future, limit: limit.into_time_limit(), grace_until: None, had_extra_poll: false }
    }

    /// Sets the precision, in place of the loop's default. The loop never spins for a timeout, so only
    /// `Within` makes a difference.
    pub fn precision(self, precision: Precision) -> Timeout<F> {
        Timeout { limit: self.limit.precision(precision), ..self }
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Poll::Ready(output) = this.future.poll(task) {
            return Poll::Ready(Ok(output));
        }
        // The limit is outside the budget, because a future that is always busy would leave it none.
        let Expiry { due, now } = ready!(this.limit.poll_expiry(task.waker()));
        let grace_until = *this.grace_until.get_or_insert_with(|| now + (now - due));
        scope::with_context(|cx| {
            if cx.caught_up() < due {
                // What the future waits for may have arrived in time, and not have been handled yet.
                let waker = task.waker().clone();
                cx.set_timeout(due, Precision::Standard, move |_| waker.wake());
                return Poll::Pending;
            }
            if budget::has_refused() && (now < grace_until || !*this.had_extra_poll) {
                // The future is still working through its input. The refusal has woken the task.
                *this.had_extra_poll = true;
                return Poll::Pending;
            }
            Poll::Ready(Err(Elapsed))
        })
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
