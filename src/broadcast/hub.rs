//! One loop's subscribers to one channel.
//!
//! The channel wakes the hub, not each subscriber. The hub then *sweeps* its table: it puts each subscriber
//! in a queue, and serves that queue with one delivery in each step, so that timers can fire in between.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::cache::{Extent, Position};
use super::channel::Channel;
use super::delivery::{Delivery, Demand};
use super::subscriber::{Due, Subscriber};
use crate::collections::Deque;
use crate::event_loop::layer::LayerState;
use crate::{Context, LocalHandle};

/// How many items are fetched at once, and how many one subscriber gets before the next is served.
const BATCH: usize = 64;

/// A hub is kept alive by its subscriptions, and by the callback with which it waits for its channel.
pub(super) struct Hub<T> {
    channel: Channel<T>,
    local: LocalHandle,
    /// The keys rise in the order of joining.
    subscribers: RefCell<BTreeMap<u64, Rc<Subscriber<T>>>>,
    next_key: Cell<u64>,
    /// The key from which the sweep goes on. `None` if no sweep is in progress.
    sweep_from: Cell<Option<u64>>,
    /// The channel has changed since the last sweep began.
    needs_sweep: Cell<bool>,
    /// Subscribers that may be due a delivery.
    queue: RefCell<Deque<Rc<Subscriber<T>>>>,
    /// `serve_all` is working through the queue, or has been deferred to do so.
    is_serving: Cell<bool>,
    /// The channel's extent when the hub last looked.
    extent: Cell<Extent>,
    fetched: RefCell<Fetched<T>>,
}

/// Consecutive items from the channel. Subscribers that are at the same place share them, and so take the
/// channel's lock only once between them.
struct Fetched<T> {
    first: Position,
    items: Vec<Arc<T>>,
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
            local: cx.local_handle(),
            subscribers: RefCell::default(),
            next_key: Cell::new(0),
            sweep_from: Cell::new(None),
            needs_sweep: Cell::new(false),
            queue: RefCell::default(),
            is_serving: Cell::new(false),
            extent: Cell::new(channel.extent()),
            fetched: RefCell::new(Fetched { first: 0, items: Vec::new() }),
        });
        hubs.by_channel.borrow_mut().insert(channel.identity(), Rc::downgrade(&hub));
        Rc::clone(&hub).wait_for_change(cx);
        hub
    }

    pub(super) fn add(self: &Rc<Self>, subscriber: &Rc<Subscriber<T>>) {
        let key = self.next_key.get();
        self.next_key.set(key + 1);
        subscriber.key.set(key);
        self.subscribers.borrow_mut().insert(key, Rc::clone(subscriber));
        self.channel.change_count(|count| count + 1);
        // With a stale extent, a subscriber that must wait for the next key item could start at an old one.
        self.extent.set(self.channel.extent());
        self.serve_soon(subscriber);
    }

    /// Unsubscribes `subscriber`, unless that has been done already.
    pub(super) fn remove(&self, subscriber: &Subscriber<T>) {
        if subscriber.demand.get() == Demand::Stop {
            return;
        }
        subscriber.demand.set(Demand::Stop);
        let removed = self.subscribers.borrow_mut().remove(&subscriber.key.get());
        debug_assert!(removed.is_some(), "a subscriber is in the table until it stops");
        self.channel.change_count(|count| count - 1);
    }

    pub(super) fn serve_soon(self: &Rc<Self>, subscriber: &Rc<Subscriber<T>>) {
        self.enqueue(subscriber);
        if !self.is_serving.get() {
            self.is_serving.set(true);
            let hub = Rc::clone(self);
            // An error means that the loop is gone.
            _ = self.local.defer(move |cx| hub.serve_all(cx));
        }
    }

    /// Asks the channel to call `on_change` at its next change.
    fn wait_for_change(self: Rc<Self>, cx: &mut Context) {
        let channel = self.channel.clone();
        let seen = self.extent.get();
        let reply = cx.on_notice(move |cx, notice| self.on_change(cx, notice.is_ok()));
        channel.wake_after(seen, reply);
    }

    /// `was_notified` is false if the loop has given up on the wait, because it is shutting down.
    fn on_change(self: Rc<Self>, cx: &mut Context, was_notified: bool) {
        self.extent.set(self.channel.extent());
        self.needs_sweep.set(true);
        if was_notified && !self.extent.get().has_ended && !self.subscribers.borrow().is_empty() {
            Rc::clone(&self).wait_for_change(cx);
        } else if let Some(hubs) = cx.existing_layer::<Hubs<T>>() {
            // This hub waits no more, so a later subscriber needs a new one.
            hubs.by_channel.borrow_mut().remove(&self.channel.identity());
        }
        if !self.is_serving.get() {
            self.is_serving.set(true);
            self.serve_all(cx);
        }
    }

    fn enqueue(&self, subscriber: &Rc<Subscriber<T>>) {
        if !subscriber.is_queued.get() {
            subscriber.is_queued.set(true);
            self.queue.borrow_mut().push_back(Rc::clone(subscriber));
        }
    }

    /// Makes one delivery in each step, until no subscriber is due any.
    fn serve_all(self: Rc<Self>, cx: &mut Context) {
        debug_assert!(self.is_serving.get(), "two callers could serve the queue at once");
        // The subscriber that is partway through its batch, and how many deliveries it has had.
        let mut current = None;
        cx.run_in_steps(move |cx| {
            let next = current.take().or_else(|| Some((self.dequeue()?, 0)));
            let Some((subscriber, served)) = next else {
                self.is_serving.set(false);
                self.fetched.borrow_mut().items.clear();
                return ControlFlow::Break(());
            };
            match cx.contain(|cx| self.serve(cx, &subscriber)) {
                Some(true) if served + 1 < BATCH => current = Some((subscriber, served + 1)),
                Some(true) => self.enqueue(&subscriber),
                // This may be the last reference, and the callback's destructor may panic.
                Some(false) | None => _ = cx.contain(|_| drop(subscriber)),
            }
            ControlFlow::Continue(())
        });
    }

    fn dequeue(&self) -> Option<Rc<Subscriber<T>>> {
        self.advance_sweep();
        let subscriber = self.queue.borrow_mut().pop_front()?;
        subscriber.is_queued.set(false);
        Some(subscriber)
    }

    /// Queues the sweep's next subscriber, and starts a new sweep if one is needed. Queueing all the
    /// subscribers at once could take long enough to make a timer late.
    fn advance_sweep(&self) {
        loop {
            let from = match self.sweep_from.get() {
                Some(from) => from,
                None if self.needs_sweep.get() => {
                    self.needs_sweep.set(false);
                    0
                }
                None => return,
            };
            match self.subscribers.borrow().range(from..).next() {
                Some((key, subscriber)) => {
                    self.sweep_from.set(Some(key + 1));
                    self.enqueue(subscriber);
                    return;
                }
                None => self.sweep_from.set(None),
            }
        }
    }

    /// Makes at most one delivery to a subscriber. Returns whether it may be due another.
    fn serve(&self, cx: &mut Context, subscriber: &Subscriber<T>) -> bool {
        if subscriber.demand.get() == Demand::Stop {
            return false;
        }
        let item;
        let delivery = match subscriber.due(self.extent.get()) {
            Due::Nothing => return false,
            Due::Item(position) => {
                // If the item has just been evicted, the next call sees that in the new extent.
                let Some(found) = self.item_at(position) else { return true };
                subscriber.advance_to(position + 1);
                item = found;
                Delivery::Item(&*item)
            }
            Due::Skipped { count, to } => {
                subscriber.advance_to(to);
                Delivery::Skipped(count)
            }
            Due::Dropped => Delivery::Dropped,
            Due::Ended => Delivery::Ended,
        };
        if matches!(delivery, Delivery::Dropped | Delivery::Ended) {
            self.remove(subscriber);
        }
        let demand = subscriber.callback.borrow_mut()(cx, delivery);
        match demand {
            Demand::More => {}
            // The callback may have dropped its own subscription, which a pause must not undo.
            Demand::Pause if subscriber.demand.get() == Demand::More => {
                subscriber.demand.set(Demand::Pause);
            }
            Demand::Pause | Demand::Stop => self.remove(subscriber),
        }
        if subscriber.demand.get() == Demand::Stop {
            // What the callback holds need not wait for the subscription to be dropped.
            cx.contain(|_| drop(subscriber.callback.replace(Box::new(|_, _| Demand::Stop))));
        }
        true
    }

    /// Returns `None` if the channel no longer keeps the item.
    fn item_at(&self, position: Position) -> Option<Arc<T>> {
        let Fetched { first, items } = &mut *self.fetched.borrow_mut();
        if !(*first..*first + items.len() as u64).contains(&position) {
            items.clear();
            *first = position;
            self.extent.set(self.channel.read(position, BATCH, items));
        }
        items.get((position - *first) as usize).cloned()
    }
}
