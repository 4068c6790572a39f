//! Making a pacer, and its options.

use std::time::Duration;

use super::flow::Flow;
use super::limits::{Limits, WhenFull};
use super::pacer::Pacer;
use crate::util::{Bucket, Rate};
use crate::{Context, Payload, Precision};

/// The options of a [`Pacer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PacerBuilder {
    rate: Rate,
    burst: usize,
    queue_limit: usize,
    max_age: Duration,
    when_full: WhenFull,
    precision: Option<Precision>,
}

impl<P: Payload> Pacer<P> {
    /// Makes a pacer on this loop with the default options. See [`PacerBuilder::build`].
    pub fn new(
        cx: &mut Context,
        rate: Rate,
        sink: impl FnMut(&mut Context, P) + 'static,
    ) -> Pacer<P> {
        Pacer::builder(rate).build(cx, sink)
    }
}

impl Pacer<()> {
    /// Returns a builder for a pacer with other options. The packet type is inferred later, from
    /// the sink given to [`build`](PacerBuilder::build).
    pub fn builder(rate: Rate) -> PacerBuilder {
        PacerBuilder {
            rate,
            burst: 0,
            queue_limit: 4 << 20,
            max_age: Duration::MAX,
            when_full: WhenFull::default(),
            precision: None,
        }
    }
}

impl PacerBuilder {
    /// Lets this many bytes go back to back, after a lull or a stall. The default is one packet.
    pub fn burst(self, bytes: usize) -> PacerBuilder {
        PacerBuilder { burst: bytes, ..self }
    }

    /// Bounds the queue, counting 64 bytes extra for each packet. The default is 4 MiB.
    ///
    /// With [`WhenFull::Refuse`], what waits in lower lanes is not counted against a new packet. So
    /// each lane in use can hold this much.
    ///
    /// Otherwise the limit is for all lanes together. A frame that is larger than the limit is always
    /// refused.
    pub fn queue_limit(self, bytes: usize) -> PacerBuilder {
        PacerBuilder { queue_limit: bytes, ..self }
    }

    /// Drops a packet that has waited this long, counted from when it was queued, or from its own
    /// send time if it has one. A frame is dropped whole, and only if none of it has been sent.
    ///
    /// Set it for live media, where a late packet is of no use. By default packets never expire.
    pub fn max_age(self, max_age: Duration) -> PacerBuilder {
        PacerBuilder { max_age, ..self }
    }

    /// Chooses what happens when the queue is full. By default the new packet is refused, and none
    /// that was accepted is dropped.
    pub fn when_full(self, when_full: WhenFull) -> PacerBuilder {
        PacerBuilder { when_full, ..self }
    }

    /// Sets the precision of the pacer's timer, in place of the loop's default.
    ///
    /// If the timer is late by more than half the gap between packets, the flow falls below its
    /// rate, unless the [burst](Self::burst) covers that time. With `Within(d)`, allow a burst of
    /// as many bytes as the rate sends in `d`.
    ///
    /// With gaps below 200 µs, a default timer does not wake early. For those, use `Exact` and raise the
    /// loop's [spin budget](crate::Builder::spin_budget).
    pub fn precision(self, precision: Precision) -> PacerBuilder {
        PacerBuilder { precision: Some(precision), ..self }
    }

    /// Makes the pacer on this loop.
    ///
    /// The loop calls `sink` with each packet when its time comes, never from inside a send. If
    /// `sink` panics, only that packet is lost.
    pub fn build<P: Payload + 'static>(
        &self,
        cx: &mut Context,
        sink: impl FnMut(&mut Context, P) + 'static,
    ) -> Pacer<P> {
        let now = cx.now();
        let bucket = Bucket::new(self.rate, self.burst, now);
        let limits =
            Limits { max_cost: self.queue_limit, max_age: self.max_age, when_full: self.when_full };
        Pacer::start(cx, Flow::new(bucket, limits, now), self.precision, sink)
    }
}
