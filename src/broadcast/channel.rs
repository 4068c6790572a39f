//! The two ends of a stream, and what they share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{fmt, mem};

use super::cache::{Cache, Entry, Extent, ItemKind};
use super::lag::{Lag, Position, Progress};
use crate::collections::Deque;
use crate::util::lock;
use crate::{Context, Handle, Payload, Reply};

/// A cache of up to this many items is freed at once, which takes a few microseconds.
const FEW_ITEMS: usize = 16;

/// The sending end of a broadcast. It needs no loop, and can be used on any thread.
///
/// Sending never waits for a subscriber, and succeeds even if there is none. The memory used is
/// [bounded](Self::with_limits): old items are discarded, and a subscriber that still needed them
/// [skips ahead or is dropped](super::WhenSlow).
///
/// Dropping the publisher ends the stream. Subscribers get the remaining items, and then
/// [`Ended`](super::Delivery::Ended).
///
/// # Examples
///
/// ```
/// use punctual::broadcast::{Delivery, Demand, Publisher, WhenSlow};
///
/// let mut publisher = Publisher::new();
/// let mut event_loop = punctual::EventLoop::new()?;
/// let (seen, items) = std::sync::mpsc::channel();
/// let channel = publisher.channel();
/// let _subscription = channel.subscribe(&mut event_loop, WhenSlow::Skip, move |cx, delivery| {
///     match delivery {
///         Delivery::Item(&item) => _ = seen.send(item),
///         Delivery::Ended => cx.stop(),
///         _ => {}
///     }
///     Demand::More
/// });
///
/// std::thread::spawn(move || {
///     publisher.send("one");
///     publisher.send("two");
/// });
/// event_loop.run()?;
/// assert!(items.try_iter().eq(["one", "two"]));
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Publisher<T> {
    channel: Channel<T>,
}

/// The subscribing end of a broadcast, from [`Publisher::channel`].
///
/// It can be cloned and sent to any thread. Holding one does not subscribe, and does not keep the
/// stream from ending. A new subscriber can [start](super#where-a-subscriber-starts) at an item that
/// was published before it joined.
///
/// # Examples
///
/// ```
/// use punctual::broadcast::{Delivery, Demand, Publisher, WhenSlow};
///
/// let mut publisher = Publisher::new();
/// let channel = publisher.channel();
/// publisher.send("old delta");
/// publisher.send_key("keyframe");
/// publisher.send("delta");
/// drop(publisher);
///
/// let mut event_loop = punctual::EventLoop::new()?;
/// let (seen, items) = std::sync::mpsc::channel();
/// let _subscription = channel.subscribe(&mut event_loop, WhenSlow::Skip, move |cx, delivery| {
///     match delivery {
///         Delivery::Item(&item) => _ = seen.send(item),
///         Delivery::Ended => cx.stop(),
///         _ => {}
///     }
///     Demand::More
/// });
/// event_loop.run()?;
/// assert!(items.try_iter().eq(["keyframe", "delta"]));
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Channel<T> {
    state: Arc<Mutex<State<T>>>,
}

/// Tells one of a channel's hubs from the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct HubKey(u64);

/// Counts as one of its channel's subscribers, until it is dropped.
#[cfg(feature = "net")]
pub(super) struct StandIn<T: 'static>(Channel<T>);

struct State<T> {
    cache: Cache<Arc<T>>,
    subscribers: usize,
    /// The subscriber that is furthest behind, for each hub that has any.
    slowest: BTreeMap<HubKey, Progress>,
    hubs_added: u64,
    /// A loop on virtual time that has used the channel. Items are timed by its clock.
    virtual_clock: Option<Handle>,
    /// The hubs that wait for the next item, or for the end. A loop has at most one.
    want_items: Vec<Reply<()>>,
    /// The callbacks of `watch_subscribers`, which wait for `subscribers` to change.
    want_count: Vec<Reply<()>>,
    /// Frees the cache. It is a function pointer because only the constructor knows that `T` is `Send`.
    discard: fn(Deque<Entry<Arc<T>>>),
}

impl<T: Payload + Send + Sync + 'static> Publisher<T> {
    /// Makes a stream with a backlog of 4 MiB and a cache of 32 MiB.
    ///
    /// That backlog holds about 30 s of a 1 Mbit/s stream.
    pub fn new() -> Publisher<T> {
        Publisher::with_limits(4 << 20, 32 << 20)
    }

    /// Makes a stream with these limits on its memory, in bytes. Each item counts for 64 bytes more
    /// than its size.
    ///
    /// The stream keeps its last `backlog` bytes, for subscribers that fall behind. It also keeps
    /// everything since the key item at which new subscribers start, as long as that fits in `cache`
    /// bytes. If it does not, they start at a later key item, or wait for the next. A stream that has had no
    /// key item keeps everything until `cache` is full, and from then on only its backlog.
    ///
    /// A stalled subscriber or loop does not make the stream keep more.
    ///
    /// To avoid a pause, obsolete items are freed gradually: 32 KiB or more with each later send.
    pub fn with_limits(backlog: usize, cache: usize) -> Publisher<T> {
        let state = State {
            cache: Cache::new(backlog, cache),
            subscribers: 0,
            slowest: BTreeMap::new(),
            hubs_added: 0,
            virtual_clock: None,
            want_items: Vec::new(),
            want_count: Vec::new(),
            discard,
        };
        Publisher { channel: Channel { state: Arc::new(Mutex::new(state)) } }
    }

    /// Has a new subscriber start `count` key items back, for players that want more to begin with. The
    /// default is one: the latest. If the [cache](Self::with_limits) cannot hold so many, a subscriber
    /// starts at the oldest that it does hold. A slow subscriber still skips to the latest.
    ///
    /// With zero, a new subscriber is given nothing old. It starts at the next key item, or at the next
    /// item if the stream has had no key.
    pub fn set_cached_keys(&mut self, count: usize) {
        lock(&self.channel.state).cache.set_cached_keys(count);
    }

    /// Returns the end through which loops subscribe.
    pub fn channel(&self) -> Channel<T> {
        self.channel.clone()
    }

    /// Publishes an item.
    pub fn send(&mut self, item: T) {
        self.publish(item, ItemKind::Ordinary);
    }

    /// Publishes a key item: one that makes sense without those before it, such as a video keyframe
    /// or a snapshot. From now on, subscribers start only at key items.
    pub fn send_key(&mut self, item: T) {
        self.publish(item, ItemKind::Key);
    }

    fn publish(&mut self, item: T, kind: ItemKind) {
        let size = item.size();
        let item = Arc::new(item);
        let mut state = lock(&self.channel.state);
        if let Some(current) = Handle::current() {
            state.follow_if_virtual(&current);
        }
        let published = state.now();
        let evicted = state.cache.push(Entry { item, size, published }, kind);
        let waiting = mem::take(&mut state.want_items);
        drop(state);
        wake(waiting);
        drop(evicted);
    }
}

impl<T> State<T> {
    fn now(&self) -> Instant {
        self.virtual_clock.as_ref().map_or_else(crate::platform::now, Handle::now)
    }

    fn follow_if_virtual(&mut self, event_loop: &Handle) {
        // A simulation's clock is the platform's.
        if !event_loop.has_real_clock() && !event_loop.is_simulated() {
            self.virtual_clock.get_or_insert_with(|| event_loop.clone());
        }
    }
}

impl<T> Drop for State<T> {
    fn drop(&mut self) {
        (self.discard)(mem::take(&mut self.cache.items));
    }
}

/// Frees a cache: in steps if it is large and this thread is running a loop, and otherwise at once.
fn discard<T: Send + 'static>(items: Deque<T>) {
    if items.len() > FEW_ITEMS
        && let Some(current) = Handle::current()
    {
        // A loop that refuses has no more timers to fire.
        _ = current.post(|cx| cx.drop_in_steps(items));
    }
}

impl<T> Drop for Publisher<T> {
    fn drop(&mut self) {
        let mut state = lock(&self.channel.state);
        state.cache.has_ended = true;
        let want_items = mem::take(&mut state.want_items);
        let want_count = mem::take(&mut state.want_count);
        drop(state);
        wake(want_items);
        wake(want_count);
    }
}

impl<T: 'static> Channel<T> {
    /// How many subscribers there are, on all loops.
    pub fn subscribers(&self) -> usize {
        lock(&self.state).subscribers
    }

    /// The lag of the subscriber that is furthest behind, on any loop. It is right even while that loop is
    /// stalled, and it does not visit the subscribers, so any thread can ask often.
    pub fn worst_lag(&self) -> Lag {
        let state = lock(&self.state);
        let slowest = state.slowest.values().min_by_key(|progress| progress.next);
        slowest.map_or_else(Lag::default, |&progress| state.cache.lag(progress, state.now()))
    }

    /// Calls `f` on this loop with the number of subscribers: soon, and then whenever it has
    /// changed, until the stream ends. Changes in quick succession may give one call.
    pub fn watch_subscribers(
        &self,
        cx: &mut Context,
        f: impl FnMut(&mut Context, usize) + 'static,
    ) {
        self.clone().report_count(cx, None, f);
    }

    /// Calls `f` once the number of subscribers is no longer `seen`, and then waits again.
    fn report_count(
        self,
        cx: &mut Context,
        seen: Option<usize>,
        mut f: impl FnMut(&mut Context, usize) + 'static,
    ) {
        let channel = self.clone();
        let reply = cx.on_notice(move |cx, woken| {
            let count = channel.subscribers();
            if woken.is_ok() && !channel.extent().has_ended {
                if seen != Some(count) {
                    f(cx, count);
                }
                channel.report_count(cx, Some(count), f);
            }
        });
        let mut state = lock(&self.state);
        if seen == Some(state.subscribers) && !state.cache.has_ended {
            state.want_count.push(reply);
        } else {
            reply.send(());
        }
    }

    /// An address that is the same for all clones, and that no other channel has while they last.
    pub(super) fn identity(&self) -> *const () {
        Arc::as_ptr(&self.state).cast()
    }

    pub(super) fn extent(&self) -> Extent {
        lock(&self.state).cache.extent()
    }

    /// Fills `entries` with up to `count` items from `position`, and returns the extent at that moment.
    pub(super) fn read(
        &self,
        position: Position,
        count: usize,
        entries: &mut Vec<Entry<Arc<T>>>,
    ) -> Extent {
        debug_assert!(entries.is_empty(), "the first of `entries` must be the one at `position`");
        let state = lock(&self.state);
        entries.extend(state.cache.read(position).take(count).cloned());
        state.cache.extent()
    }

    /// `None` if the item is not kept.
    pub(super) fn published_at(&self, position: Position) -> Option<Instant> {
        lock(&self.state).cache.read(position).next().map(|entry| entry.published)
    }

    pub(super) fn lag(&self, progress: Progress) -> Lag {
        let state = lock(&self.state);
        state.cache.lag(progress, state.now())
    }

    pub(super) fn add_hub(&self, event_loop: &Handle) -> HubKey {
        let mut state = lock(&self.state);
        state.follow_if_virtual(event_loop);
        state.hubs_added += 1;
        HubKey(state.hubs_added)
    }

    pub(super) fn set_slowest(&self, hub: HubKey, slowest: Option<Progress>) {
        let mut state = lock(&self.state);
        match slowest {
            Some(progress) => state.slowest.insert(hub, progress),
            None => state.slowest.remove(&hub),
        };
    }

    #[cfg(feature = "net")]
    pub(super) fn count_as_subscriber(&self) -> StandIn<T> {
        self.change_count(|count| count + 1);
        StandIn(self.clone())
    }

    /// Sends `reply` once the extent is no longer `seen`, or will never change.
    pub(super) fn wake_after(&self, seen: &Extent, reply: Reply<()>) {
        let mut state = lock(&self.state);
        if state.cache.extent() == *seen && !seen.has_ended {
            state.want_items.push(reply);
        } else {
            reply.send(());
        }
    }

    /// Applies `change` to the number of subscribers, and tells those who watch that number.
    pub(super) fn change_count(&self, change: fn(usize) -> usize) {
        let mut state = lock(&self.state);
        state.subscribers = change(state.subscribers);
        let waiting = mem::take(&mut state.want_count);
        drop(state);
        wake(waiting);
    }
}

#[cfg(feature = "net")]
impl<T> Drop for StandIn<T> {
    fn drop(&mut self) {
        self.0.change_count(|count| count - 1);
    }
}

fn wake(waiting: Vec<Reply<()>>) {
    for reply in waiting {
        reply.send(());
    }
}

impl<T: Payload + Send + Sync + 'static> Default for Publisher<T> {
    fn default() -> Publisher<T> {
        Publisher::new()
    }
}

impl<T> Clone for Channel<T> {
    fn clone(&self) -> Channel<T> {
        Channel { state: Arc::clone(&self.state) }
    }
}

impl<T> fmt::Debug for Channel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Publisher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}
