//! What a loop is to record and report.

use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

#[cfg(feature = "trace")]
use super::recording::Recording;
use super::reports::{LateTimer, StuckCallback};
use super::threads::{ThreadOptions, Threads};
use super::watchdog::WatchdogOptions;
use crate::Handle;
use crate::util::{Hook, lock};

/// The largest recorder, which takes half a gigabyte.
const MOST_EVENTS: usize = 1 << 24;

/// What a loop records and reports about itself. Give it to
/// [`Builder::diagnostics`](crate::Builder::diagnostics).
///
/// The default keeps a *flight recorder*, a ring of the loop's latest callbacks and sleeps, and
/// counts [time by kind of work](crate::Stats::time). It reports nothing until you ask:
///
/// | to learn | use | it is reported |
/// | --- | --- | --- |
/// | why a timer was late | [`late_after`](Self::late_after), [`on_late`](Self::on_late) | on the loop, after the timer has run |
/// | that a callback has not returned | [`watchdog`](Self::watchdog) | on the watchdog's thread, while the callback runs |
/// | what every loop was doing | `on_recording`, with the `trace` feature | on a thread of its own |
///
/// Loops that are built from one value or its clones, such as a pool's, share one watchdog and
/// appear in one recording. Those threads end when the last of the loops is dropped. A loop on
/// virtual time reports no late timers.
///
/// # Platforms
///
/// Only Linux says whether a thread was running, blocked or preempted. Elsewhere, lateness while
/// the loop was awake has the cause [`Unknown`](crate::diagnose::Cause::Unknown).
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use punctual::diagnose::Diagnostics;
///
/// let (sender, reports) = std::sync::mpsc::channel();
/// let diagnostics = Diagnostics::default()
///     .late_after(Duration::from_millis(5))
///     .on_late(move |late| _ = sender.send(late.clone()));
/// let mut event_loop = punctual::EventLoop::builder().diagnostics(diagnostics).build()?;
///
/// event_loop.run_after(Duration::from_millis(1), |cx| cx.stop());
/// event_loop.defer(|_| std::thread::sleep(Duration::from_millis(20)));
/// event_loop.run()?;
///
/// let late = reports.try_recv().unwrap();
/// assert!(late.lateness > Duration::from_millis(5));
/// println!("{late}");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Diagnostics {
    /// How many spans each loop's recorder keeps.
    pub(super) events: usize,
    /// How late a timer must be to be explained. `None` if none is.
    pub(super) threshold: Option<Duration>,
    pub(super) reports_per_second: u32,
    pub(super) on_late: Option<Hook<OnLate>>,
    thread_options: ThreadOptions,
    /// The threads of the loops that were built from this value or its clones, while any such loop exists.
    /// A change to `thread_options` replaces this, since those threads would not follow it.
    threads: Arc<Mutex<Weak<Threads>>>,
}

type OnLate = dyn Fn(&LateTimer) + Send + Sync;

impl Default for Diagnostics {
    fn default() -> Diagnostics {
        Diagnostics {
            events: 8_192,
            threshold: None,
            reports_per_second: 10,
            on_late: None,
            thread_options: ThreadOptions::default(),
            threads: Arc::default(),
        }
    }
}

impl Diagnostics {
    /// Explains each timer that fires more than this late, in a `tracing` warning. The slack of a
    /// [`Within`](crate::Precision::Within) timer does not count.
    ///
    /// The evidence is gathered just before such a timer's callback, which takes a few microseconds.
    pub fn late_after(self, threshold: Duration) -> Diagnostics {
        Diagnostics { threshold: Some(threshold), ..self }
    }

    /// Calls `f` with the explanation of each late timer, as well as logging it. A timer counts as
    /// late after 1 ms, unless [`late_after`](Self::late_after) sets another threshold.
    ///
    /// `f` runs on the timer's loop, after the timers that are due, so keep it short.
    pub fn on_late(self, f: impl Fn(&LateTimer) + Send + Sync + 'static) -> Diagnostics {
        Diagnostics { on_late: Some(Hook(Arc::new(f))), ..self.with_a_threshold() }
    }

    /// Limits how many late timers each loop explains in a second. The rest are only
    /// [counted](LateTimer::unreported). The default is 10.
    pub fn reports_per_second(self, reports_per_second: u32) -> Diagnostics {
        Diagnostics { reports_per_second, ..self }
    }

    /// Takes a [`Recording`] of all the loops when a timer is late, at most once a second, and
    /// passes it to `f`. The threshold is as for [`on_late`](Self::on_late).
    ///
    /// `f` runs on a thread of its own, so it may write the recording to a file.
    #[cfg(feature = "trace")]
    pub fn on_recording(
        mut self,
        f: impl Fn(&LateTimer, &Recording) + Send + Sync + 'static,
    ) -> Diagnostics {
        self.thread_options.on_recording = Some(Hook(Arc::new(f)));
        self.threads = Arc::default();
        self.with_a_threshold()
    }

    /// Starts a thread that reports any callback which has been running for `limit`.
    ///
    /// Each such call is reported once, while it is still running: in a `tracing` warning, and to
    /// `f`, on the watchdog's thread. The callback is not interrupted. The report comes by about
    /// 1.25 times the limit, and a limit under 1 ms is taken as 1 ms. A later [part](crate::Context::run_as)
    /// of the call is reported too, if it has another name and passes the limit by itself.
    ///
    /// ```
    /// use std::time::Duration;
    /// use punctual::diagnose::Diagnostics;
    ///
    /// let (sender, reports) = std::sync::mpsc::channel();
    /// let diagnostics = Diagnostics::default()
    ///     .watchdog(Duration::from_millis(20), move |stuck| _ = sender.send(stuck.clone()));
    /// let options = punctual::EventLoop::builder().diagnostics(diagnostics);
    /// let pool = punctual::Pool::builder().size(1).loop_options(options).build()?;
    ///
    /// // This task blocks its loop until `release` is dropped.
    /// let (release, wait) = std::sync::mpsc::channel::<()>();
    /// pool.pick().post(move |_| _ = wait.recv())?;
    ///
    /// let stuck = reports.recv_timeout(Duration::from_secs(30)).unwrap();
    /// assert_eq!(&stuck.event_loop, pool.pick());
    /// drop(release);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn watchdog(
        mut self,
        limit: Duration,
        f: impl Fn(&StuckCallback) + Send + Sync + 'static,
    ) -> Diagnostics {
        self.thread_options.watchdog = Some(WatchdogOptions { limit, on_stuck: Hook(Arc::new(f)) });
        self.threads = Arc::default();
        self
    }

    /// Sets how many of its latest callbacks and sleeps each loop keeps, at 32 bytes each. It is rounded
    /// up to a power of two, from 64 to 2²⁴. The default is 8,192.
    pub fn recorder_size(self, events: usize) -> Diagnostics {
        Diagnostics { events: events.clamp(64, MOST_EVENTS), ..self }
    }

    fn with_a_threshold(self) -> Diagnostics {
        Diagnostics { threshold: self.threshold.or(Some(Duration::from_millis(1))), ..self }
    }

    /// Adds a loop to those that the threads serve, and starts them if it is the first.
    pub(super) fn add_loop(&self, handle: Handle) -> io::Result<Arc<Threads>> {
        let mut current = lock(&self.threads);
        let threads = match current.upgrade() {
            Some(threads) if threads.are_in_this_process() => threads,
            _ => Arc::new(Threads::start(self.thread_options.clone())?),
        };
        *current = Arc::downgrade(&threads);
        threads.add_loop(handle);
        Ok(threads)
    }
}
