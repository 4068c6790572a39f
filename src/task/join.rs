//! How a spawned future's result gets to whoever waits for it.

use std::any::Any;
use std::error::Error;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, io, mem};

use super::executor::Header;
use super::scope;
use crate::{Closed, lock};

/// Awaits a spawned future, from any runtime. Dropping it lets the future run on.
pub struct JoinHandle<T> {
    outcome: Arc<Mutex<Outcome<T>>>,
    header: Arc<Header>,
}

/// Why a spawned future has no result.
#[derive(Debug)]
#[non_exhaustive]
pub enum JoinError {
    /// It was [aborted](JoinHandle::abort).
    Aborted,
    /// It panicked.
    Panicked(Panic),
    /// Its loop shut down.
    Closed,
}

/// What a future panicked with. It displays as the panic's message.
pub struct Panic(Mutex<Box<dyn Any + Send>>);

/// A general one-shot channel takes twice the locked instructions, a fifth of a spawn's cost.
enum Outcome<T> {
    Pending(Option<Waker>),
    /// `None` if the future was dropped unfinished.
    Over(Option<Result<T, Panic>>),
}

/// The other end of a [`JoinHandle`].
pub(super) struct Completer<T>(Option<Arc<Mutex<Outcome<T>>>>);

pin_project_lite::pin_project! {
    /// The fields drop in order, so the future is gone before its handle hears anything.
    pub(super) struct Spawned<F: Future> {
        #[pin]
        future: Option<F>,
        completer: Completer<F::Output>,
    }
}

pub(super) fn pair<T>(header: &Arc<Header>) -> (Completer<T>, JoinHandle<T>) {
    let outcome = Arc::new(Mutex::new(Outcome::Pending(None)));
    (Completer(Some(Arc::clone(&outcome))), JoinHandle { outcome, header: Arc::clone(header) })
}

impl<T> Completer<T> {
    pub(super) fn wrap<F: Future<Output = T>>(self, future: F) -> Spawned<F> {
        Spawned { future: Some(future), completer: self }
    }

    /// Hands the result back if there is no handle to take it.
    fn complete(&mut self, result: Option<Result<T, Panic>>) -> Option<Result<T, Panic>> {
        let outcome = self.0.take()?;
        let before = mem::replace(&mut *lock(&outcome), Outcome::Over(result));
        let unclaimed = Arc::into_inner(outcome);
        if let Outcome::Pending(Some(waker)) = before {
            waker.wake();
        }
        match unclaimed?.into_inner() {
            Ok(Outcome::Over(result)) => result,
            _ => None,
        }
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        self.complete(None);
    }
}

impl<F: Future> Future for Spawned<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        let Some(future) = this.future.as_mut().as_pin_mut() else { return Poll::Ready(()) };
        let result = match panic::catch_unwind(AssertUnwindSafe(|| future.poll(task))) {
            Ok(polled) => Ok(ready!(polled)),
            Err(payload) => Err(Panic(Mutex::new(payload))),
        };
        this.future.set(None);
        // With no handle to take it, a panic is the loop's to deal with.
        if let Some(Err(panic)) = this.completer.complete(Some(result)) {
            panic.resume();
        }
        Poll::Ready(())
    }
}

impl<T> JoinHandle<T> {
    /// Has the future dropped on its loop, at its next await point, unless it finishes first.
    pub fn abort(&self) {
        self.header.abort();
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(scope::poll_budget(task));
        let mut outcome = lock(&self.outcome);
        let result = match &mut *outcome {
            Outcome::Over(result) => result.take(),
            Outcome::Pending(waker) => {
                let replaced = waker.replace(task.waker().clone());
                drop((outcome, replaced));
                return Poll::Pending;
            }
        };
        scope::spend();
        Poll::Ready(match result {
            Some(result) => result.map_err(JoinError::Panicked),
            None if self.header.is_aborted() => Err(JoinError::Aborted),
            None => Err(JoinError::Closed),
        })
    }
}

impl Panic {
    /// Goes on with the panic, on this thread.
    pub fn resume(self) -> ! {
        panic::resume_unwind(self.0.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = crate::panic_message(&**lock(&self.0)).map(str::to_owned);
        f.write_str(message.as_deref().unwrap_or("no message"))
    }
}

impl fmt::Debug for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Panic").field(&self.to_string()).finish()
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").finish_non_exhaustive()
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            JoinError::Aborted => f.write_str("the task was aborted"),
            JoinError::Panicked(panic) => write!(f, "the task panicked: {panic}"),
            JoinError::Closed => Closed.fmt(f),
        }
    }
}

impl Error for JoinError {}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> io::Error {
        io::Error::other(error)
    }
}
