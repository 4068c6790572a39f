//! The poller, and the callbacks for the descriptors that it watches.

use std::any::{Any, type_name};
use std::{io, mem};

use super::callback::Named;
use super::recorder::SpanKind;
use super::shared::Shared;
use super::{AfterPanic, Context, PanicEnds, WatchError, WatchId};
use crate::collections::Registry;
use crate::platform::{Poller, Target, Waker, next_serial};
use crate::sys::{self, Interest, Readiness, Token, Trigger, Wait, prefetch};

/// What a watched object is ready for.
///
/// A hang-up or an error counts as ready for whatever was asked, so that the next read or write
/// reports it.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    id: WatchId,
    readiness: Readiness,
}

impl Event {
    /// The watch, for modifying or removing it.
    pub fn id(&self) -> WatchId {
        self.id
    }

    /// Whether to try a read.
    pub fn is_readable(&self) -> bool {
        self.readiness.readable
    }

    /// Whether to try a write.
    pub fn is_writable(&self) -> bool {
        self.readiness.writable
    }

    /// Whether the peer has closed, or has stopped sending. There may be data still to read.
    /// This is a hint, which not every system gives.
    pub fn is_hangup(&self) -> bool {
        self.readiness.hangup
    }

    /// Whether an error is pending. This is a hint, which not every system gives.
    pub fn is_error(&self) -> bool {
        self.readiness.error
    }
}

/// A loop's poller and its table of watches, which this keeps in step.
///
/// A descriptor leaves the poller before its object is dropped. An event that was collected for a watch
/// is delivered only if that watch still exists, and still wants it.
pub(super) struct Watches {
    poller: Poller,
    table: Registry<Watch>,
    /// The number of the current [sweep](Self::begin_sweep).
    sweep: u32,
}

pub(super) struct Watch {
    target: Target,
    /// What the poller has been asked for.
    interest: Interest,
    /// What the callback is told of: `interest`, or nothing once a one-shot watch has fired.
    listening: Interest,
    /// The last sweep in which the watch was reported, or made.
    sweep: u32,
    /// `None` while the callback runs.
    watcher: Option<Box<dyn Watcher>>,
}

/// A watched object and its callback, with their types erased.
pub(super) trait Watcher: Named {
    /// Calls the callback. Returns whether to keep the watch.
    fn notify(&mut self, cx: &mut Context, event: Event) -> AfterPanic;
    fn io(&self) -> &dyn Any;
    fn into_io(self: Box<Self>) -> Box<dyn Any>;
}

struct Watched<T, F> {
    io: T,
    f: F,
}

// Adding, changing and removing watches.
impl Watches {
    pub(super) fn new(poller: Poller) -> Watches {
        Watches { poller, table: Registry::default(), sweep: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// A copy of all the ids, so that watches can be removed while those are visited.
    pub(super) fn ids(&self) -> Vec<WatchId> {
        self.table.keys().into_iter().map(WatchId).collect()
    }

    /// Watches `target`, which `io` must keep open.
    pub(super) fn add<T: 'static>(
        &mut self,
        shared: &Shared,
        target: Target,
        io: T,
        interest: Interest,
        f: impl FnMut(&mut Context, &T, Event) + 'static,
    ) -> Result<WatchId, WatchError<T>> {
        if let Err(error) = shared.refuse_if_inherited() {
            return Err(WatchError { error, io });
        }
        // The poller needs the key, and a failure must hand `io` back, so the watcher is put in last.
        let watch =
            Watch { target, interest, listening: interest, sweep: self.sweep, watcher: None };
        let key = self.table.insert(next_serial(), watch);
        if let Err(error) = self.poller.add(target, Token(key.digest()), interest) {
            self.table.remove(key);
            return Err(WatchError { error, io });
        }
        if let Some(watch) = self.table.get_mut(key) {
            watch.watcher = Some(Box::new(Watched { io, f }));
        }
        shared.counters.watches.set(self.table.len());
        Ok(WatchId(key))
    }

    /// Changes a watch's interest. It makes no system call if that would change nothing.
    #[inline]
    pub(super) fn modify(
        &mut self,
        shared: &Shared,
        id: WatchId,
        interest: Interest,
    ) -> io::Result<()> {
        shared.refuse_if_inherited()?;
        let Some(watch) = self.table.get_mut(id.0) else {
            return Err(io::Error::new(io::ErrorKind::NotFound, "this loop has no such watch"));
        };
        let rearms = interest.trigger() != Trigger::Level && !interest.is_paused();
        if interest != watch.interest || rearms {
            self.poller.modify(watch.target, Token(id.0.digest()), interest)?;
            watch.interest = interest;
            watch.listening = interest;
        }
        Ok(())
    }

    /// Takes a watch out of the table and the poller. Dropping the result runs the user's destructors.
    pub(super) fn remove(&mut self, shared: &Shared, id: WatchId) -> Option<Watch> {
        let watch = self.table.remove(id.0)?;
        shared.counters.watches.set(self.table.len());
        // A forked child shares its parent's poller, so there this would remove the parent's watch.
        if !shared.is_inherited()
            && let Err(error) = self.poller.delete(watch.target)
        {
            tracing::warn!(event_loop = shared.name, %error, "cannot deregister a descriptor");
        }
        Some(watch)
    }

    /// Removes a watch and returns its object, if that is a `T` and is not on loan to its callback.
    pub(super) fn take_object<T: 'static>(&mut self, shared: &Shared, id: WatchId) -> Option<T> {
        let watcher = self.table.get_mut(id.0)?.watcher.as_ref()?;
        if !watcher.io().is::<T>() {
            return None;
        }
        let watcher = self.remove(shared, id)?.watcher?;
        watcher.into_io().downcast().ok().map(|io| *io)
    }
}

// Collecting events, and delivering them. An event is known by its index in the latest collection.
impl Watches {
    /// Collects the events that are ready, after waiting as `wait` says. Returns how many there are.
    #[inline]
    pub(super) fn collect(&mut self, wait: Wait) -> io::Result<usize> {
        self.poller.wait(wait)
    }

    /// Returns something that ends a wait of [`collect`](Self::collect), from any thread.
    pub(super) fn waker(&self) -> Waker {
        self.poller.waker()
    }

    /// The system's poller, or `None` in a simulation.
    #[inline]
    pub(super) fn system_poller(&mut self) -> Option<&mut sys::Poller> {
        self.poller.system()
    }

    /// Starts to fetch an event's callback into the cache. With many watches each event misses the cache,
    /// and this overlaps that miss with the event before.
    #[inline]
    pub(super) fn prefetch(&mut self, index: usize) {
        let (token, _) = self.poller.event(index);
        if let Some((_, Watch { watcher: Some(watcher), .. })) = self.table.find(token.0) {
            prefetch(&**watcher);
        }
    }

    /// Takes out the callback that should be told of an event. Returns `None` if an earlier callback has
    /// removed the watch, or has changed it so that the event is not wanted.
    #[inline(always)]
    pub(super) fn lend(&mut self, index: usize) -> Option<(Box<dyn Watcher>, Event)> {
        let (token, readiness) = self.poller.event(index);
        let (key, watch) = self.table.find(token.0)?;
        let readiness = readiness.answering(watch.listening)?;
        debug_assert!(watch.watcher.is_some(), "a watch's callback was lent and not given back");
        let watcher = watch.watcher.take()?;
        if watch.interest.trigger() == Trigger::Oneshot {
            watch.listening = Interest::NONE;
        }
        Some((watcher, Event { id: WatchId(key), readiness }))
    }

    /// Puts back what [`lend`](Self::lend) took out. Fails if the callback has removed its own watch.
    #[inline(always)]
    pub(super) fn give_back(
        &mut self,
        id: WatchId,
        watcher: Box<dyn Watcher>,
    ) -> Result<(), Box<dyn Watcher>> {
        let Some(watch) = self.table.get_mut(id.0) else { return Err(watcher) };
        watch.watcher = Some(watcher);
        Ok(())
    }

    /// Begins a *sweep*, which lasts until every descriptor that is ready now has been reported. That can
    /// take several collections, since each has room for only so many events.
    pub(super) fn begin_sweep(&mut self) {
        self.sweep = self.sweep.wrapping_add(1);
    }

    /// Counts the `events` just collected towards the sweep, and returns whether they complete it.
    ///
    /// The poller reports ready descriptors in rotation. So it has reported them all once a collection had
    /// room to spare, or once any descriptor comes round again.
    pub(super) fn advance_sweep(&mut self, events: usize) -> bool {
        if self.is_empty() || self.poller.saw_all() {
            return true;
        }
        for index in 0..events {
            let (token, _) = self.poller.event(index);
            if let Some((_, watch)) = self.table.find(token.0)
                && mem::replace(&mut watch.sweep, self.sweep) == self.sweep
            {
                return true;
            }
        }
        false
    }
}

impl<T: 'static, F: FnMut(&mut Context, &T, Event)> Watcher for Watched<T, F> {
    fn notify(&mut self, cx: &mut Context, event: Event) -> AfterPanic {
        let ends = PanicEnds::Watch(event.id);
        cx.run_or_ask_hook(SpanKind::Watch, ends, type_name::<F>, |cx| {
            (self.f)(cx, &self.io, event)
        })
    }

    fn io(&self) -> &dyn Any {
        &self.io
    }

    fn into_io(self: Box<Self>) -> Box<dyn Any> {
        Box::new(self.io)
    }
}

impl<T, F> Named for Watched<T, F> {
    fn name(&self) -> &'static str {
        type_name::<F>()
    }
}
