//! Holds a descriptor, and makes watches for it on the loops that need one.

use std::io;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::direction::Direction;
use super::shared::{Checked, Readiness};
use super::state::Until;
use super::waiters::WakerSlot;
use crate::platform::Target;
use crate::task::{executor, scope};
use crate::{Closed, Context, Event, Handle};

/// An I/O object, and what is known of its readiness.
pub(in crate::task) struct Registration<T> {
    /// Each watch holds a clone, so the descriptor cannot close while a loop watches it.
    pub(in crate::task) io: Arc<T>,
    pub(in crate::task) target: Target,
    pub(in crate::task) readiness: Arc<Readiness>,
    /// `None` unless the object can go to another thread. It is a function pointer because only the
    /// constructor knows whether `T` is `Send`.
    post_watch: Option<PostWatch<T>>,
}

/// Sends the object to a loop, which calls `ensure_watch`.
type PostWatch<T> = fn(&Registration<T>, &Handle) -> Result<(), Closed>;

/// What a watch's callback owns. It reports the watch's events, and by being dropped, the watch's end.
struct WatchCallback {
    readiness: Arc<Readiness>,
    home: Handle,
    serial: u64,
}

impl<T: 'static> Registration<T> {
    /// `io` must keep `target` open.
    pub(in crate::task) fn new(target: Target, io: T) -> Registration<T> {
        let io = Arc::new(io);
        Registration { io, target, readiness: Arc::new(Readiness::new()), post_watch: None }
    }

    /// Like `new`, but a future of another runtime can be the first to wait for the object.
    #[cfg(any(feature = "net", all(feature = "signal", unix)))]
    pub(in crate::task) fn sendable(target: Target, io: T) -> Registration<T>
    where
        T: Send + Sync,
    {
        let post_watch: PostWatch<T> = |this, home| {
            let io = Arc::clone(&this.io);
            let copy = Registration { io, readiness: Arc::clone(&this.readiness), ..*this };
            home.post(move |cx| {
                // A failure wakes the waiters, which must not ask this loop again and again.
                if copy.ensure_watch(cx).is_err() {
                    copy.readiness.forget_fallback_loop();
                }
            })
        };
        Registration { post_watch: Some(post_watch), ..Registration::new(target, io) }
    }

    /// Waits for `until`, with `waker` stored at `slot`. Returns the count of events, which
    /// [`Readiness::mark_blocked`] needs.
    pub(in crate::task) fn poll_ready(
        &self,
        direction: Direction,
        until: Until,
        slot: &mut WakerSlot,
        waker: &Waker,
    ) -> Poll<io::Result<u64>> {
        let is_sendable = self.post_watch.is_some();
        let readiness = &self.readiness;
        match readiness.check_or_wait(&self.target, is_sendable, direction, until, slot, waker)? {
            Checked::Ready { events } => Poll::Ready(Ok(events)),
            Checked::Waiting { home_to_tell: None } => Poll::Pending,
            Checked::Waiting { home_to_tell: Some(home) } => {
                self.tell_home(&home)?;
                Poll::Pending
            }
        }
    }

    /// Has `home` watch for a direction that has just been armed: at once if `home` is polling the
    /// caller, and otherwise soon.
    fn tell_home(&self, home: &Handle) -> io::Result<()> {
        if home.is_current()
            && let Some(result) = scope::try_with_context(|cx| self.ensure_watch(cx))
        {
            return result;
        }
        let posted = match self.post_watch {
            Some(post_watch) => post_watch(self, home),
            // An object that cannot be sent is never given a remote home that has no watch.
            None => self.readiness.post_update(home),
        };
        if posted.is_err() {
            self.readiness.abandon(home);
        }
        Ok(())
    }

    /// Makes this loop's watch if it needs one, and otherwise updates the one that it has.
    fn ensure_watch(&self, cx: &mut Context) -> io::Result<()> {
        let home = cx.handle();
        let Some((serial, interest)) = self.readiness.begin_watch(&home) else {
            self.readiness.update_watch(cx);
            return Ok(());
        };
        let callback = WatchCallback { readiness: Arc::clone(&self.readiness), home, serial };
        let io = Arc::clone(&self.io);
        let id = cx.watch_target(self.target, io, interest, move |cx, _, event| {
            executor::wake_now(cx, |cx| callback.on_event(cx, event));
        })?;
        self.readiness.finish_watch(cx, serial, id);
        Ok(())
    }
}

impl WatchCallback {
    #[inline]
    fn on_event(&self, cx: &mut Context, event: Event) {
        self.readiness.error_events.note_event(event.is_error());
        if event.is_readable() {
            self.readiness.on_event(cx, &self.home, Direction::Read);
        }
        if event.is_writable() {
            self.readiness.on_event(cx, &self.home, Direction::Write);
        }
    }
}

impl Drop for WatchCallback {
    fn drop(&mut self) {
        self.readiness.on_watch_dropped(self.serial);
    }
}
