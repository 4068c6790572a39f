//! A time limit on a future.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::{Sleep, scope, sleep, sleep_until};
use crate::Precision;

/// A limit that is seen this late has met a stall, during which the result may have come.
const STALL: Duration = Duration::from_millis(1);
/// A future that met a stall or ran out of budget gets this many more turns: one for the loop to
/// look, and one to be polled in.
const TURNS_OF_GRACE: u64 = 2;

pin_project_lite::pin_project! {
    /// A future with a time limit. If both are ready, as after a stall, the future's result wins.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        limit: Sleep,
        last_turn: Option<u64>,
    }
}

/// A [`timeout`] ran out. It converts into an `io::Error` of kind `TimedOut`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Elapsed;

/// Gives `future` until `limit` has passed, counted as [`sleep`] counts.
pub fn timeout<F: IntoFuture>(limit: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), limit: sleep(limit), last_turn: None }
}

/// Gives `future` until `when`.
pub fn timeout_at<F: IntoFuture>(when: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), limit: sleep_until(when), last_turn: None }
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
        if let Poll::Ready(output) = this.future.poll(task) {
            return Poll::Ready(Ok(output));
        }
        // Outside the budget, which a future that is always busy would leave none of.
        let (due, now) = ready!(this.limit.poll_due(task.waker()));
        if this.last_turn.is_none() && now - due < STALL && !scope::has_refused() {
            return Poll::Ready(Err(Elapsed));
        }
        let turn = scope::with_context(|cx| cx.handle().stats().turns);
        let last_turn = *this.last_turn.get_or_insert(turn + TURNS_OF_GRACE);
        if !(turn + 1..=turn + TURNS_OF_GRACE).contains(&last_turn) {
            return Poll::Ready(Err(Elapsed));
        }
        task.waker().wake_by_ref();
        Poll::Pending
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
