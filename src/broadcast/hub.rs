//! One loop's subscribers to one channel.
//!
//! The hub waits for its channel on behalf of them all. It gives each subscriber its waiting items in a
//! *run*, so that what the subscriber sends shares a write. It makes one delivery in each step, so that
//! timers can fire in between.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cache::{Entry, Extent};
use super::channel::{Channel, HubKey};
use super::delivery::{Delivery, Demand};
use super::lag::{Census, Lag, Position};
use super::reader::Due;
use super::roster::Roster;
use super::subscriber::{Portion, Subscriber};
use crate::event_loop::layer::{LayerState, Run};
use crate::{Context, LocalHandle, Precision, TimerId};

/// How many items are fetched at once, and how many one subscriber gets before the next is served.
const MAX_RUN: usize = 256;
/// The most bytes in a portion of several items.
const ONE_WRITE: usize = 64 << 10;
/// How late a paused subscriber may be dropped for its lag.
const LAG_SLACK: Duration = Duration::from_millis(1);

/// A hub is kept alive by its subscriptions, and by the callback with which it waits for its channel.
pub(super) struct Hub<T> {
    channel: Channel<T>,
    key: HubKey,
    local: LocalHandle,
    subscribers: Cell<usize>,
    roster: RefCell<Roster<T>>,
    census: RefCell<Census>,
    /// `serve_all` is working through the roster, or has been deferred to do so.
    is_serving: Cell<bool>,
    run: Rc<Run>,
    /// The channel's extent when the hub last looked.
    extent: RefCell<Extent>,
    fetched: RefCell<Fetched<T>>,
    /// Starts a sweep when the first paused subscriber passes its limit on lag.
    lag_timer: Cell<Option<(Instant, TimerId)>>,
}

/// Consecutive items from the channel. Subscribers that are at the same place share them, and so take the
/// channel's lock only once between them.
struct Fetched<T> {
    first: Position,
    entries: Vec<Entry<Arc<T>>>,
}

/// What the hub knows of, behind one delivery.
#[derive(Clone, Copy, PartialEq, Eq)]
enum After {
    MoreItems,
    Nothing,
}

/// What `serve_all` does in its next step.
enum Step<T> {
    NextSubscriber,
    /// Goes on with a run, which has had this many deliveries.
    Continue(Rc<Subscriber<T>>, usize),
    FlushRun,
}

/// A loop's hubs for items of type `T`, by their channel's identity.
struct Hubs<T> {
    by_channel: RefCell<BTreeMap<*const (), Weak<Hub<T>>>>,
}

impl<T: 'static> LayerState for Hubs<T> {
    fn new(_: &mut Context, _: &Weak<Hubs<T>>) -> Hubs<T> {
        Hubs { by_channel: RefCell::default() }
    }
}

impl<T> Fetched<T> {
    /// Those from `position` on. There are none if the item at `position` is not among them.
    #[inline]
    fn from(&self, position: Position) -> &[Entry<Arc<T>>] {
        let index = position.checked_sub(self.first).and_then(|index| usize::try_from(index).ok());
        index.and_then(|index| self.entries.get(index..)).unwrap_or_default()
    }
}

/// How many of `entries` make a portion. The first always belongs to it.
#[inline]
fn portion_len<T>(entries: &[Entry<T>], portion: Portion) -> usize {
    let mut total = 0_usize;
    let fits = |entry: &&Entry<T>| {
        total = total.saturating_add(entry.size);
        portion == Portion::OneWrite && total <= ONE_WRITE
    };
    entries.iter().take_while(fits).count().max(1).min(entries.len())
}

// Joining and leaving.
impl<T: 'static> Hub<T> {
    /// This loop's hub for `channel`, which is created if there is none.
    pub(super) fn of(cx: &mut Context, channel: &Channel<T>) -> Rc<Hub<T>> {
        let hubs = cx.layer::<Hubs<T>>();
        let existing = hubs.by_channel.borrow().get(&channel.identity()).and_then(Weak::upgrade);
        if let Some(hub) = existing {
            return hub;
        }
        let hub = Rc::new(Hub {
            channel: channel.clone(),
            key: channel.add_hub(&cx.handle()),
            local: cx.local_handle(),
            subscribers: Cell::new(0),
            roster: RefCell::default(),
            census: RefCell::default(),
            is_serving: Cell::new(false),
            run: Rc::default(),
            extent: RefCell::new(channel.extent()),
            fetched: RefCell::new(Fetched { first: 0, entries: Vec::new() }),
            lag_timer: Cell::new(None),
        });
        hubs.by_channel.borrow_mut().insert(channel.identity(), Rc::downgrade(&hub));
        Rc::clone(&hub).wait_for_change(cx);
        hub
    }

    pub(super) fn add(self: &Rc<Self>, subscriber: &Rc<Subscriber<T>>) {
        self.subscribers.update(|count| count + 1);
        self.channel.change_count(|count| count + 1);
        // The subscriber may be further on than the hub has seen.
        self.look_at_channel();
        self.recount(subscriber);
        self.serve_soon(subscriber);
    }

    /// Unsubscribes `subscriber`, unless that has been done already.
    pub(super) fn remove(self: &Rc<Self>, subscriber: &Subscriber<T>) {
        if subscriber.demand.replace(Demand::Stop) == Demand::Stop {
            return;
        }
        self.subscribers.update(|count| count - 1);
        self.channel.change_count(|count| count - 1);
        self.recount(subscriber);
        if self.roster.borrow().is_mostly_stopped(self.subscribers.get()) {
            self.roster.borrow_mut().request_sweep();
            self.start_serving_soon();
        }
    }

    pub(super) fn serve_soon(self: &Rc<Self>, subscriber: &Rc<Subscriber<T>>) {
        self.roster.borrow_mut().enqueue(Rc::clone(subscriber));
        self.start_serving_soon();
    }

    fn start_serving_soon(self: &Rc<Self>) {
        if !self.is_serving.replace(true) {
            let hub = Rc::clone(self);
            // An error means that the loop is gone.
            _ = self.local.defer(move |cx| hub.serve_all(cx));
        }
    }
}

// Following the channel.
impl<T: 'static> Hub<T> {
    pub(super) fn look_at_channel(&self) {
        self.extent.replace(self.channel.extent());
    }

    pub(super) fn extent(&self) -> Extent {
        *self.extent.borrow()
    }

    /// Asks the channel to call `on_change` at its next change.
    fn wait_for_change(self: Rc<Self>, cx: &mut Context) {
        let channel = self.channel.clone();
        let seen = self.extent();
        let reply = cx.on_notice(move |cx, notice| self.on_change(cx, notice.is_ok()));
        channel.wake_after(&seen, reply);
    }

    /// `was_notified` is false if the loop has given up on the wait, because it is shutting down.
    fn on_change(self: Rc<Self>, cx: &mut Context, was_notified: bool) {
        self.look_at_channel();
        if was_notified && !self.extent.borrow().has_ended && self.subscribers.get() > 0 {
            Rc::clone(&self).wait_for_change(cx);
        } else if let Some(hubs) = cx.existing_layer::<Hubs<T>>() {
            // This hub waits no more, so a later subscriber needs a new one.
            hubs.by_channel.borrow_mut().remove(&self.channel.identity());
        }
        self.sweep(cx);
    }

    fn sweep(self: Rc<Self>, cx: &mut Context) {
        self.roster.borrow_mut().request_sweep();
        if !self.is_serving.replace(true) {
            self.serve_all(cx);
        }
    }

    /// The items of one portion, from `position`. There are none if the channel no longer keeps the first.
    #[inline]
    fn portion_at(&self, position: Position, portion: Portion) -> Ref<'_, [Entry<Arc<T>>]> {
        if self.fetched.borrow().from(position).is_empty() {
            let Fetched { first, entries } = &mut *self.fetched.borrow_mut();
            entries.clear();
            *first = position;
            self.extent.replace(self.channel.read(position, MAX_RUN, entries));
        }
        Ref::map(self.fetched.borrow(), |fetched| {
            let entries = fetched.from(position);
            &entries[..portion_len(entries, portion)]
        })
    }
}

// Lag.
impl<T: 'static> Hub<T> {
    pub(super) fn lag(&self, subscriber: &Subscriber<T>) -> Lag {
        match subscriber.reader.borrow().progress() {
            Some(progress) if subscriber.demand.get() != Demand::Stop => self.channel.lag(progress),
            _ => Lag::default(),
        }
    }

    /// Brings the census up to date for one subscriber, and tells the channel if the slowest has changed.
    fn recount(&self, subscriber: &Subscriber<T>) {
        let has_stopped = subscriber.demand.get() == Demand::Stop;
        let now_at = subscriber.reader.borrow().progress().filter(|_| !has_stopped);
        let was_at = subscriber.counted_at.replace(now_at);
        if was_at == now_at {
            return;
        }
        let mut census = self.census.borrow_mut();
        let slowest = census.slowest();
        if let Some(progress) = now_at {
            census.add(progress);
        }
        if let Some(progress) = was_at {
            census.remove(progress);
        }
        if census.slowest() != slowest {
            self.channel.set_slowest(self.key, census.slowest());
        }
    }

    /// Has a sweep begin once `deadline` has passed, unless one is to begin sooner.
    fn sweep_after(self: &Rc<Self>, cx: &mut Context, deadline: Instant) {
        if self.lag_timer.get().is_some_and(|(armed, _)| armed <= deadline) {
            return;
        }
        let Some(passed) = deadline.checked_add(Duration::from_nanos(1)) else { return };
        let hub = Rc::downgrade(self);
        let timer = cx.timer().precision(Precision::Within(LAG_SLACK)).at(passed, move |cx| {
            if let Some(hub) = hub.upgrade() {
                hub.lag_timer.set(None);
                hub.sweep(cx);
            }
        });
        if let Some((_, later)) = self.lag_timer.replace(Some((deadline, timer))) {
            cx.cancel(later);
        }
    }
}

// Serving.
impl<T: 'static> Hub<T> {
    /// Makes one delivery or one flush in each step, until no subscriber is due anything.
    fn serve_all(self: Rc<Self>, cx: &mut Context) {
        debug_assert!(self.is_serving.get(), "two callers could serve the queue at once");
        let mut next = Step::NextSubscriber;
        cx.run_in_steps(move |cx| {
            let (subscriber, served) = match std::mem::replace(&mut next, Step::FlushRun) {
                Step::Continue(subscriber, served) => (subscriber, served),
                Step::FlushRun if cx.flush_run(&self.run) => return ControlFlow::Continue(()),
                Step::FlushRun | Step::NextSubscriber => {
                    let Some(subscriber) = self.roster.borrow_mut().next() else {
                        self.is_serving.set(false);
                        self.fetched.borrow_mut().entries.clear();
                        return ControlFlow::Break(());
                    };
                    (subscriber, 0)
                }
            };
            // The hub may hold the last reference to an item, whose destructor may panic.
            let after = cx.contain(|cx| self.serve(cx, &subscriber, served));
            match after.unwrap_or(After::MoreItems) {
                After::MoreItems if served + 1 < MAX_RUN => {
                    next = Step::Continue(subscriber, served + 1);
                }
                After::MoreItems => {
                    self.recount(&subscriber);
                    self.roster.borrow_mut().enqueue(subscriber);
                }
                After::Nothing => self.put_aside(cx, subscriber),
            }
            ControlFlow::Continue(())
        });
    }

    /// Makes at most one delivery to a subscriber, which has had `served` in this run. Returns whether it may
    /// be due another.
    #[inline]
    fn serve(
        self: &Rc<Self>,
        cx: &mut Context,
        subscriber: &Subscriber<T>,
        served: usize,
    ) -> After {
        if subscriber.demand.get() == Demand::Stop {
            return After::Nothing;
        }
        let entries;
        let mut items: &[Entry<Arc<T>>] = &[];
        let delivery = match self.due(cx, subscriber) {
            Due::Nothing => return After::Nothing,
            Due::Item(next) => {
                entries = self.portion_at(next.position, subscriber.portion);
                // If the item has just been evicted, the next call sees that in the new extent.
                let Some((first, others)) = entries.split_first() else { return After::MoreItems };
                let end = entries.iter().fold(next, |mark, entry| mark.after(entry.size));
                subscriber.reader.borrow_mut().advance_to(end);
                items = others;
                Delivery::Item(&*first.item)
            }
            Due::Skipped { count, to } => {
                subscriber.reader.borrow_mut().skip_to(to, cx.now());
                Delivery::Skipped(count)
            }
            Due::Dropped => Delivery::Dropped,
            Due::Ended => Delivery::Ended,
        };
        if matches!(delivery, Delivery::Dropped | Delivery::Ended) {
            self.remove(subscriber);
        }
        let is_behind = subscriber.reader.borrow().is_behind(&self.extent.borrow());
        let after = if is_behind { After::MoreItems } else { After::Nothing };
        let call = |cx: &mut Context| subscriber.callback.borrow_mut()(cx, delivery, items);
        // What a lone delivery sends leaves at once.
        let is_lone = served == 0 && after == After::Nothing;
        let demand = if is_lone { call(cx) } else { cx.in_run(&self.run, call) };
        match demand {
            Demand::More => {}
            // The callback may have dropped its own subscription, which a pause must not undo.
            Demand::Pause if subscriber.demand.get() == Demand::More => {
                subscriber.demand.set(Demand::Pause);
            }
            Demand::Pause | Demand::Stop => self.remove(subscriber),
        }
        if self.extent.borrow().has_ended { After::MoreItems } else { after }
    }

    #[inline]
    fn due(&self, cx: &Context, subscriber: &Subscriber<T>) -> Due {
        let demand = subscriber.demand.get();
        let mut reader = subscriber.reader.borrow_mut();
        reader.find_start(&self.extent.borrow());
        let needs_time = demand == Demand::Pause || reader.max_lag.is_some();
        if needs_time
            && reader.is_behind(&self.extent.borrow())
            && let Some(progress) = reader.progress().filter(|it| it.published.is_none())
            && let Some(published) = self.published_at(progress.next.position)
        {
            reader.note_published(published);
        }
        reader.due(demand, &self.extent.borrow(), || cx.now())
    }

    /// Unlike `portion_at`, this fetches nothing, since a paused subscriber wants no items.
    fn published_at(&self, position: Position) -> Option<Instant> {
        match self.fetched.borrow().from(position).first() {
            Some(entry) => Some(entry.published),
            None => self.channel.published_at(position),
        }
    }

    /// Lists a subscriber that is due nothing for the next sweep, unless only the user can change that.
    fn put_aside(self: &Rc<Self>, cx: &mut Context, subscriber: Rc<Subscriber<T>>) {
        let demand = subscriber.demand.get();
        if demand == Demand::Stop {
            // What the callback holds need not wait for the subscription to be dropped.
            cx.contain(|_| drop(subscriber.take_callback()));
            return;
        }
        self.recount(&subscriber);
        if demand == Demand::Pause {
            let reader = *subscriber.reader.borrow();
            let has_noted_time = reader.progress().is_some_and(|it| it.published.is_some());
            if has_noted_time && !reader.drops_when_slow() {
                return;
            }
            if let Some(deadline) = reader.deadline() {
                self.sweep_after(cx, deadline);
            }
        }
        self.roster.borrow_mut().await_sweep(subscriber);
    }
}
