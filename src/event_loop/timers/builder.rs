//! The builder of timers for a loop's own thread.

use std::time::{Duration, Instant, SystemTime};

use smallbox::smallbox;

use super::callback::TimerCallback;
use super::options::{Alignment, Arm, Options};
use super::queues::Class;
use super::warm_up::WarmUp;
use crate::event_loop::callback::Once;
use crate::event_loop::{Context, Tick, TimerId};
use crate::timer::{MissedTicks, Period, Precision, Time};

/// A timer with options, from [`Context::timer`]. End it with `at`, `at_system_time`, `after`,
/// `every`, `reusable`, `timeout_at` or `timeout_after`.
///
/// ```
/// use std::time::Duration;
/// use punctual::{EventLoop, MissedTicks, Precision};
///
/// let mut event_loop = EventLoop::new()?;
/// event_loop
///     .timer()
///     .precision(Precision::Exact)
///     .on_missed(MissedTicks::Burst)
///     .every(Duration::from_secs(1) / 128, |cx, _tick| cx.stop());
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "no timer is armed until `at`, `after` or `every` is called"]
pub struct TimerBuilder<'a> {
    cx: &'a mut Context,
    options: Options,
    warm_up: Option<WarmUp>,
}

impl<'a> TimerBuilder<'a> {
    #[inline]
    pub(in crate::event_loop) fn new(cx: &'a mut Context) -> TimerBuilder<'a> {
        TimerBuilder { cx, options: Options::default(), warm_up: None }
    }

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

    /// Puts the ticks of [`every`](Self::every) at whole periods since the Unix epoch, by the wall clock.
    /// Hosts whose clocks agree then tick together, whenever each started.
    ///
    /// The first tick is the next such time, or the first from [`starting_at`](Self::starting_at) on.
    /// When the wall clock is set, the timer goes on from the next tick of the new time, and counts none
    /// as missed. [`MissedTicks::Restart`] acts as `Skip`, and [`reschedule`](Context::reschedule) makes it
    /// an ordinary periodic timer.
    ///
    /// ```
    /// use std::time::{Duration, SystemTime};
    ///
    /// let mut event_loop = punctual::EventLoop::builder().virtual_time().build()?;
    /// event_loop.timer().aligned_to_system_time().every(Duration::from_millis(20), |cx, _tick| {
    ///     let date = cx.system_time().duration_since(SystemTime::UNIX_EPOCH).unwrap();
    ///     assert_eq!(date.as_nanos() % 20_000_000, 0);
    ///     cx.stop();
    /// });
    /// event_loop.run()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn aligned_to_system_time(mut self) -> Self {
        self.options.alignment = Alignment::SystemTime;
        self
    }

    /// Has an [`Exact`](Precision::Exact) timer call `hook` shortly before each deadline, to bring the code
    /// and data that its callback needs back into the processor's caches after a sleep.
    ///
    /// The loop learns how long the hook takes, wakes that much earlier, and charges it to the
    /// [spin budget](crate::Builder::spin_budget). It **skips the hook** when it lacks the time or the budget,
    /// at any other precision, and on virtual time. So the hook must do nothing that the program depends on.
    /// Keep it to some tens of microseconds. One that panics is not called again.
    ///
    /// ```
    /// use std::hint::black_box;
    /// use std::rc::Rc;
    /// use std::time::Duration;
    /// use punctual::{EventLoop, Precision};
    ///
    /// let samples = Rc::new([1_u64; 4_096]);
    /// let ahead = Rc::clone(&samples);
    /// let mut event_loop = EventLoop::new()?;
    /// event_loop
    ///     .timer()
    ///     .precision(Precision::Exact)
    ///     .warm_up(move |_cx| _ = black_box(ahead.iter().sum::<u64>()))
    ///     .every(Duration::from_millis(5), move |cx, _tick| {
    ///         assert_eq!(samples.iter().sum::<u64>(), 4_096);
    ///         cx.stop();
    ///     });
    /// event_loop.run()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn warm_up(mut self, hook: impl FnMut(&mut Context) + 'static) -> Self {
        self.warm_up = Some(WarmUp::new(hook));
        self
    }

    /// Arms it as [`Context::run_at`] does.
    #[inline]
    pub fn at(self, when: Instant, f: impl FnOnce(&mut Context) + 'static) -> TimerId {
        let arm = self.options.at(&self.cx.shared.clock, when);
        self.finish(arm, smallbox!(Once::new(f)))
    }

    /// Arms it as [`Context::run_at_system_time`] does.
    pub fn at_system_time(
        self,
        when: SystemTime,
        f: impl FnOnce(&mut Context) + 'static,
    ) -> TimerId {
        let arm = self.options.at_system_time(when);
        self.finish(arm, smallbox!(Once::new(f)))
    }

    /// Arms it as [`Context::run_after`] does.
    #[inline]
    pub fn after(self, delay: Duration, f: impl FnOnce(&mut Context) + 'static) -> TimerId {
        let arm = self.options.after(&self.cx.shared.clock, delay);
        self.finish(arm, smallbox!(Once::new(f)))
    }

    /// Arms it as [`Context::run_every`] does.
    pub fn every(
        self,
        period: impl Into<Period>,
        f: impl FnMut(&mut Context, Tick) + 'static,
    ) -> TimerId {
        let (arm, periodic) = self.options.every(&self.cx.shared.clock, period.into(), f);
        self.finish(arm, smallbox!(periodic))
    }

    /// Arms a timeout: a one-shot timer that a stall or a backlog cannot set off falsely.
    ///
    /// When `when` has passed, the loop first catches up. It delivers the input that its connections and UDP
    /// sockets had by then, calls every other watch that was ready, and runs every task that had been posted by
    /// then, and what those defer. So if the reply
    /// that you wait for came in time, its callback gets to [`cancel`](Context::cancel) or
    /// [`reschedule`](Context::reschedule) the timeout before it fires.
    ///
    /// The loop never spins for a timeout, and timers come before it. `Within` lets many share a wake-up.
    /// Each unfinished job of [`run_in_steps`](Context::run_in_steps) gets 1,024 steps first. Under a flood, a
    /// timeout is late by the time that one receive buffer takes to read.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let mut event_loop = punctual::EventLoop::new()?;
    /// let deadline = event_loop.now() + Duration::from_millis(1);
    /// let timeout = event_loop.timer().timeout_at(deadline, |_| unreachable!("the reply was in time"));
    /// event_loop.handle().post(move |cx| {
    ///     cx.cancel(timeout);
    ///     cx.stop();
    /// })?;
    ///
    /// // The loop stalls until after the deadline.
    /// std::thread::sleep(Duration::from_millis(5));
    /// event_loop.run()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn timeout_at(self, when: Instant, f: impl FnOnce(&mut Context) + 'static) -> TimerId {
        let deadline = self.cx.shared.clock.time_of(when);
        self.finish_timeout(deadline, smallbox!(Once::new(f)))
    }

    /// Like [`timeout_at`](Self::timeout_at), once `delay` has passed.
    pub fn timeout_after(self, delay: Duration, f: impl FnOnce(&mut Context) + 'static) -> TimerId {
        let deadline = self.options.deadline_after(&self.cx.shared.clock, delay);
        self.finish_timeout(deadline, smallbox!(Once::new(f)))
    }

    /// Makes a timer that is not set yet, and that is not spent when it fires.
    ///
    /// It fires once each time that it is set with [`reschedule`](Context::reschedule), unless it is
    /// [`unset`](Context::unset) first, and it lasts until it is [cancelled](Context::cancel). That
    /// is what a protocol stack without I/O asks for.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    /// use punctual::{Context, TimerId};
    ///
    /// fn follow(cx: &mut Context, timer: TimerId, next_timeout: Option<Instant>) {
    ///     match next_timeout {
    ///         Some(when) => cx.reschedule(timer, when),
    ///         None => cx.unset(timer),
    ///     };
    /// }
    ///
    /// let mut event_loop = punctual::EventLoop::new()?;
    /// let timer = event_loop.timer().reusable(|cx, _tick| cx.stop());
    /// follow(&mut event_loop, timer, Some(Instant::now() + Duration::from_millis(1)));
    /// event_loop.run()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn reusable(self, f: impl FnMut(&mut Context, Tick) + 'static) -> TimerId {
        let options = Options { alignment: Alignment::Start, ..self.options };
        TimerBuilder { options, ..self }.every(Duration::MAX, f)
    }

    /// The precision that the timer will have: the one chosen, or else the loop's default.
    #[inline]
    pub(in crate::event_loop) fn effective_precision(&self) -> Precision {
        self.cx.timers.precision(self.options.precision)
    }

    #[inline]
    fn finish(self, arm: impl Arm, callback: TimerCallback) -> TimerId {
        let callback = match self.warm_up {
            Some(hook) => self.cx.timers.add_warm_up(hook, callback),
            None => callback,
        };
        arm(self.cx, callback)
    }

    fn finish_timeout(self, deadline: Time, callback: TimerCallback) -> TimerId {
        let precision = self.effective_precision();
        self.cx.catch_up.note_user_timeout();
        self.cx.timers.arm_in(&self.cx.shared, Class::Timeout, deadline, precision, callback)
    }
}
