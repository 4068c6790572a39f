//! What passes between a channel and a subscriber's callback.

/// What a subscriber's callback is given.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery<'a, T> {
    /// The next item.
    Item(&'a T),
    /// The subscriber fell behind, and missed this many items. It goes on from the latest key
    /// item, or from the newest item if the stream has had no key.
    Skipped(u64),
    /// The subscriber fell behind, and has been unsubscribed. This is the last call.
    Dropped,
    /// The publisher has gone, and there are no more items. This is the last call.
    Ended,
}

/// What a subscriber's callback wants next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Demand {
    /// Deliver the next item when there is one.
    More,
    /// No items until [`Subscription::resume`](super::Subscription::resume). They wait in the channel,
    /// for as long as it keeps them.
    Pause,
    /// No more calls.
    Stop,
}

/// What happens to a subscriber whose next item the channel no longer keeps, or that is past its [limit on
/// lag](super::Subscription::set_max_lag).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenSlow {
    /// It skips ahead to the latest key item, or waits for the next if that is not kept either. In a
    /// stream that has had no key item, it skips to the newest item.
    Skip,
    /// It is dropped, even while it is paused.
    Drop,
}
