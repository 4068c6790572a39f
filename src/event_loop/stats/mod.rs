//! Figures that the loop writes and any thread reads.

mod histogram;
mod load;

use std::time::Duration;

use self::histogram::LiveHistogram;
pub use self::histogram::{Histogram, Lateness};
pub(super) use self::load::Load;
use super::recorder::{Ring, SpanKind};
use crate::util::Counter;

/// A snapshot of a loop, from [`Handle::stats`](crate::Handle::stats).
///
/// Any thread can take one, even while the loop is stuck in a callback. The fields are read one
/// after another while the loop runs, so they may be from slightly different moments.
///
/// Counts and [`lateness`](Self::lateness) cover the loop's whole life. For lateness over a recent
/// window, or over a pool, use a [`Histogram`].
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let mut event_loop = punctual::EventLoop::builder().virtual_time().build()?;
/// event_loop.run_after(Duration::from_secs(1), |cx| cx.stop());
/// event_loop.run_after(Duration::from_secs(60), |_| {});
/// event_loop.run()?;
///
/// let stats = event_loop.handle().stats();
/// assert_eq!(stats.lateness.count, 1); // One timer has fired,
/// assert_eq!(stats.timers, 1); // and one is still armed.
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// See [`Handle::load`](crate::Handle::load).
    pub load: f64,
    /// Watches that exist now.
    pub watches: usize,
    /// Timers and timeouts that exist now, including unset ones and the library's own.
    pub timers: usize,
    /// Tasks that are posted and have not started.
    pub queued_tasks: usize,
    /// Turns begun.
    pub turns: u64,
    /// Panics caught.
    pub panics: u64,
    /// How late timers have fired.
    pub lateness: Lateness,
    /// How the loop has spent its time. It is `None` unless the loop was built with
    /// [`diagnostics`](crate::Builder::diagnostics) or
    /// [`report_slow_callbacks`](crate::Builder::report_slow_callbacks).
    pub time: Option<TimeSpent>,
}

/// How a loop has spent its time since it was made. The rest of the elapsed time is the loop's own
/// overhead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimeSpent {
    /// In callbacks for sockets and other descriptors.
    pub io: Duration,
    /// In timers and timeouts.
    pub timers: Duration,
    /// In tasks that were posted.
    pub tasks: Duration,
    /// In deferred work and in steps, which is where datagrams are delivered.
    pub deferred: Duration,
    /// Spinning for timers, and busy polling.
    pub spinning: Duration,
    /// Asleep, or if it is nested, waiting for its host. A sleep is counted when it ends.
    pub sleeping: Duration,
}

/// The live figures behind [`Stats`].
#[derive(Default)]
pub(super) struct Counters {
    pub(super) watches: Counter,
    pub(super) timers: Counter,
    /// Posts that the loop has taken from its queue, and has not started.
    pub(super) taken_posts: Counter,
    pub(super) turns: Counter,
    pub(super) panics: Counter,
    pub(super) lateness: LiveHistogram,
}

impl TimeSpent {
    pub(super) fn recorded_in(ring: &Ring) -> TimeSpent {
        TimeSpent {
            io: ring.total(&[SpanKind::Watch]),
            timers: ring.total(&[SpanKind::Timer, SpanKind::Timeout]),
            tasks: ring.total(&[SpanKind::Task, SpanKind::TimerChange]),
            deferred: ring.total(&[SpanKind::Deferred, SpanKind::Step, SpanKind::ShutdownHook]),
            spinning: ring.total(&[SpanKind::Spin]),
            sleeping: ring.total(&[SpanKind::Sleep, SpanKind::SleepOverBudget, SpanKind::Host]),
        }
    }
}
