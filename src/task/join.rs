//! How a spawned future's result gets to whoever waits for it.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, mem};

use super::budget::{self, BudgetCheck};
use super::executor::Header;
use super::join_error::{JoinError, Panic};
use super::scope;
use crate::Handle;
use crate::util::lock;

/// Awaits the result of a spawned future.
///
/// The future runs whether or not this is awaited, and **dropping the handle does not cancel it**;
/// [`abort`](Self::abort) does. If `T` is `Send`, the handle can be sent to any thread and awaited
/// on any runtime.
///
/// Awaiting it gives a [`JoinError`] if the future panicked, was aborted, or was dropped with its
/// loop. If the handle is dropped without collecting a panic, the loop's
/// [`PanicPolicy`](crate::PanicPolicy) applies instead.
///
/// # Examples
///
/// ```
/// use punctual::task::{self, JoinError};
///
/// punctual::EventLoop::new()?.block_on(async {
///     let answer = task::spawn(async { 6 * 7 });
///     assert_eq!(answer.await.unwrap(), 42);
///
///     let endless = task::spawn(std::future::pending::<()>());
///     endless.abort();
///     assert!(matches!(endless.await, Err(JoinError::Aborted)));
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct JoinHandle<T> {
    outcome: Arc<Mutex<Outcome<T>>>,
    header: Arc<Header>,
    budget: BudgetCheck,
}

/// What a task and its handle share.
///
/// A general one-shot channel would take twice the locked instructions, a fifth of a spawn's cost.
enum Outcome<T> {
    /// With the waker of whoever awaits the handle.
    Pending(Option<Waker>),
    /// `None` if the future was dropped unfinished, or the handle has taken the result.
    Finished(Option<Result<T, UncollectedPanic>>),
}

/// A future's panic. Dropping this reports the panic to the future's loop, unless the handle has taken it.
struct UncollectedPanic {
    panic_and_home: Option<(Panic, Handle)>,
    future_name: fn() -> &'static str,
}

/// The task's end of a [`JoinHandle`]. Dropping it tells the handle that no result will come.
pub(super) struct Completer<T> {
    /// `None` once the handle has been told.
    outcome: Option<Arc<Mutex<Outcome<T>>>>,
}

pin_project_lite::pin_project! {
    /// Polls a user's future, and gives its output or its panic to the handle.
    ///
    /// The fields drop in order, so the future is gone before its handle hears anything.
    pub(super) struct Spawned<F: Future> {
        #[pin]
        future: Option<F>,
        completer: Completer<F::Output>,
    }
}

pub(super) fn pair<T>(header: &Arc<Header>) -> (Completer<T>, JoinHandle<T>) {
    let outcome = Arc::new(Mutex::new(Outcome::Pending(None)));
    let completer = Completer { outcome: Some(Arc::clone(&outcome)) };
    let handle = JoinHandle { outcome, header: Arc::clone(header), budget: BudgetCheck::default() };
    (completer, handle)
}

impl<T> Completer<T> {
    pub(super) fn wrap<F: Future<Output = T>>(self, future: F) -> Spawned<F> {
        Spawned { future: Some(future), completer: self }
    }

    /// Only the first call has any effect.
    fn complete(&mut self, result: Option<Result<T, UncollectedPanic>>) {
        let Some(outcome) = self.outcome.take() else { return };
        let before = mem::replace(&mut *lock(&outcome), Outcome::Finished(result));
        debug_assert!(matches!(before, Outcome::Pending(_)), "a task finishes only once");
        if let Outcome::Pending(Some(waker)) = before {
            waker.wake();
        }
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        self.complete(None);
    }
}

impl UncollectedPanic {
    /// Takes charge of a panic of the future that is being polled, and tells diagnostics of it.
    fn new(payload: Box<dyn Any + Send>, future_name: fn() -> &'static str) -> UncollectedPanic {
        crate::platform::note_panic(&*payload);
        let home = scope::with_context(|cx| {
            cx.announce_future_panic(future_name(), &payload);
            cx.handle()
        });
        UncollectedPanic { panic_and_home: Some((Panic::new(payload), home)), future_name }
    }

    fn collect(mut self) -> Option<Panic> {
        let (panic, _home) = self.panic_and_home.take()?;
        Some(panic)
    }
}

impl Drop for UncollectedPanic {
    fn drop(&mut self) {
        let Some((panic, home)) = self.panic_and_home.take() else { return };
        let name = self.future_name;
        scope::on_loop(&home, move |cx| cx.record_future_panic(name(), panic.into_payload()));
    }
}

impl<F: Future> Future for Spawned<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        debug_assert!(this.future.is_some(), "the executor never polls a finished task");
        let Some(future) = this.future.as_mut().as_pin_mut() else { return Poll::Ready(()) };
        let polled = match panic::catch_unwind(AssertUnwindSafe(|| future.poll(task))) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(output)) => Ok(output),
            Err(payload) => Err(payload),
        };
        // A panic in the future's destructor replaces its output, but not an earlier panic.
        let dropped = panic::catch_unwind(AssertUnwindSafe(|| this.future.set(None)));
        let result = polled
            .and_then(|output| dropped.map(|()| output))
            .map_err(|payload| UncollectedPanic::new(payload, std::any::type_name::<F>));
        this.completer.complete(Some(result));
        Poll::Ready(())
    }
}

impl<T> JoinHandle<T> {
    /// Cancels the future: its loop drops it instead of polling it again. This returns at once, and
    /// has no effect if the future finishes first.
    pub fn abort(&self) {
        self.header.abort();
    }

    /// Whether the future has ended, in whatever way, so that awaiting this would not wait.
    pub fn is_finished(&self) -> bool {
        matches!(*lock(&self.outcome), Outcome::Finished(_))
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(self.budget.poll_proceed(task));
        let mut outcome = lock(&self.outcome);
        let result = match &mut *outcome {
            Outcome::Finished(result) => result.take(),
            Outcome::Pending(waker) => {
                let replaced = waker.replace(task.waker().clone());
                // A waker's destructor must not run under the lock.
                drop(outcome);
                drop(replaced);
                return Poll::Pending;
            }
        };
        budget::spend();
        Poll::Ready(match result.map(|result| result.map_err(UncollectedPanic::collect)) {
            Some(Ok(output)) => Ok(output),
            Some(Err(Some(panic))) => Err(JoinError::Panicked(panic)),
            _ if self.header.is_aborted() => Err(JoinError::Aborted),
            _ => Err(JoinError::Closed),
        })
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").finish_non_exhaustive()
    }
}
