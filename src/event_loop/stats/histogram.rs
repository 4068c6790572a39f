//! How late timers have been, in buckets.

use std::fmt;
use std::iter::Sum;
use std::time::Duration;

use crate::util::Counter;

/// Each doubling is cut into 2⁴ buckets.
const FINE_BITS: u32 = 4;
/// Up to 2⁴⁰ ns, 18 minutes. Anything later shares the last bucket.
const BUCKETS: usize = (40 - FINE_BITS as usize + 1) << FINE_BITS;

/// How long after its deadline a timer's callback started. A percentile is up to 7% too high.
///
/// The slack used by a [`Within`](crate::Precision::Within) timer does not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lateness {
    /// How many times a timer has fired.
    pub count: u64,
    /// The median.
    pub p50: Duration,
    /// The 90th percentile.
    pub p90: Duration,
    /// The 99th percentile.
    pub p99: Duration,
    /// The 99.9th percentile.
    pub p999: Duration,
    /// The worst.
    pub max: Duration,
}

/// Counts of timers by how late they fired, from [`Handle::lateness`](crate::Handle::lateness).
///
/// Every histogram has the same buckets, each at most 7% wide. So the histograms of a pool's loops
/// can be added up with `sum`, and [`since`](Self::since) can subtract an earlier one to leave a
/// window of time.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let mut event_loop = punctual::EventLoop::builder().virtual_time().build()?;
/// let handle = event_loop.handle();
/// event_loop.run_every(Duration::from_secs(1), |cx, _tick| cx.stop());
/// event_loop.run()?;
///
/// let before = handle.lateness();
/// event_loop.run()?;
/// assert_eq!(handle.lateness().summary().count, 2);
/// assert_eq!(handle.lateness().since(&before).summary().count, 1);
///
/// let pool = punctual::Pool::new(2)?;
/// let whole_pool: punctual::Histogram = pool.handles().iter().map(|it| it.lateness()).sum();
/// println!("p99: {:?}", whole_pool.summary().p99);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Histogram {
    counts: [u64; BUCKETS],
    /// The sum of all latenesses, in nanoseconds.
    total: u64,
    /// The worst lateness, in nanoseconds.
    max: u64,
}

/// The histogram that a loop writes as its timers fire, and of which any thread takes snapshots.
pub(in crate::event_loop) struct LiveHistogram {
    total: Counter,
    max: Counter,
    counts: [Counter; BUCKETS],
}

impl Histogram {
    /// Returns the histogram of the timers that have fired since `earlier` was taken from the same
    /// loops. Its maximum may be up to 7% too high, as a percentile may.
    #[must_use]
    pub fn since(&self, earlier: &Histogram) -> Histogram {
        let counts: [_; BUCKETS] = std::array::from_fn(|bucket| {
            self.counts[bucket].saturating_sub(earlier.counts[bucket])
        });
        let highest = counts.iter().rposition(|&count| count > 0);
        let max = highest.map_or(0, |bucket| self.most_in(bucket));
        Histogram { counts, total: self.total.saturating_sub(earlier.total), max }
    }

    /// The count, the usual percentiles, and the worst.
    pub fn summary(&self) -> Lateness {
        let count = self.counts.iter().sum::<u64>();
        let [p50, p90, p99, p999] = [500, 900, 990, 999]
            .map(|thousandths: u64| self.at_rank((count * thousandths).div_ceil(1_000)));
        Lateness { count, p50, p90, p99, p999, max: Duration::from_nanos(self.max) }
    }

    /// How many timers were at most `bound` late, for the cumulative buckets of a metrics system.
    /// Those within 7% below `bound` may be left out.
    pub fn count_within(&self, bound: Duration) -> u64 {
        let buckets =
            (0..BUCKETS).take_while(|&bucket| u128::from(self.most_in(bucket)) <= bound.as_nanos());
        buckets.map(|bucket| self.counts[bucket]).sum()
    }

    /// The sum of all their latenesses.
    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.total)
    }

    /// The most that the timer at `rank` was late, counting from 1 for the least late.
    fn at_rank(&self, rank: u64) -> Duration {
        let mut seen = 0;
        for (bucket, count) in self.counts.iter().enumerate() {
            seen += count;
            if seen >= rank {
                return Duration::from_nanos(self.most_in(bucket));
            }
        }
        Duration::from_nanos(self.max)
    }

    /// The most that a timer in `bucket` was late, in nanoseconds.
    fn most_in(&self, bucket: usize) -> u64 {
        top_of(bucket).min(self.max)
    }
}

impl Default for Histogram {
    fn default() -> Histogram {
        Histogram { counts: [0; BUCKETS], total: 0, max: 0 }
    }
}

impl Sum for Histogram {
    fn sum<I: Iterator<Item = Histogram>>(all: I) -> Histogram {
        all.fold(Histogram::default(), |sum, next| Histogram {
            counts: std::array::from_fn(|bucket| sum.counts[bucket] + next.counts[bucket]),
            total: sum.total.saturating_add(next.total),
            max: sum.max.max(next.max),
        })
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Histogram").field(&self.summary()).finish()
    }
}

impl Default for LiveHistogram {
    fn default() -> LiveHistogram {
        LiveHistogram {
            total: Counter::default(),
            max: Counter::default(),
            counts: std::array::from_fn(|_| Counter::default()),
        }
    }
}

impl LiveHistogram {
    #[inline]
    pub(in crate::event_loop) fn record(&self, late: Duration) {
        let nanos = late.as_nanos() as u64;
        // `scale` is how many low bits are too fine to tell buckets of this size apart.
        let scale = (nanos | 1 << FINE_BITS).ilog2() - FINE_BITS;
        let bucket = ((scale as usize) << FINE_BITS) + (nanos >> scale) as usize;
        self.max.raise_to(nanos);
        self.total.add(nanos);
        self.counts[bucket.min(BUCKETS - 1)].add_one();
    }

    pub(in crate::event_loop) fn snapshot(&self) -> Histogram {
        Histogram {
            counts: self.counts.each_ref().map(Counter::get),
            total: self.total.get(),
            max: self.max.get(),
        }
    }
}

/// The largest number of nanoseconds that falls in `bucket`.
fn top_of(bucket: usize) -> u64 {
    if bucket == BUCKETS - 1 {
        return u64::MAX;
    }
    let scale = (bucket >> FINE_BITS).saturating_sub(1);
    (((bucket - (scale << FINE_BITS)) as u64 + 1) << scale) - 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_at_most_seven_percent_high() {
        for unit in [1, 37, 1_000, 1_000_000] {
            let histogram = LiveHistogram::default();
            for multiple in 1..=1000 {
                histogram.record(Duration::from_nanos(multiple * unit));
            }
            let Lateness { count, p50, p90, p99, p999, max } = histogram.snapshot().summary();
            assert_eq!((count, max), (1000, Duration::from_nanos(1000 * unit)));
            for (found, exact) in [(p50, 500), (p90, 900), (p99, 990), (p999, 999)] {
                let exact = Duration::from_nanos(exact * unit);
                assert!((exact..exact.mul_f64(1.07)).contains(&found), "{found:?} for {exact:?}");
            }
        }
    }

    #[test]
    fn no_samples_give_zeros() {
        assert_eq!(Histogram::default().summary(), Lateness::default());
    }
}
