//! Timers armed, moved and cancelled from other threads.
//!
//! A change is written to a shared state, then posted to the loop. The timer reads that state as
//! it fires, so the change holds at once, even if the post has not arrived.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use smallbox::smallbox;

use super::callback::{Fire, Firing};
use super::options::{Alignment, Arm, Options};
use crate::event_loop::callback::{Named, Once};
use crate::event_loop::post_queue::Lane;
use crate::event_loop::{Closed, Context, Handle, Tick, TimerId};
use crate::timer::{MissedTicks, Period, Precision, Rearm, Time};
use crate::util::lock;

/// A timer that was armed through a [`Handle`], which any thread can cancel or reschedule.
///
/// Clones refer to the same timer, and dropping them does not cancel it.
///
/// The loop takes up a new timer or a change when its current callback returns, ahead of waiting tasks.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let pool = punctual::Pool::new(1)?;
/// let timer = pool.pick().run_after(Duration::from_secs(3_600), |_| eprintln!("no answer"))?;
/// assert!(timer.cancel(), "it had not fired, and now never will");
/// assert!(!timer.cancel());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct RemoteTimer {
    handle: Handle,
    state: Arc<Mutex<State>>,
}

/// A timer with options, from [`Handle::timer`]. See [`TimerBuilder`](crate::TimerBuilder).
#[derive(Debug)]
#[must_use = "no timer is armed until `at`, `after` or `every` is called"]
pub struct RemoteTimerBuilder<'a> {
    handle: &'a Handle,
    options: Options,
}

/// What a [`RemoteTimer`] shares with its timer on the loop.
#[derive(Debug)]
struct State {
    status: Status,
    /// `None` until the loop has armed the timer.
    id: Option<TimerId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    /// The timer will fire at the deadline that the loop has for it.
    Pending,
    /// The timer has been rescheduled for this time, and the loop has yet to act on that.
    Moved(Time),
    /// The timer has been cancelled or dropped, or it is one-shot and has started.
    Over,
}

/// The callback of a remote timer. It applies any change to the timer before it lets `timer` fire.
struct Remote<T> {
    state: Arc<Mutex<State>>,
    /// `Over` for a one-shot timer, and `Pending` for a periodic one.
    status_once_started: Status,
    timer: T,
}

/// The timers here are armed as soon as the loop's current callback returns, so no backlog of
/// tasks or I/O can make them late.
impl Handle {
    /// Does what [`Context::run_at`] does.
    ///
    /// # Errors
    ///
    /// The loop has shut down.
    pub fn run_at(
        &self,
        when: Instant,
        f: impl FnOnce(&mut Context) + Send + 'static,
    ) -> Result<RemoteTimer, Closed> {
        self.timer().at(when, f)
    }

    /// Does what [`Context::run_at_system_time`] does.
    ///
    /// # Errors
    ///
    /// The loop has shut down.
    pub fn run_at_system_time(
        &self,
        when: SystemTime,
        f: impl FnOnce(&mut Context) + Send + 'static,
    ) -> Result<RemoteTimer, Closed> {
        self.timer().at_system_time(when, f)
    }

    /// Does what [`Context::run_after`] does. The delay counts from this call.
    ///
    /// # Errors
    ///
    /// The loop has shut down.
    pub fn run_after(
        &self,
        delay: Duration,
        f: impl FnOnce(&mut Context) + Send + 'static,
    ) -> Result<RemoteTimer, Closed> {
        self.timer().after(delay, f)
    }

    /// Does what [`Context::run_every`] does.
    ///
    /// # Errors
    ///
    /// The loop has shut down.
    pub fn run_every(
        &self,
        period: impl Into<Period>,
        f: impl FnMut(&mut Context, Tick) + Send + 'static,
    ) -> Result<RemoteTimer, Closed> {
        self.timer().every(period, f)
    }

    /// Starts on a timer with options.
    pub fn timer(&self) -> RemoteTimerBuilder<'_> {
        RemoteTimerBuilder { handle: self, options: Options::default() }
    }
}

impl RemoteTimerBuilder<'_> {
    /// Sets the precision, in place of the loop's default.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.options.precision = Some(precision);
        self
    }

    /// Chooses what [`every`](Self::every) does after a stall.
    pub fn on_missed(mut self, rule: MissedTicks) -> Self {
        self.options.on_missed = rule;
        self
    }

    /// Puts the first tick of [`every`](Self::every) at `start`, and makes
    /// [`after`](Self::after) count from it.
    pub fn starting_at(mut self, start: Instant) -> Self {
        self.options.start = Some(start);
        self
    }

    /// Does what [`TimerBuilder::aligned_to_system_time`](crate::TimerBuilder::aligned_to_system_time) does.
    pub fn aligned_to_system_time(mut self) -> Self {
        self.options.alignment = Alignment::SystemTime;
        self
    }

    /// Arms it as [`Handle::run_at`] does.
    ///
    /// # Errors
    ///
    /// The loop has shut down.
    pub fn at(
        self,
        when: Instant,
        f: impl FnOnce(&mut Context) + Send + 'static,
    ) -> Result<RemoteTimer, Closed> {
        let arm = self.options.at(&self.handle.shared.clock, when);
        self.finish(arm, Once::new(f), Status::Over)
    }

    /// Arms it as [`Handle::run_at_system_time`] does.
    ///
    /// # Errors
    ///
    /// The loop has shut down.
    pub fn at_system_time(
        self,
        when: SystemTime,
        f: impl FnOnce(&mut Context) + Send + 'static,
    ) -> Result<RemoteTimer, Closed> {
        let arm = self.options.at_system_time(when);
        self.finish(arm, Once::new(f), Status::Over)
    }

    /// Arms it as [`Handle::run_after`] does.
    ///
    /// # Errors
    ///
    /// The loop has shut down.
    pub fn after(
        self,
        delay: Duration,
        f: impl FnOnce(&mut Context) + Send + 'static,
    ) -> Result<RemoteTimer, Closed> {
        let arm = self.options.after(&self.handle.shared.clock, delay);
        self.finish(arm, Once::new(f), Status::Over)
    }

    /// Arms it as [`Handle::run_every`] does.
    ///
    /// # Errors
    ///
    /// The loop has shut down.
    pub fn every(
        self,
        period: impl Into<Period>,
        f: impl FnMut(&mut Context, Tick) + Send + 'static,
    ) -> Result<RemoteTimer, Closed> {
        let (arm, periodic) = self.options.every(&self.handle.shared.clock, period.into(), f);
        self.finish(arm, periodic, Status::Pending)
    }

    fn finish(
        self,
        arm: impl Arm,
        timer: impl Fire + Send + 'static,
        status_once_started: Status,
    ) -> Result<RemoteTimer, Closed> {
        let state = Arc::new(Mutex::new(State { status: Status::Pending, id: None }));
        let on_loop = Arc::clone(&state);
        self.handle.shared.post(Lane::TimerChanges, move |cx| {
            let remote = Remote { state: Arc::clone(&on_loop), status_once_started, timer };
            let id = arm(cx, smallbox!(remote));
            lock(&on_loop).id = Some(id);
        })?;
        Ok(RemoteTimer { handle: self.handle.clone(), state })
    }
}

impl RemoteTimer {
    /// Stops the timer. Returns `true` exactly when that kept its callback from starting, or
    /// from starting again. The closure is dropped on the loop, soon after.
    pub fn cancel(&self) -> bool {
        self.change(Status::Over)
    }

    /// Moves the timer to `when`, as [`Context::reschedule`] does. If this returns `true`, the
    /// callback will not start before then.
    pub fn reschedule(&self, when: Instant) -> bool {
        self.change(Status::Moved(self.handle.shared.clock.time_of(when)))
    }

    fn change(&self, to: Status) -> bool {
        let mut state = lock(&self.state);
        if state.status == Status::Over {
            return false;
        }
        // After an earlier change, a post that will apply this one too is on its way.
        let must_post = state.status == Status::Pending;
        state.status = to;
        drop(state);
        if must_post {
            let state = Arc::clone(&self.state);
            // A loop that refuses is about to drop the timer anyway.
            _ = self.handle.shared.post(Lane::TimerChanges, move |cx| {
                apply_change(&state, cx, Status::Pending);
            });
        }
        true
    }
}

/// Moves or cancels the timer, if another thread has asked for that, and returns whether one had.
/// If none had, the status becomes `if_unchanged`, under the same lock.
fn apply_change(state: &Mutex<State>, cx: &mut Context, if_unchanged: Status) -> bool {
    let mut state = lock(state);
    let State { status, id } = *state;
    state.status = match status {
        Status::Pending => if_unchanged,
        Status::Moved(_) => Status::Pending,
        Status::Over => Status::Over,
    };
    // Cancelling drops the timer, whose destructor takes this lock.
    drop(state);
    debug_assert!(id.is_some(), "a remote timer is armed before it fires or is changed");
    match (status, id) {
        (Status::Moved(when), Some(id)) => _ = cx.timers.reschedule(id, when),
        (Status::Over, Some(id)) => _ = cx.cancel(id),
        _ => {}
    }
    status != Status::Pending
}

impl<T: Fire> Fire for Remote<T> {
    fn fire(&mut self, cx: &mut Context, firing: Firing) -> Option<Rearm> {
        if apply_change(&self.state, cx, self.status_once_started) {
            // The cancel or reschedule just made takes the place of this.
            return Some(Rearm::At(Time::NEVER));
        }
        self.timer.fire(cx, firing)
    }
}

impl<T: Named> Named for Remote<T> {
    fn name(&self) -> &'static str {
        self.timer.name()
    }
}

impl<T> Drop for Remote<T> {
    fn drop(&mut self) {
        lock(&self.state).status = Status::Over;
    }
}
