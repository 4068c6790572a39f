//! A broadcast subscription to await.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker, ready};

use super::budget::{self, BudgetCheck};
use super::scope::with_context;
use crate::broadcast::{Channel, Delivery, Demand, Subscription, WhenSlow};
use crate::util::lock;
use crate::{Context, Reply};

/// The most items that wait in a receiver. The rest wait in the channel.
const INBOX_LIMIT: usize = 32;

/// A broadcast subscription for a future, from [`Channel::receiver`]. Dropping it unsubscribes.
///
/// It yields a clone of each item, from the stream's
/// [starting point](crate::broadcast#where-a-subscriber-starts). It can be awaited anywhere, but the
/// loop that made it delivers the items, and so must keep running.
///
/// # Examples
///
/// ```
/// use punctual::broadcast::{Publisher, WhenSlow};
/// use punctual::task::RecvError;
///
/// let mut publisher = Publisher::new();
/// punctual::EventLoop::new()?.block_on(async {
///     let mut receiver = publisher.channel().receiver(WhenSlow::Skip);
///     publisher.send("news");
///     drop(publisher);
///
///     assert_eq!(receiver.recv().await, Ok("news"));
///     assert_eq!(receiver.recv().await, Err(RecvError::Ended));
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Receiver<T> {
    inbox: Arc<Mutex<Inbox<T>>>,
    budget: BudgetCheck,
    /// Dropping this makes the loop drop the subscription.
    _unsubscribe: Reply<()>,
}

/// Why a [`Receiver`] has no item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RecvError {
    /// The receiver fell behind, and missed this many items. Call `recv` again for the item that it
    /// has [skipped to](WhenSlow::Skip).
    Skipped(u64),
    /// The receiver fell behind, and has been unsubscribed.
    Dropped,
    /// The publisher has gone, and there are no more items.
    Ended,
    /// The loop that fed it has shut down.
    Closed,
}

/// What the subscription has delivered, and the receiver has yet to take.
struct Inbox<T> {
    items: VecDeque<Result<T, RecvError>>,
    /// What every call gives once `items` is empty.
    end: Option<RecvError>,
    waker: Option<Waker>,
    /// Set while the subscription is paused. Dropping it makes the loop resume the subscription.
    resume: Option<Reply<()>>,
}

/// The subscription's callback, which fills the inbox.
struct Feeder<T: 'static> {
    inbox: Arc<Mutex<Inbox<T>>>,
    /// This is weak because the subscription owns the feeder.
    subscription: Weak<RefCell<Option<Subscription<T>>>>,
}

impl<T: Clone + 'static> Channel<T> {
    /// Like [`subscribe`](Self::subscribe), from inside a future. The receiver is given clones.
    ///
    /// # Panics
    ///
    /// Outside a future that a loop is polling.
    #[track_caller]
    pub fn receiver(&self, when_slow: WhenSlow) -> Receiver<T> {
        let inbox = Arc::new(Mutex::new(Inbox {
            items: VecDeque::new(),
            end: None,
            waker: None,
            resume: None,
        }));
        let held = Rc::new(RefCell::new(None));
        let feeder = Feeder { inbox: Arc::clone(&inbox), subscription: Rc::downgrade(&held) };
        let unsubscribe = with_context(|cx| {
            let subscription =
                self.subscribe(cx, when_slow, move |cx, delivery| feeder.feed(cx, delivery));
            held.replace(Some(subscription));
            cx.on_reply(move |_, _| drop(held))
        });
        Receiver { inbox, budget: BudgetCheck::default(), _unsubscribe: unsubscribe }
    }
}

impl<T> Receiver<T> {
    /// Waits for the next item. If this future is dropped first, no item is lost.
    ///
    /// # Errors
    ///
    /// See [`RecvError`]. All but `Skipped` are final.
    pub async fn recv(&mut self) -> Result<T, RecvError> {
        poll_fn(|task| {
            ready!(self.budget.poll_proceed(task));
            // A waker must not be cloned or dropped under the lock.
            let waker = task.waker().clone();
            let mut inbox = lock(&self.inbox);
            let Some(next) = inbox.items.pop_front().or(inbox.end.map(Err)) else {
                let replaced = inbox.waker.replace(waker);
                drop(inbox);
                drop(replaced);
                return Poll::Pending;
            };
            let has_room = inbox.items.len() <= INBOX_LIMIT / 2;
            let resume = if has_room { inbox.resume.take() } else { None };
            drop(inbox);
            drop(resume);
            budget::spend();
            Poll::Ready(next)
        })
        .await
    }
}

impl<T: Clone> Feeder<T> {
    fn feed(&self, cx: &mut Context, delivery: Delivery<'_, T>) -> Demand {
        let next = match delivery {
            Delivery::Item(item) => Ok(item.clone()),
            Delivery::Skipped(count) => Err(RecvError::Skipped(count)),
            Delivery::Dropped => return self.end(RecvError::Dropped),
            Delivery::Ended => return self.end(RecvError::Ended),
        };
        let mut inbox = lock(&self.inbox);
        inbox.items.push_back(next);
        let is_full = inbox.items.len() >= INBOX_LIMIT;
        if is_full {
            inbox.resume = Some(self.resume_on_reply(cx));
        }
        unlock_and_wake(inbox);
        if is_full { Demand::Pause } else { Demand::More }
    }
}

impl<T> Feeder<T> {
    fn resume_on_reply(&self, cx: &mut Context) -> Reply<()> {
        let held = self.subscription.clone();
        cx.on_reply(move |_, _| {
            if let Some(held) = held.upgrade()
                && let Some(subscription) = &*held.borrow()
            {
                subscription.resume();
            }
        })
    }

    /// Only the first reason counts.
    fn end(&self, why: RecvError) -> Demand {
        let mut inbox = lock(&self.inbox);
        inbox.end.get_or_insert(why);
        unlock_and_wake(inbox);
        Demand::Stop
    }
}

fn unlock_and_wake<T>(mut inbox: MutexGuard<'_, Inbox<T>>) {
    let waker = inbox.waker.take();
    drop(inbox);
    if let Some(waker) = waker {
        waker.wake();
    }
}

impl<T> Drop for Feeder<T> {
    fn drop(&mut self) {
        self.end(RecvError::Closed);
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").finish_non_exhaustive()
    }
}

impl fmt::Display for RecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            RecvError::Skipped(count) => {
                write!(f, "it fell behind, and {count} items were skipped")
            }
            RecvError::Dropped => f.write_str("it fell behind, and was dropped"),
            RecvError::Ended => f.write_str("the publisher has gone"),
            RecvError::Closed => crate::Closed.fmt(f),
        }
    }
}

impl Error for RecvError {}
