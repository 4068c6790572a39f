//! A subscription that belongs to a connection.
//!
//! On each loop that its connection visits, a feed is an ordinary subscription, kept in that loop's
//! [`Feeds`]. The connection holds an [`Attachment`], which ends that subscription, or takes it along.

use std::any::type_name_of_val;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use super::cache::Entry;
use super::channel::Channel;
use super::delivery::{Delivery, Demand, WhenSlow};
use super::lag::{Lag, Mark};
use super::reader::Reader;
use super::subscriber::{Portion, Subscriber};
use super::subscription::Subscription;
use crate::Context;
use crate::event_loop::layer::LayerState;
#[cfg(all(feature = "handover", unix))]
use crate::net::CatchUp;
use crate::net::{Attachment, Bytes, Connection, ConnectionId};

/// A feed that is further behind than this, in bytes, is not caught up for a handover.
#[cfg(all(feature = "handover", unix))]
const MAX_CATCH_UP: u64 = 1 << 20;
/// How often a feed whose stream has ended during a handover looks whether that is over.
const HANDOVER_CHECK: Duration = Duration::from_millis(50);

/// Identifies a subscription that feeds a connection, from [`Channel::feed`] or [`Channel::feed_with`].
///
/// The feed belongs to its connection. It pauses while that [is backed up](Connection::is_backed_up),
/// follows it to another loop, and ends with it. So **dropping this does not stop the feed**, and most
/// sessions need not keep it. Its methods do nothing once the feed has ended, or for another connection.
///
/// When a feed ends, items that still wait in the channel are not sent. A connection can have several
/// feeds. None of them keeps it open, so if peers half-close, give the session an `on_eof` that does not
/// close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FeedId(u64);

/// The feeds of the connections that are on one loop.
#[derive(Default)]
struct Feeds(RefCell<BTreeMap<FeedKey, Rc<dyn LocalFeed>>>);

type FeedKey = (ConnectionId, FeedId);

/// A [`Local`], whatever its types.
trait LocalFeed {
    fn lag(&self) -> Lag;
    fn set_max_lag(&self, limit: Duration);
    fn skip_to_latest(&self);
    fn on_drain(&self);
    /// Unsubscribes, and returns what subscribes again on another loop, at the same place.
    fn leave(&self) -> Option<Arrival>;
    fn end(&self);
    #[cfg(all(feature = "handover", unix))]
    fn catch_up(&self) -> CatchUp;
}

type Arrival = Box<dyn FnOnce(&mut Connection<'_>) + Send>;

/// A feed while it is on one loop.
struct Local<T: 'static, F> {
    plan: Plan<T>,
    /// `None` once the feed has ended here.
    subscription: RefCell<Option<Subscription<T>>>,
    /// `None` once the feed has left.
    callback: RefCell<Option<F>>,
    /// How many more items it delivers whatever the backpressure, since a handover has asked for them.
    owed: Cell<Option<u64>>,
}

/// What stays the same about a feed, on every loop.
struct Plan<T> {
    key: FeedKey,
    channel: Channel<T>,
    portion: Portion,
    /// The callback's name in diagnostics.
    name: &'static str,
}

/// The connection's hold on a feed.
struct Attached {
    key: FeedKey,
    /// `Some` while the connection is between two loops.
    arrival: Option<Arrival>,
}

impl<T: Send + Sync + 'static> Channel<T> {
    /// Sends each item to `conn`, from the stream's [starting point](super#where-a-subscriber-starts).
    ///
    /// When the stream ends, this closes the connection. If the subscriber is
    /// [dropped](WhenSlow::Drop), it aborts the connection, so that the peer knows that it has missed
    /// the rest. Publish [`Bytes`], whose clones share their memory. See [`FeedId`] for the rest.
    ///
    /// ```
    /// use std::io::Read;
    /// use punctual::broadcast::{Channel, Publisher, WhenSlow};
    /// use punctual::net::{Bytes, Connection, Session, TcpServer};
    ///
    /// struct Viewer(Channel<Bytes>);
    ///
    /// impl Session for Viewer {
    ///     fn on_open(&mut self, conn: &mut Connection<'_>) {
    ///         self.0.feed(conn, WhenSlow::Skip);
    ///     }
    ///
    ///     fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
    ///         data.len()
    ///     }
    /// }
    ///
    /// let mut publisher = Publisher::new();
    /// let channel = publisher.channel();
    /// let pool = punctual::Pool::new(1)?;
    /// let server = TcpServer::bind("127.0.0.1:0")?.serve(&pool, move || Viewer(channel.clone()))?;
    /// publisher.send_key(Bytes::from("keyframe, "));
    /// publisher.send(Bytes::from("delta"));
    /// drop(publisher);
    ///
    /// let mut client = std::net::TcpStream::connect(server.local_addr())?;
    /// # client.set_read_timeout(Some(std::time::Duration::from_secs(30)))?;
    /// let mut stream = String::new();
    /// client.read_to_string(&mut stream)?;
    /// assert_eq!(stream, "keyframe, delta");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn feed(&self, conn: &mut Connection<'_>, when_slow: WhenSlow) -> FeedId
    where
        T: Clone + Into<Bytes>,
    {
        let send = |conn: &mut Connection<'_>,
                    delivery: Delivery<'_, T>,
                    more: &[Entry<Arc<T>>]| {
            match delivery {
                Delivery::Item(item) if more.is_empty() => _ = conn.send_bytes(item.clone().into()),
                Delivery::Item(first) => {
                    let items = [first].into_iter().chain(more.iter().map(|entry| &*entry.item));
                    conn.send_all(items.map(|item| item.clone().into()));
                }
                Delivery::Skipped(_) => {}
                Delivery::Dropped => conn.abort(),
                Delivery::Ended => conn.close(),
            }
        };
        self.start_feed(conn, when_slow, Portion::OneWrite, type_name_of_val(&send), send)
    }

    /// Like [`feed`](Self::feed), but `f` decides what each delivery sends, and whether the last one closes
    /// the connection. It moves with the connection, which is why it must be `Send`. A panic in it closes
    /// the connection with [`Panicked`](crate::net::CloseReason::Panicked).
    ///
    /// With a merge delay, call [`flush`](Connection::flush) in `f` after an item that should not wait.
    pub fn feed_with(
        &self,
        conn: &mut Connection<'_>,
        when_slow: WhenSlow,
        mut f: impl FnMut(&mut Connection<'_>, Delivery<'_, T>) + Send + 'static,
    ) -> FeedId {
        let name = type_name_of_val(&f);
        self.start_feed(conn, when_slow, Portion::One, name, move |conn, delivery, _| {
            f(conn, delivery)
        })
    }

    fn start_feed(
        &self,
        conn: &mut Connection<'_>,
        when_slow: WhenSlow,
        portion: Portion,
        name: &'static str,
        f: impl FnMut(&mut Connection<'_>, Delivery<'_, T>, &[Entry<Arc<T>>]) + Send + 'static,
    ) -> FeedId {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let feed = FeedId(crate::platform::next_id(&NEXT));
        let key = (conn.id(), feed);
        let mut extent = self.extent();
        if conn.continues_stream() {
            // The stream's publisher has come to this process too, and has gone on from the first item here.
            extent.start = Some(Mark::default());
        }
        let reader = Reader::new(&extent, when_slow, conn.event_loop().now());
        Local::start(conn, Plan { key, channel: self.clone(), portion, name }, reader, f);
        conn.attach(Box::new(Attached { key, arrival: None }));
        feed
    }
}

impl FeedId {
    /// As [`Subscription::lag`]. What has been sent and is still
    /// [queued](Connection::queued_bytes) is not included.
    ///
    /// With the defaults, that is up to about 256 KiB, and one item or 64 KiB more. On Linux the kernel
    /// holds another 128 KiB, one segment of up to 64 KiB, and what is in flight.
    pub fn lag(self, conn: &mut Connection<'_>) -> Lag {
        self.find(conn).map_or_else(Lag::default, |feed| feed.lag())
    }

    /// As [`Subscription::set_max_lag`].
    pub fn set_max_lag(self, conn: &mut Connection<'_>, limit: Duration) {
        if let Some(feed) = self.find(conn) {
            feed.set_max_lag(limit);
        }
    }

    /// As [`Subscription::skip_to_latest`]. What has been sent stays in the connection's queue.
    pub fn skip_to_latest(self, conn: &mut Connection<'_>) {
        if let Some(feed) = self.find(conn) {
            feed.skip_to_latest();
        }
    }

    /// Ends the feed, and leaves the connection open.
    pub fn stop(self, conn: &mut Connection<'_>) {
        conn.detach(self.0);
        let key = (conn.id(), self);
        Feeds::end(conn.event_loop(), key);
    }

    fn find(self, conn: &mut Connection<'_>) -> Option<Rc<dyn LocalFeed>> {
        let key = (conn.id(), self);
        Feeds::get(conn.event_loop(), key)
    }
}

impl LayerState for Feeds {
    fn new(_: &mut Context, _: &Weak<Feeds>) -> Feeds {
        Feeds::default()
    }
}

impl Feeds {
    fn get(cx: &Context, key: FeedKey) -> Option<Rc<dyn LocalFeed>> {
        cx.existing_layer::<Feeds>()?.0.borrow().get(&key).cloned()
    }

    fn take(cx: &Context, key: FeedKey) -> Option<Rc<dyn LocalFeed>> {
        cx.existing_layer::<Feeds>()?.0.borrow_mut().remove(&key)
    }

    fn end(cx: &Context, key: FeedKey) {
        if let Some(feed) = Feeds::take(cx, key) {
            feed.end();
        }
    }
}

impl<T, F> Local<T, F>
where
    T: Send + Sync + 'static,
    F: FnMut(&mut Connection<'_>, Delivery<'_, T>, &[Entry<Arc<T>>]) + Send + 'static,
{
    fn start(conn: &mut Connection<'_>, plan: Plan<T>, reader: Reader, f: F) {
        let Plan { key, portion, name, .. } = plan;
        let feed = Rc::new(Local {
            plan,
            subscription: RefCell::new(None),
            callback: RefCell::new(Some(f)),
            owed: Cell::new(None),
        });
        let this = Rc::downgrade(&feed);
        let (id, _) = key;
        let deliver = move |cx: &mut Context, delivery: Delivery<'_, T>, more: &[Entry<Arc<T>>]| {
            let Some(feed) = this.upgrade() else { return Demand::Stop };
            id.with_profiled(cx, |conn| feed.deliver(conn, delivery, more)).unwrap_or(Demand::Stop)
        };
        let is_backed_up = conn.is_backed_up();
        let cx = conn.event_loop();
        let subscriber = Subscriber::new(reader, portion, name, deliver);
        let subscription = Subscription::start(cx, &feed.plan.channel, subscriber);
        if is_backed_up {
            subscription.pause();
        }
        feed.subscription.replace(Some(subscription));
        cx.layer::<Feeds>().0.borrow_mut().insert(key, feed);
    }

    #[inline]
    fn deliver(
        &self,
        conn: &mut Connection<'_>,
        delivery: Delivery<'_, T>,
        more: &[Entry<Arc<T>>],
    ) -> Demand {
        if matches!(delivery, Delivery::Ended) && conn.may_be_handed_over() {
            self.end_later(conn);
            return Demand::Stop;
        }
        let is_last = matches!(delivery, Delivery::Dropped | Delivery::Ended);
        if let Some(f) = &mut *self.callback.borrow_mut() {
            conn.contain(|conn| f(conn, delivery, more));
        }
        if is_last || !conn.can_send() {
            let (_, feed) = self.plan.key;
            feed.stop(conn);
            return Demand::Stop;
        }
        let is_owed_more = self.owed.get().is_some_and(|owed| {
            let owed = owed.saturating_sub(1 + more.len() as u64);
            self.owed.set(Some(owed));
            owed > 0
        });
        if conn.is_backed_up() && !is_owed_more { Demand::Pause } else { Demand::More }
    }

    /// The publisher may only have gone to another process, which the connection is to follow. So the feed
    /// subscribes again after a while, and is then told of the end once more.
    #[cold]
    fn end_later(&self, conn: &mut Connection<'_>) {
        let key @ (id, _) = self.plan.key;
        conn.event_loop().run_after(HANDOVER_CHECK, move |cx| {
            if let Some(subscribe) = Feeds::take(cx, key).and_then(|feed| feed.leave()) {
                id.with(cx, subscribe);
            }
        });
    }
}

impl<T, F> LocalFeed for Local<T, F>
where
    T: Send + Sync + 'static,
    F: FnMut(&mut Connection<'_>, Delivery<'_, T>, &[Entry<Arc<T>>]) + Send + 'static,
{
    fn lag(&self) -> Lag {
        self.subscription.borrow().as_ref().map_or_else(Lag::default, Subscription::lag)
    }

    fn set_max_lag(&self, limit: Duration) {
        if let Some(subscription) = &*self.subscription.borrow() {
            subscription.set_max_lag(limit);
        }
    }

    fn skip_to_latest(&self) {
        if let Some(subscription) = &*self.subscription.borrow() {
            subscription.skip_to_latest();
        }
    }

    fn on_drain(&self) {
        if let Some(subscription) = &*self.subscription.borrow() {
            subscription.resume();
        }
    }

    fn leave(&self) -> Option<Arrival> {
        let reader = self.subscription.borrow().as_ref()?.reader();
        let f = self.callback.take()?;
        // The channel must not seem to lose a subscriber, which could make its publisher stop.
        let in_transit = self.plan.channel.count_as_subscriber();
        self.end();
        let plan = Plan { channel: self.plan.channel.clone(), ..self.plan };
        Some(Box::new(move |conn| {
            Local::start(conn, plan, reader, f);
            drop(in_transit);
        }))
    }

    fn end(&self) {
        drop(self.subscription.take());
    }

    /// It waits only for the items that there were at the first call, since more may keep coming.
    #[cfg(all(feature = "handover", unix))]
    fn catch_up(&self) -> CatchUp {
        let subscription = self.subscription.borrow();
        let Some(subscription) =
            subscription.as_ref().filter(|it| it.reader().progress().is_some())
        else {
            return CatchUp::Impossible;
        };
        let lag = subscription.lag();
        let owed = self.owed.take().unwrap_or(lag.items);
        if lag.items == 0 {
            CatchUp::Done
        } else if owed == 0 || lag.bytes > MAX_CATCH_UP {
            CatchUp::Impossible
        } else {
            self.owed.set(Some(owed));
            subscription.resume();
            CatchUp::UnderWay
        }
    }
}

impl Attachment for Attached {
    fn key(&self) -> u64 {
        let (_, feed) = self.key;
        feed.0
    }

    fn on_drain(&mut self, cx: &mut Context) {
        if let Some(feed) = Feeds::get(cx, self.key) {
            feed.on_drain();
        }
    }

    fn on_leave(&mut self, cx: &mut Context) {
        self.arrival = Feeds::take(cx, self.key).and_then(|feed| feed.leave());
    }

    fn on_arrive(&mut self, conn: &mut Connection<'_>) {
        if let Some(arrive) = self.arrival.take() {
            arrive(conn);
        }
    }

    #[cfg(all(feature = "handover", unix))]
    fn catch_up(&mut self, cx: &mut Context) -> CatchUp {
        Feeds::get(cx, self.key).map_or(CatchUp::Impossible, |feed| feed.catch_up())
    }

    fn on_close(self: Box<Self>, cx: &mut Context) {
        Feeds::end(cx, self.key);
    }
}
