//! Closures that are put off until the current batch of callbacks ends.

use std::cell::RefCell;
use std::rc::Rc;
use std::{fmt, mem};

use crate::collections::Deque;
use crate::event_loop::callback::{self, LocalCallback};
use crate::event_loop::{Closed, Context};
use crate::platform::Waker;

/// Defers work to a loop from the loop's own thread, where no [`Context`] is at hand.
///
/// Get one from [`Context::local_handle`]. Unlike a [`Handle`](crate::Handle) it is not `Send`, so
/// it takes no lock and its closures need not be `Send`. It does not keep the loop alive: once that
/// is dropped, [`defer`](Self::defer) returns [`Closed`].
///
/// # Examples
///
/// A guard that cancels its timer when it is dropped:
///
/// ```
/// use std::time::Duration;
/// use punctual::{EventLoop, LocalHandle, TimerId};
///
/// struct CancelOnDrop(LocalHandle, TimerId);
///
/// impl Drop for CancelOnDrop {
///     fn drop(&mut self) {
///         let id = self.1;
///         // An error means that the loop is gone, and the timer with it.
///         let _ = self.0.defer(move |cx| _ = cx.cancel(id));
///     }
/// }
///
/// let mut event_loop = EventLoop::new()?;
/// let timer = event_loop.run_after(Duration::from_secs(60), |_| println!("too slow"));
/// drop(CancelOnDrop(event_loop.local_handle(), timer));
///
/// event_loop.run_once(Some(Duration::ZERO))?;
/// assert_eq!(event_loop.handle().stats().timers, 0);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct LocalHandle {
    pub(in crate::event_loop) deferred: Deferred,
}

/// Identifies when work that is deferred now would run, from [`LocalHandle::batch`].
///
/// It is for code that gathers work and defers a single flush for it. Store the `Batch` when you
/// defer the flush, and defer another flush whenever the current `Batch` differs. Work that a timer
/// adds is then flushed at the end of the timer pass, instead of waiting for the I/O batch that the
/// timer interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch(Option<Scope>);

/// The kind of batch that is running. What it defers runs when that batch ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::event_loop) enum Scope {
    /// A pass of `Standard` and `Exact` timers, which may be in the middle of any other batch.
    PromptTimers,
    /// A pass of `Within` timers.
    SlackTimers,
    /// Closures from `post_first`.
    FirstPosts,
    Steps,
    Io,
    Posts,
    Timeouts,
    /// Deferred work, or code outside a turn. What these defer waits for the next turn.
    NextTurn,
}

const SCOPES: usize = Scope::ALL.len();

/// A loop's deferred closures, in one list for each [`Scope`]. Clones share the lists.
#[derive(Clone)]
pub(in crate::event_loop) struct Deferred {
    /// Never borrowed while user code runs.
    lists: Rc<RefCell<Lists>>,
}

/// How many closures each scope had ever deferred, at one moment.
#[derive(Clone, Copy)]
pub(in crate::event_loop) struct DeferredCounts([u64; SCOPES]);

struct Lists {
    by_scope: [Deque<LocalCallback>; SCOPES],
    /// How many closures have ever been taken from each list.
    started: [u64; SCOPES],
    /// How many closures are in all the lists.
    len: usize,
    /// The list that takes what is deferred now. `None` once the loop is gone.
    scope: Option<Scope>,
    /// Wakes a nested loop's host. It is set only while that loop waits to be turned.
    host_waker: Option<Waker>,
}

impl Scope {
    pub(in crate::event_loop) const ALL: [Scope; 8] = {
        use Scope::*;
        [PromptTimers, SlackTimers, FirstPosts, Steps, Io, Posts, Timeouts, NextTurn]
    };
}

impl LocalHandle {
    /// Runs `f` on the loop when the current batch of callbacks ends, as [`Context::defer`] does.
    ///
    /// # Errors
    ///
    /// The loop has shut down.
    #[inline]
    pub fn defer(&self, f: impl FnOnce(&mut Context) + 'static) -> Result<(), Closed> {
        self.deferred.push(f)
    }

    /// Says when work that is deferred now would run.
    #[inline]
    pub fn batch(&self) -> Batch {
        Batch(self.deferred.lists.borrow().scope)
    }
}

impl fmt::Debug for LocalHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalHandle").finish_non_exhaustive()
    }
}

impl Deferred {
    pub(in crate::event_loop) fn new() -> Deferred {
        let lists = Lists {
            by_scope: Default::default(),
            started: [0; SCOPES],
            len: 0,
            scope: Some(Scope::NextTurn),
            host_waker: None,
        };
        Deferred { lists: Rc::new(RefCell::new(lists)) }
    }

    /// Adds `f` to the current scope's list.
    #[inline]
    pub(in crate::event_loop) fn push(
        &self,
        f: impl FnOnce(&mut Context) + 'static,
    ) -> Result<(), Closed> {
        let scope = self.lists.borrow().scope.ok_or(Closed)?;
        let callback = callback::local(f);
        let mut lists = self.lists.borrow_mut();
        lists.by_scope[scope as usize].push_back(callback);
        lists.len += 1;
        drop(lists);
        self.wake_host();
        Ok(())
    }

    /// Takes the oldest closure that `scope` has deferred.
    #[inline]
    pub(in crate::event_loop) fn pop(&self, scope: Scope) -> Option<LocalCallback> {
        let mut lists = self.lists.borrow_mut();
        let callback = lists.by_scope[scope as usize].pop_front()?;
        lists.started[scope as usize] += 1;
        lists.len -= 1;
        Some(callback)
    }

    /// Makes `scope` the current one, and returns the one before. Closed lists stay closed.
    #[inline]
    pub(in crate::event_loop) fn enter(&self, scope: Scope) -> Scope {
        match &mut self.lists.borrow_mut().scope {
            Some(current) => mem::replace(current, scope),
            None => scope,
        }
    }

    /// The scope whose list takes what is deferred now. `None` once the loop is gone.
    #[cfg(feature = "net")]
    #[inline]
    pub(in crate::event_loop) fn scope(&self) -> Option<Scope> {
        self.lists.borrow().scope
    }

    /// Refuses all later closures.
    pub(in crate::event_loop) fn close(&self) {
        self.lists.borrow_mut().scope = None;
    }

    #[inline]
    pub(in crate::event_loop) fn has_any(&self) -> bool {
        self.lists.borrow().len > 0
    }

    /// How many closures are in the scope's list.
    #[inline]
    pub(in crate::event_loop) fn waiting(&self, scope: Scope) -> usize {
        self.lists.borrow().by_scope[scope as usize].len()
    }

    /// How many of the scope's closures have ever been started.
    #[inline]
    pub(in crate::event_loop) fn started(&self, scope: Scope) -> u64 {
        self.lists.borrow().started[scope as usize]
    }

    /// How many closures the scope has ever deferred.
    #[inline]
    pub(in crate::event_loop) fn total(&self, scope: Scope) -> u64 {
        self.started(scope) + self.waiting(scope) as u64
    }

    pub(in crate::event_loop) fn counts(&self) -> DeferredCounts {
        DeferredCounts(Scope::ALL.map(|scope| self.total(scope)))
    }

    /// Whether every closure that had been deferred when `counts` were taken has started.
    pub(in crate::event_loop) fn has_started(&self, counts: DeferredCounts) -> bool {
        Scope::ALL.into_iter().all(|scope| self.started(scope) >= counts.0[scope as usize])
    }

    /// Has the next closure that is deferred wake a nested loop's host. `None` withdraws that.
    pub(in crate::event_loop) fn set_host_waker(&self, waker: Option<Waker>) {
        self.lists.borrow_mut().host_waker = waker;
    }

    /// Wakes a nested loop's host, if it is waiting and has not been woken yet.
    #[inline]
    pub(in crate::event_loop) fn wake_host(&self) {
        #[cold]
        fn wake(lists: &RefCell<Lists>) {
            if let Some(waker) = lists.borrow_mut().host_waker.take() {
                waker.wake();
            }
        }
        if self.lists.borrow().host_waker.is_some() {
            wake(&self.lists);
        }
    }
}
