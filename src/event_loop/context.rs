//! The parts of a loop, as they are lent to its callbacks.

use std::rc::Rc;
use std::sync::Arc;
use std::{fmt, io};

use super::clock::{Clock, ClockKind};
use super::fairness::Fairness;
use super::ids::LoopId;
use super::layer::{Observer, Requester};
use super::local::{Deferred, Steps};
use super::panics::Panics;
use super::posts::Posts;
use super::recorder::{Recorder, Ring};
use super::shared::Shared;
use super::shutdown::Shutdown;
use super::timeouts::CatchUp;
use super::timers::Timers;
use super::watches::Watches;
use super::{Builder, Storage};
use crate::platform::Poller;
use crate::sys::{Process, Scheduling};
use crate::timer::{ClockMode, SchedulingClass, WakePolicy};

/// A loop, as its callbacks see it. Everything but running it is done through here.
///
/// Each callback is lent a `&mut Context`, and an [`EventLoop`](crate::EventLoop) derefs to its own.
/// Other threads use a [`Handle`](crate::Handle).
///
/// | to | call |
/// | --- | --- |
/// | run code at a time | [`run_after`](Self::run_after), [`run_at`](Self::run_at), [`run_every`](Self::run_every), or [`timer`](Self::timer) for options |
/// | give up on a reply, but not because of a stall | [`timer`](Self::timer), then [`timeout_after`](crate::TimerBuilder::timeout_after) |
/// | run code when a descriptor is ready | [`watch`](Self::watch) |
/// | run code soon, but not inside this callback | [`defer`](Self::defer) |
/// | do long work without making timers late | [`run_in_steps`](Self::run_in_steps) |
/// | share state among callbacks | [`storage`](Self::storage) |
///
/// A loop runs one callback at a time, to its end. So callbacks need no locks and need not be `Send`,
/// but one that blocks delays all the others. What a callback changes takes effect at once: a timer
/// that it cancels does not fire, even if it is already due.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let mut event_loop = punctual::EventLoop::builder().virtual_time().build()?;
/// let timeout = event_loop.run_after(Duration::from_secs(5), |_| eprintln!("no answer"));
/// event_loop.run_after(Duration::from_secs(1), move |cx| {
///     assert!(cx.cancel(timeout));
///     cx.stop();
/// });
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # The type parameter
///
/// It is not for use. It leaves a `Context` without a size, so that a callback cannot move its
/// running loop's state into another loop:
///
/// ```compile_fail,E0277
/// let mut event_loop = punctual::EventLoop::new().unwrap();
/// event_loop.defer(|cx| {
///     let mut other = punctual::EventLoop::new().unwrap();
///     std::mem::swap(cx, &mut *other);
/// });
/// ```
///
/// Nor can a callback start its loop again from inside:
///
/// ```compile_fail,E0599
/// let mut event_loop = punctual::EventLoop::new().unwrap();
/// event_loop.defer(|cx| cx.run().unwrap());
/// ```
pub struct Context<Unsized: ?Sized = [()]> {
    /// What other threads can reach: the clock, the queue of posts, and the figures.
    pub(super) shared: Arc<Shared>,
    /// A copy of `shared.process`, which is quicker to reach before each callback.
    pub(super) process: Process,

    // The sources of work.
    pub(super) posts: Posts,
    pub(super) watches: Watches,
    pub(super) timers: Timers,
    pub(super) steps: Steps,
    pub(super) deferred: Deferred,

    // The rules for when that work runs.
    pub(super) wake_policy: WakePolicy,
    pub(super) fairness: Fairness,
    pub(super) catch_up: CatchUp,
    pub(super) shutdown: Shutdown,

    // What a callback finds in place, and what happens around it.
    pub(super) storage: Storage,
    pub(super) requester: Option<Requester>,
    #[cfg(any(feature = "broadcast", feature = "net"))]
    pub(super) runs: super::layer::Runs,
    pub(super) panics: Panics,
    pub(super) recorder: Option<Box<Recorder>>,
    /// A loop has an observer only if it has a recorder.
    pub(super) observer: Option<Rc<dyn Observer>>,

    _unsized: Unsized,
}

impl Context {
    pub(super) fn new(
        options: Builder,
        id: LoopId,
        clock: Clock,
        poller: Poller,
    ) -> io::Result<Box<Context>> {
        let is_real = clock.kind == ClockKind::Real;
        let clock_mode = if is_real { ClockMode::Continuous } else { ClockMode::Jumping };
        // A spin would never end on a clock that stands still.
        let spin_budget = if is_real { options.spin_budget } else { 0.0 };
        let is_real_time = is_real && Scheduling::current().is_ok_and(|it| it.is_real_time());
        let scheduler =
            if is_real_time { SchedulingClass::RealTime } else { SchedulingClass::Ordinary };

        let ring = options.recorder_size().map(|spans| Arc::new(Ring::new(spans)));
        let recorder = ring.as_ref().map(|ring| {
            Box::new(Recorder::new(Arc::clone(ring), options.name.clone(), options.slow_callback))
        });
        let shared = Arc::new(Shared::new(
            id,
            options.name,
            clock,
            poller.waker(),
            options.task_limit,
            ring,
        ));
        let mut cx: Box<Context> = Box::new(Context {
            process: shared.process,
            posts: Posts::new(Arc::clone(&shared)),
            shared,
            watches: Watches::new(poller),
            timers: Timers::new(id, clock_mode, options.precision),
            steps: Steps::default(),
            deferred: Deferred::new(),
            wake_policy: WakePolicy::new(spin_budget, options.busy_poll, scheduler),
            fairness: Fairness::default(),
            catch_up: CatchUp::new(),
            shutdown: Shutdown::new(options.drain_timeout),
            storage: Storage::new(),
            requester: None,
            #[cfg(any(feature = "broadcast", feature = "net"))]
            runs: Default::default(),
            panics: Panics::new(options.panic_policy, options.on_panic),
            recorder,
            observer: None,
            _unsized: [],
        });
        if let Some(recording) = options.recording {
            (recording.attach)(&mut cx)?;
        }
        Ok(cx)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("name", &self.shared.name)
            .field("watches", &self.watches.len())
            .field("timers", &self.timers.len())
            .finish_non_exhaustive()
    }
}
