//! A result that comes back to a callback from another thread.
//!
//! The callback stays in a table on its loop, so it need not be `Send`. The [`Reply`] carries only its key,
//! which it posts back when it is dropped.

use std::any::{Any, type_name_of_val};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::{fmt, thread};

use crate::collections::{Key, Registry};
use crate::event_loop::callback::{self, LocalCallback};
use crate::event_loop::recorder::SpanKind;
use crate::event_loop::{CallError, Context, Handle};
use crate::platform::next_serial;
use crate::util::lock;

/// Carries one result, from any thread, to the callback given to [`Context::on_reply`].
///
/// If it is dropped without [`send`](Self::send), the callback still runs, and gets an error.
pub struct Reply<R> {
    /// The loop that has the callback.
    home: Handle,
    key: Key,
    purpose: Purpose,
    outcome: Arc<Mutex<Option<Result<R, CallError>>>>,
}

/// What a reply stands for, which decides whether it reaches a loop that is shutting down.
#[derive(Clone, Copy)]
pub(in crate::event_loop) enum Purpose {
    /// The result of some work. It reaches a loop that is draining its output, which may need it.
    Completion,
    /// An event that may never happen, so nothing waits for it.
    #[cfg_attr(
        not(any(feature = "broadcast", feature = "net", feature = "pace")),
        expect(dead_code)
    )]
    Notice,
}

/// A value that is kept until a reply's callback has run, so that dropping it says that the work is over.
type Guard = Rc<dyn Any>;

/// The callbacks of a loop's outstanding replies. The table is in the loop's storage.
#[derive(Default)]
struct Replies {
    outstanding: RefCell<Registry<Outstanding>>,
    /// The guard of the callback that is running.
    running_guard: RefCell<Option<Guard>>,
}

struct Outstanding {
    then: LocalCallback,
    guard: Option<Guard>,
}

impl Replies {
    fn of(cx: &mut Context) -> Rc<Replies> {
        cx.storage.get_or_insert_with(Replies::default)
    }
}

/// Keeps `then` and `guard` on the loop, and returns the reply that will have `then` called.
pub(in crate::event_loop) fn register<R: Send + 'static>(
    cx: &mut Context,
    purpose: Purpose,
    guard: Option<Guard>,
    then: impl FnOnce(&mut Context, Result<R, CallError>) + 'static,
) -> Reply<R> {
    let outcome = Arc::new(Mutex::new(None));
    let collected = Arc::clone(&outcome);
    let then = callback::local(move |cx| {
        let outcome = lock(&collected).take().unwrap_or(Err(CallError::Closed));
        cx.run_as(type_name_of_val(&then), |cx| then(cx, outcome));
    });
    let replies = Replies::of(cx);
    let key = replies.outstanding.borrow_mut().insert(next_serial(), Outstanding { then, guard });
    Reply { home: cx.handle(), key, purpose, outcome }
}

/// The guard of the reply whose callback is running, for the work that this callback starts to share.
pub(in crate::event_loop) fn running_guard(cx: &mut Context) -> Option<Guard> {
    Replies::of(cx).running_guard.borrow().clone()
}

/// Runs the callbacks of all outstanding replies, with or without a result. Returns whether there were any.
pub(in crate::event_loop) fn give_up_on_all(cx: &mut Context) -> bool {
    let keys = Replies::of(cx).outstanding.borrow().keys();
    for &key in &keys {
        deliver(cx, key);
    }
    !keys.is_empty()
}

/// Runs a reply's callback, unless the loop has given up on that reply already.
fn deliver(cx: &mut Context, key: Key) {
    let replies = Replies::of(cx);
    let outstanding = replies.outstanding.borrow_mut().remove(key);
    if let Some(Outstanding { mut then, guard }) = outstanding {
        replies.running_guard.replace(guard);
        cx.invoke_once(SpanKind::Task, &mut *then);
        replies.running_guard.take();
    }
}

impl<R> Reply<R> {
    /// Sends the result.
    pub fn send(self, result: R) {
        *lock(&self.outcome) = Some(Ok(result));
    }
}

impl<R> Drop for Reply<R> {
    fn drop(&mut self) {
        if thread::panicking() {
            lock(&self.outcome).get_or_insert(Err(CallError::Panicked));
        }
        let key = self.key;
        let post = move |cx: &mut Context| deliver(cx, key);
        // A loop that never gets to this post runs the callback itself, in `give_up_on_all`.
        match self.purpose {
            Purpose::Completion => self.home.shared.post_even_if_closed(post),
            Purpose::Notice => _ = self.home.post(post),
        }
    }
}

impl<R> fmt::Debug for Reply<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("home", &self.home).finish_non_exhaustive()
    }
}
