//! Subscribing, and the handle that keeps a subscriber subscribed.

use std::any::type_name_of_val;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use super::channel::Channel;
use super::delivery::{Delivery, Demand, WhenSlow};
use super::hub::Hub;
use super::lag::Lag;
use super::reader::Reader;
use super::subscriber::{Portion, Subscriber};
use crate::Context;

/// Keeps a subscriber's callback subscribed. **Dropping it unsubscribes.**
///
/// It comes from [`Channel::subscribe`], stays on that loop's thread, and is not `Send`. Store it
/// beside whatever the items are for, such as a viewer's session.
///
/// For backpressure, return [`Demand::Pause`] from the callback, and call [`resume`](Self::resume)
/// when there is room again. The publisher does not wait meanwhile, so after a long pause the
/// subscriber is treated as [slow](WhenSlow).
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use punctual::broadcast::{Delivery, Demand, Publisher, WhenSlow};
///
/// let mut publisher = Publisher::new();
/// publisher.send("one");
/// publisher.send("two");
///
/// let mut event_loop = punctual::EventLoop::builder().virtual_time().build()?;
/// let (seen, items) = std::sync::mpsc::channel();
/// let channel = publisher.channel();
/// let subscription = channel.subscribe(&mut event_loop, WhenSlow::Skip, move |_, delivery| {
///     if let Delivery::Item(&item) = delivery {
///         _ = seen.send(item);
///     }
///     Demand::Pause
/// });
/// let mut run_for_a_second = || {
///     event_loop.run_after(Duration::from_secs(1), |cx| cx.stop());
///     event_loop.run()
/// };
///
/// run_for_a_second()?;
/// assert!(items.try_iter().eq(["one"]));
/// subscription.resume();
/// run_for_a_second()?;
/// assert!(items.try_iter().eq(["two"]));
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "dropping it unsubscribes"]
pub struct Subscription<T: 'static> {
    hub: Rc<Hub<T>>,
    subscriber: Rc<Subscriber<T>>,
}

impl<T: 'static> Channel<T> {
    /// Calls `f` on this loop with each item, from the stream's
    /// [starting point](super#where-a-subscriber-starts). The first call comes after this returns.
    ///
    /// Items that are waiting come one after another, and what `f` sends to a connection for them shares
    /// a write. Timers still fire between the calls.
    ///
    /// A panic in `f` ends this subscription only. After its last call, `f` is dropped.
    ///
    /// Since waiting items share a write, a loop that falls behind does less work for each, and catches up.
    /// An item with none behind it leaves at once.
    pub fn subscribe(
        &self,
        cx: &mut Context,
        when_slow: WhenSlow,
        mut f: impl FnMut(&mut Context, Delivery<'_, T>) -> Demand + 'static,
    ) -> Subscription<T> {
        let reader = Reader::new(&self.extent(), when_slow, cx.now());
        let name = type_name_of_val(&f);
        let subscriber =
            Subscriber::new(reader, Portion::One, name, move |cx, delivery, _| f(cx, delivery));
        Subscription::start(cx, self, subscriber)
    }
}

impl<T> Subscription<T> {
    /// Undoes [`Demand::Pause`].
    pub fn resume(&self) {
        if self.subscriber.demand.get() == Demand::Pause {
            self.subscriber.demand.set(Demand::More);
            self.hub.serve_soon(&self.subscriber);
        }
    }

    /// How far the subscriber is behind the publisher. It is zero once the subscription has ended.
    pub fn lag(&self) -> Lag {
        self.hub.lag(&self.subscriber)
    }

    /// Treats the subscriber as [slow](WhenSlow) once its next item has waited for longer than `limit`.
    /// The default is `Duration::MAX`, which is no limit.
    ///
    /// The wait counts from when the item was published, or from when the subscriber joined or last
    /// skipped if that is later. So an old key item does not make a new subscriber slow. A subscriber that
    /// is to skip, and has no key item ahead of it, goes on until one comes.
    pub fn set_max_lag(&self, limit: Duration) {
        self.subscriber.reader.borrow_mut().max_lag = (limit != Duration::MAX).then_some(limit);
        self.hub.serve_soon(&self.subscriber);
    }

    /// Skips to the latest key item, or to the newest item if the stream has had no key, whatever the
    /// subscriber's [`WhenSlow`]. Its next delivery is then [`Skipped`](Delivery::Skipped). A paused
    /// subscriber skips when it resumes, to the item that is the latest by then.
    ///
    /// It does nothing if there is no such item ahead of the subscriber's next.
    pub fn skip_to_latest(&self) {
        self.hub.look_at_channel();
        self.subscriber.reader.borrow_mut().ask_to_skip(&self.hub.extent());
        self.hub.serve_soon(&self.subscriber);
    }

    pub(super) fn start(
        cx: &mut Context,
        channel: &Channel<T>,
        subscriber: Subscriber<T>,
    ) -> Subscription<T> {
        let subscriber = Rc::new(subscriber);
        let hub = Hub::of(cx, channel);
        hub.add(&subscriber);
        Subscription { hub, subscriber }
    }

    #[cfg(feature = "net")]
    pub(super) fn pause(&self) {
        if self.subscriber.demand.get() == Demand::More {
            self.subscriber.demand.set(Demand::Pause);
        }
    }

    #[cfg(feature = "net")]
    pub(super) fn reader(&self) -> Reader {
        *self.subscriber.reader.borrow()
    }
}

impl<T> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.hub.remove(&self.subscriber);
        drop(self.subscriber.take_callback());
    }
}

impl<T> fmt::Debug for Subscription<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("demand", &self.subscriber.demand.get()).finish()
    }
}
