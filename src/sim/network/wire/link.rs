//! A link's settings: its delay, bandwidth, queue and faults.

use std::time::Duration;

/// What the way from one host to another is like. Each ordered pair of hosts has its own queue.
///
/// A packet waits in the queue, is sent at the link's bandwidth, and arrives after its latency and
/// jitter. The default has a latency of 1 ms, an MTU of 1,500 bytes, and no other limit or fault.
///
/// ```
/// use std::time::Duration;
/// use punctual::sim::{Link, Simulation};
///
/// let ms = Duration::from_millis;
/// let mobile = Link::default().latency(ms(40)).jitter(ms(15)).bandwidth(2_000_000).loss(0.02);
/// Simulation::new(1).set_default_link(mobile);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Link {
    pub(in crate::sim) latency: Duration,
    pub(in crate::sim) jitter: Duration,
    bits_per_second: Option<u64>,
    queue: usize,
    pub(in crate::sim) mtu: usize,
    pub(in crate::sim) loss: f64,
    pub(in crate::sim) duplication: f64,
    pub(in crate::sim) reordering: f64,
}

/// Longer delays are taken as this, so that sums of them stay in range.
const MAX_DELAY: Duration = Duration::from_secs(365 * 86_400);

impl Default for Link {
    fn default() -> Link {
        Link { latency: Duration::from_millis(1), mtu: 1_500, ..Link::LOOPBACK }
    }
}

impl Link {
    /// The link from a host to itself.
    pub(in crate::sim) const LOOPBACK: Link = Link {
        latency: Duration::from_micros(10),
        jitter: Duration::ZERO,
        bits_per_second: None,
        queue: 256 << 10,
        mtu: 65_536,
        loss: 0.0,
        duplication: 0.0,
        reordering: 0.0,
    };

    /// Sets the delay one way. A round trip takes twice this.
    pub fn latency(self, latency: Duration) -> Link {
        Link { latency: latency.min(MAX_DELAY), ..self }
    }

    /// Delays each packet by up to this much more. It does not change their order.
    pub fn jitter(self, jitter: Duration) -> Link {
        Link { jitter: jitter.min(MAX_DELAY), ..self }
    }

    /// Limits the rate, in bits a second. The IP header, and UDP's or TCP's, count towards it.
    ///
    /// # Panics
    ///
    /// If the rate is zero.
    #[track_caller]
    pub fn bandwidth(self, bits_per_second: u64) -> Link {
        assert!(bits_per_second > 0, "a link's bandwidth must be above zero");
        Link { bits_per_second: Some(bits_per_second), ..self }
    }

    /// Sets how many bytes can wait for the bandwidth. The default is 256 KiB.
    ///
    /// A datagram that does not fit is lost. Streams wait for room, and take turns at it. While the
    /// queue is over half full, datagrams that use ECN are marked as congested.
    pub fn queue(self, bytes: usize) -> Link {
        Link { queue: bytes, ..self }
    }

    /// Sets the size of the largest packet, headers included.
    ///
    /// A larger datagram is cut into fragments, and is lost if any of them is. From a socket that
    /// [forbids that](crate::net::UdpSocketBuilder::dont_fragment), it is refused as too large.
    ///
    /// # Panics
    ///
    /// If it is under 68, the least that IP allows.
    #[track_caller]
    pub fn mtu(self, bytes: usize) -> Link {
        assert!(bytes >= 68, "a link's MTU must be at least 68, not {bytes}");
        Link { mtu: bytes, ..self }
    }

    /// Loses this share of packets. A stream sends its lost ones again, after 200 ms and a round trip.
    ///
    /// # Panics
    ///
    /// Unless it is from 0 to 1.
    #[track_caller]
    pub fn loss(self, share: f64) -> Link {
        Link { loss: checked_share(share), ..self }
    }

    /// Delivers this share of datagrams twice.
    ///
    /// # Panics
    ///
    /// Unless it is from 0 to 1.
    #[track_caller]
    pub fn duplication(self, share: f64) -> Link {
        Link { duplication: checked_share(share), ..self }
    }

    /// Delays this share of datagrams by up to the latency again, and 1 ms, so that later ones pass them.
    ///
    /// # Panics
    ///
    /// Unless it is from 0 to 1.
    #[track_caller]
    pub fn reordering(self, share: f64) -> Link {
        Link { reordering: checked_share(share), ..self }
    }

    /// How long that many bytes take to leave, at the link's bandwidth.
    pub(in crate::sim) fn time_to_send(&self, bytes: usize) -> Duration {
        let Some(rate) = self.bits_per_second else { return Duration::ZERO };
        let nanos = (bytes as u128 * 8_000_000_000).div_ceil(u128::from(rate));
        Duration::from_nanos(nanos.min(MAX_DELAY.as_nanos()) as u64)
    }

    /// How long a full queue takes to empty.
    pub(in crate::sim) fn longest_wait(&self) -> Duration {
        self.time_to_send(self.queue)
    }
}

#[track_caller]
fn checked_share(share: f64) -> f64 {
    assert!((0.0..=1.0).contains(&share), "a share of packets must be from 0 to 1, not {share}");
    share
}
