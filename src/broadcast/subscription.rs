//! Subscribing, and the handle that keeps a subscriber subscribed.

use std::any::type_name_of_val;
use std::fmt;
use std::rc::Rc;

use super::channel::Channel;
use super::delivery::{Delivery, Demand, WhenSlow};
use super::hub::Hub;
use super::subscriber::{Callback, Subscriber};
use crate::{Context, PanicEnds};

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
    /// A panic in `f` ends this subscription only. After its last call, `f` is dropped.
    pub fn subscribe(
        &self,
        cx: &mut Context,
        when_slow: WhenSlow,
        mut f: impl FnMut(&mut Context, Delivery<'_, T>) -> Demand + 'static,
    ) -> Subscription<T> {
        let callback: Callback<T> = Box::new(move |cx, delivery| {
            let name = type_name_of_val(&f);
            let deliver = |cx: &mut Context| cx.run_as(name, |cx| f(cx, delivery));
            cx.contain_as(PanicEnds::Subscription, || name, deliver).unwrap_or(Demand::Stop)
        });
        let subscriber = Rc::new(Subscriber::new(self.extent(), when_slow, callback));
        let hub = Hub::of(cx, self);
        hub.add(&subscriber);
        Subscription { hub, subscriber }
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
}

impl<T> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.hub.remove(&self.subscriber);
    }
}

impl<T> fmt::Debug for Subscription<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("demand", &self.subscriber.demand.get()).finish()
    }
}
