//! A loop's options.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::clock::{Clock, ClockKind};
use super::ids::LoopId;
use super::panics::PanicHook;
use super::thread::priority::PriorityGuard;
use super::{AfterPanic, CaughtPanic, Context, EventLoop, PanicPolicy, Priority};
use crate::platform::Poller;
use crate::timer::Precision;
use crate::util::Hook;
use crate::{platform, sys};

/// The size of a recorder that serves only to report slow callbacks.
const LEAST_RECORDER_SIZE: usize = 64;

/// The options of an [`EventLoop`], from [`EventLoop::builder`].
///
/// They are fixed once the loop is built. A [`Pool`](crate::Pool) takes one builder for all its
/// loops, through [`loop_options`](crate::PoolBuilder::loop_options).
///
/// # Examples
///
/// A loop for a test, on which an hour passes in a moment and a panic is not caught:
///
/// ```
/// use std::time::Duration;
/// use punctual::{EventLoop, PanicPolicy};
///
/// let builder = EventLoop::builder().virtual_time().panic_policy(PanicPolicy::Propagate);
/// let mut event_loop = builder.build()?;
/// let (start, hour) = (event_loop.now(), Duration::from_secs(3_600));
/// event_loop.run_after(hour, |cx| cx.stop());
/// event_loop.run()?;
/// assert_eq!(event_loop.now() - start, hour);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(super) name: String,
    pub(super) precision: Precision,
    pub(super) spin_budget: f64,
    priority: Priority,
    pub(super) busy_poll: Duration,
    pub(super) panic_policy: PanicPolicy,
    pub(super) on_panic: Option<PanicHook>,
    pub(super) clock: ClockKind,
    pub(super) task_limit: usize,
    pub(super) drain_timeout: Duration,
    pub(super) slow_callback: Option<Duration>,
    pub(super) recording: Option<RecorderOptions>,
}

/// What diagnostics ask of a loop.
#[derive(Clone, Debug)]
pub(super) struct RecorderOptions {
    /// How many of its latest spans the recorder keeps.
    pub(super) spans: usize,
    /// Is called on each new loop, to give it an observer.
    pub(super) attach: Hook<Attach>,
}

type Attach = dyn Fn(&mut Context) -> io::Result<()> + Send + Sync;

impl Default for Builder {
    fn default() -> Builder {
        Builder {
            name: "punctual".to_owned(),
            precision: Precision::Standard,
            spin_budget: 0.1,
            priority: Priority::Normal,
            busy_poll: Duration::ZERO,
            panic_policy: PanicPolicy::Catch,
            on_panic: None,
            clock: ClockKind::Real,
            task_limit: 65_536,
            drain_timeout: Duration::from_secs(5),
            slow_callback: None,
            recording: None,
        }
    }
}

impl Builder {
    /// Names the loop in reports.
    pub fn name(self, name: impl Into<String>) -> Builder {
        Builder { name: name.into(), ..self }
    }

    /// Sets the precision of timers that do not choose one. The default is `Standard`.
    pub fn precision(self, precision: Precision) -> Builder {
        Builder { precision, ..self }
    }

    /// Sets the share of a core, from 0 to 1, that the loop may spend spinning for timers. The default
    /// is 0.1. `Standard` timers use at most 0.02 of a core however large it is, and with zero the loop never spins.
    pub fn spin_budget(self, share: f64) -> Builder {
        Builder { spin_budget: share, ..self }
    }

    /// Asks the system to favour the loop's thread, from when the loop is built until it is dropped.
    /// Threads that are started from there do not inherit this.
    pub fn priority(self, priority: Priority) -> Builder {
        Builder { priority, ..self }
    }

    /// Has a loop that runs out of work look for more for this long, before it sleeps. The default
    /// is zero.
    ///
    /// A post, an event or a deadline that comes in that time is met without the system's wake-up
    /// delay. The loop uses its whole core meanwhile, which does not count as
    /// [load](crate::Handle::load), nor against the spin budget.
    pub fn busy_poll(self, busy_poll: Duration) -> Builder {
        Builder { busy_poll, ..self }
    }

    /// Chooses what a panic in a callback does. The default is to catch it.
    pub fn panic_policy(self, panic_policy: PanicPolicy) -> Builder {
        Builder { panic_policy, ..self }
    }

    /// Calls `hook` on the loop for each panic that the loop catches, with what that panic ends.
    ///
    /// Its answer can keep a periodic timer or a watch, which is otherwise removed, and it can
    /// [stop](Context::stop) the loop. It is called at once for those two, and for any other panic when the
    /// current batch of callbacks ends. It is not told of a panic of its own.
    ///
    /// ```
    /// use std::time::Duration;
    /// use punctual::{AfterPanic, EventLoop, PanicEnds};
    ///
    /// let options = EventLoop::builder().virtual_time().on_panic(|cx, panic| {
    ///     eprintln!("{} panicked: {:?}", panic.callback, panic.message);
    ///     if let PanicEnds::Watch(_) = panic.ends {
    ///         cx.stop();
    ///     }
    ///     AfterPanic::Keep
    /// });
    /// let mut event_loop = options.build()?;
    /// let mut ticks = 0;
    /// event_loop.run_every(Duration::from_millis(8), move |cx, _tick| {
    ///     ticks += 1;
    ///     assert!(ticks > 1, "one bad tick does not freeze the room");
    ///     cx.stop();
    /// });
    /// event_loop.run()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn on_panic(
        self,
        hook: impl Fn(&mut Context, &CaughtPanic) -> AfterPanic + Send + Sync + 'static,
    ) -> Builder {
        Builder { on_panic: Some(Hook(Arc::new(hook))), ..self }
    }

    /// Gives the loop a clock that stands still while there is work, and jumps to the next
    /// deadline when there is none. Read it with [`Context::now`].
    ///
    /// It does not wait for other threads or the network before it jumps. A cancelled timer does not move it.
    pub fn virtual_time(self) -> Builder {
        Builder { clock: ClockKind::Virtual, ..self }
    }

    /// Sets how many tasks may wait before [`try_post`](crate::Handle::try_post) refuses. The
    /// default is 65,536.
    pub fn task_limit(self, task_limit: usize) -> Builder {
        Builder { task_limit, ..self }
    }

    /// Sets how long dropping the loop waits for accepted output to leave: at most this long for its
    /// pacers, and then at most this long for its sockets. The default is 5 s.
    ///
    /// With zero, only what the system takes at once is sent. Output that is left is dropped with a
    /// `tracing` warning, and its connection is reset.
    ///
    /// The loop does not wait for a paced or timed packet that is due after the limit.
    pub fn drain_timeout(self, drain_timeout: Duration) -> Builder {
        Builder { drain_timeout, ..self }
    }

    /// Names each callback that runs longer than `threshold` in a `tracing` warning. This costs
    /// two reads of the clock per callback, and is off by default.
    ///
    /// Each step of [`run_in_steps`](Context::run_in_steps) counts as a callback.
    pub fn report_slow_callbacks(self, threshold: Duration) -> Builder {
        Builder { slow_callback: Some(threshold), ..self }
    }

    /// Makes the loop, on this thread.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a spin budget outside 0 to 1. `PermissionDenied` or `Unsupported` for a
    /// [`Priority`] that cannot be had, with a message that says what it needs. `Unsupported` inside a
    /// simulated host, which is given its loop. Otherwise the
    /// system's error.
    pub fn build(self) -> io::Result<EventLoop> {
        platform::refuse_in_simulation("a loop that its program runs")?;
        self.check()?;
        let _priority = PriorityGuard::raise_to(self.priority)?;
        let clock = Clock::new(self.clock, None);
        let poller = Poller::System(sys::Poller::new(clock.origin)?);
        Ok(EventLoop {
            cx: Context::new(self, LoopId::next()?, clock, poller)?,
            owes_stop: false,
            _priority,
        })
    }

    /// How many spans the loop's recorder keeps, or `None` if it needs no recorder.
    pub(super) fn recorder_size(&self) -> Option<usize> {
        match &self.recording {
            Some(recording) => Some(recording.spans),
            None => self.slow_callback.map(|_| LEAST_RECORDER_SIZE),
        }
    }

    /// Fails with `InvalidInput` if an option is out of range.
    pub(super) fn check(&self) -> io::Result<()> {
        if !(0.0..=1.0).contains(&self.spin_budget) {
            let message = format!("the spin budget must be from 0 to 1, not {}", self.spin_budget);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(())
    }
}
