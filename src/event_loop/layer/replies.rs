//! Results and events that reach a layer from other threads, and on whose behalf they are awaited.
//!
//! A connection should stay open while work that it started is outstanding. So a layer names a *requester*,
//! such as that connection, while the requester's code has the `Context`. Each reply that is made meanwhile
//! takes a *hold* on the requester, and keeps it until the reply's callback has run.

use std::any::Any;
use std::rc::Rc;

use crate::event_loop::Context;
#[cfg(any(feature = "broadcast", feature = "net", feature = "pace"))]
use crate::event_loop::{
    CallError, Reply,
    posts::reply::{self, Purpose},
};

/// Keeps a requester waiting for some work. Dropping the last clone tells it that the work is over.
pub(crate) type Hold = Rc<dyn Any>;

/// Something on whose behalf the user's code is running.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "net"), allow(dead_code, reason = "only sessions are requesters"))]
pub(crate) struct Requester {
    /// Tells the layer which of its requesters this is.
    pub(crate) id: u64,
    /// Takes a hold on the requester with that id. Returns `None` if the requester has gone.
    pub(crate) take_hold: fn(&mut Context, u64) -> Option<Hold>,
}

impl Context {
    /// Like [`on_reply`](Self::on_reply), for an event that may never happen. It takes no hold, and does not
    /// reach a loop that is shutting down.
    #[cfg(any(feature = "broadcast", feature = "net", feature = "pace"))]
    pub(crate) fn on_notice<R: Send + 'static>(
        &mut self,
        then: impl FnOnce(&mut Context, Result<R, CallError>) + 'static,
    ) -> Reply<R> {
        reply::register(self, Purpose::Notice, None, then)
    }

    /// Names the requester, until the enclosing [`requester_scope`](Self::requester_scope) ends.
    #[cfg(feature = "net")]
    #[inline]
    pub(crate) fn set_requester(&mut self, requester: Requester) {
        self.requester = Some(requester);
    }

    /// Runs `f`, and then puts back the requester that there was, even after a panic.
    #[cfg(feature = "net")]
    #[inline(always)]
    pub(crate) fn requester_scope<R>(&mut self, f: impl FnOnce(&mut Context) -> R) -> R {
        struct Restore<'a> {
            cx: &'a mut Context,
            outer: Option<Requester>,
        }

        impl Drop for Restore<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.cx.requester = self.outer;
            }
        }

        let restore = Restore { outer: self.requester, cx: self };
        f(restore.cx)
    }
}

#[cfg(feature = "net")]
impl crate::event_loop::Handle {
    /// Like [`post`](Self::post), for something that a loop needs while it drains its output. A loop that has
    /// finished never runs or drops `f`, so `f` must own nothing.
    pub(crate) fn post_even_if_closed(&self, f: impl FnOnce(&mut Context) + Copy + Send + 'static) {
        self.shared.post_even_if_closed(f);
    }
}
