//! Keeps a task whose operations are always ready from holding up its loop.
//!
//! An operation, such as a read or a sleep, asks its [`BudgetCheck`] before it completes, and calls
//! [`spend`] afterwards. A refused operation wakes its task and returns `Pending`, so the task yields.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{self, Poll};

use super::scope::try_with_context;

/// How many operations can complete in one poll of a task.
const BUDGET: u32 = 128;
/// How many go ahead even if a timer is due. A read and its reply take no longer than a callback does.
const ALWAYS_ALLOWED: u32 = 2;

thread_local! {
    /// How many operations have completed in the current poll.
    static SPENT: Cell<u32> = const { Cell::new(0) };
    /// An operation has been refused in the current poll.
    static HAS_REFUSED: Cell<bool> = const { Cell::new(false) };
}

/// Lets everything else on the loop run, and goes on in the next turn.
pub async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|task| {
        if has_yielded {
            return Poll::Ready(());
        }
        has_yielded = true;
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Gives a full budget to whatever `f` polls or drops.
#[inline]
pub(super) fn with_fresh_budget<R>(f: impl FnOnce() -> R) -> R {
    // The caller may itself be in a future, which is running another loop.
    let outer_spent = SPENT.replace(0);
    let outer_has_refused = HAS_REFUSED.replace(false);
    let result = f();
    SPENT.set(outer_spent);
    HAS_REFUSED.set(outer_has_refused);
    result
}

/// Decides whether one operation may complete in the current poll.
///
/// It never refuses twice in a row. Otherwise a busy branch of a `select` would use up every poll's
/// budget, and the branches after it would never complete.
#[derive(Debug, Default)]
pub(super) struct BudgetCheck {
    was_refused: AtomicBool,
}

impl BudgetCheck {
    /// Returns `Pending`, and wakes the task, if the task has spent its budget or a timer is due.
    ///
    /// This reads the clock, so call it only for an operation that looks able to complete.
    #[inline]
    pub(super) fn poll_proceed(&self, task: &task::Context<'_>) -> Poll<()> {
        let spent = SPENT.get();
        let refuses = spent >= ALWAYS_ALLOWED
            && !self.was_refused.load(Relaxed)
            && try_with_context(|cx| spent >= BUDGET || cx.is_timer_due()) == Some(true);
        self.was_refused.store(refuses, Relaxed);
        if refuses {
            HAS_REFUSED.set(true);
            task.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }
}

/// Counts an operation that has completed.
#[inline]
pub(super) fn spend() {
    SPENT.set(SPENT.get().saturating_add(1));
}

/// Whether an operation has been refused in the current poll.
pub(super) fn has_refused() -> bool {
    HAS_REFUSED.get()
}
