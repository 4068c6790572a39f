//! Arming, moving and cancelling timers.

use std::time::{Duration, Instant, SystemTime};

use crate::event_loop::{Context, Tick, TimerBuilder, TimerId};
use crate::timer::Period;

impl Context {
    /// Runs `f` at `when`, and never before. A time that has passed means as soon as possible.
    #[inline]
    pub fn run_at(&mut self, when: Instant, f: impl FnOnce(&mut Context) + 'static) -> TimerId {
        self.timer().at(when, f)
    }

    /// Runs `f` once `delay` has passed, counted from this call.
    #[inline]
    pub fn run_after(
        &mut self,
        delay: Duration,
        f: impl FnOnce(&mut Context) + 'static,
    ) -> TimerId {
        self.timer().after(delay, f)
    }

    /// Runs `f` every `period`, starting one period from now, without drift.
    ///
    /// The period is a `Duration`, or a [`Period`] for an exact ratio. After a stall it fires once, and
    /// [`Tick::missed`] counts the ticks skipped. A zero period means once a turn.
    pub fn run_every(
        &mut self,
        period: impl Into<Period>,
        f: impl FnMut(&mut Context, Tick) + 'static,
    ) -> TimerId {
        self.timer().every(period, f)
    }

    /// Runs `f` when the wall clock reaches `when`, and never before. A time that has passed means as
    /// soon as possible.
    ///
    /// Unlike other timers, it follows the wall clock when that is set forwards or back, and counts the time
    /// that the machine spends suspended. Linux reports such a jump at once; on other systems it is noticed
    /// within about a second. [`cancel`](Self::cancel) takes the id, and [`reschedule`](Self::reschedule) makes
    /// it an ordinary timer.
    ///
    /// On Linux the loop holds one more descriptor while it has such timers. Other timers follow `Instant`,
    /// which by the systems' documentation counts a suspend on Windows, does not on Linux or macOS, and may do
    /// either on the BSDs. Where it counts, those timers are overdue after a suspend.
    ///
    /// ```
    /// use std::time::{Duration, SystemTime};
    ///
    /// const HOUR: u64 = 3_600;
    /// let mut event_loop = punctual::EventLoop::builder().virtual_time().build()?;
    /// let now = event_loop.system_time().duration_since(SystemTime::UNIX_EPOCH).unwrap();
    /// let on_the_hour = SystemTime::UNIX_EPOCH + Duration::from_secs((now.as_secs() / HOUR + 1) * HOUR);
    ///
    /// event_loop.run_at_system_time(on_the_hour, |cx| cx.stop());
    /// event_loop.run()?;
    /// assert_eq!(event_loop.system_time(), on_the_hour);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn run_at_system_time(
        &mut self,
        when: SystemTime,
        f: impl FnOnce(&mut Context) + 'static,
    ) -> TimerId {
        self.timer().at_system_time(when, f)
    }

    /// Starts on a timer with options.
    #[inline]
    pub fn timer(&mut self) -> TimerBuilder<'_> {
        TimerBuilder::new(self)
    }

    /// Moves a pending timer to `when`, keeping its callback.
    ///
    /// Returns `false` if the timer is spent, as a one-shot timer is from the moment it starts.
    /// Postponing is cheap enough to do for every packet.
    ///
    /// A periodic timer's schedule starts again at `when`, and that tick is due at `when` however late
    /// it runs. So `reschedule(tick.id, tick.due + gap)` gives varying gaps that never drift.
    // When this is inlined, the cache misses of a run of postponements overlap better.
    #[inline(always)]
    pub fn reschedule(&mut self, id: TimerId, when: Instant) -> bool {
        self.timers.reschedule(id, self.shared.clock.time_of(when))
    }

    /// Takes away a timer's deadline, even one that has passed, but keeps the timer and its callback
    /// until it is [rescheduled](Self::reschedule) or cancelled. See [`TimerBuilder::reusable`].
    ///
    /// Returns `false` if the timer is spent.
    #[inline]
    pub fn unset(&mut self, id: TimerId) -> bool {
        self.timers.unset(id)
    }

    /// Stops a timer, even one that is already due, and drops its closure. From inside that
    /// closure, the drop comes when it returns.
    ///
    /// Returns `false` if the timer is spent.
    #[inline(always)]
    pub fn cancel(&mut self, id: TimerId) -> bool {
        self.timers.cancel(&self.shared, id)
    }

    /// Undoes [`TimerId::to_bits`]. A stale number gives a stale id. So does any other, such as another loop's,
    /// except by a chance of one in 2⁶⁴ for each timer that this loop has room for.
    ///
    /// ```
    /// let mut event_loop = punctual::EventLoop::new()?;
    /// let mut other_loop = punctual::EventLoop::new()?;
    /// let bits = event_loop.run_after(std::time::Duration::MAX, |_| ()).to_bits();
    /// other_loop.run_after(std::time::Duration::MAX, |_| ());
    ///
    /// let foreign = other_loop.timer_from_bits(bits);
    /// assert!(!other_loop.cancel(foreign));
    /// let id = event_loop.timer_from_bits(bits);
    /// assert!(event_loop.cancel(id));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[inline]
    pub fn timer_from_bits(&self, bits: u64) -> TimerId {
        self.timers.id_from_bits(bits)
    }

    /// Whether a timer is waiting for the current callback to return, or is about to be.
    ///
    /// [`run_in_steps`](Self::run_in_steps) asks this between its steps. Ask it yourself in work that
    /// the loop will come back to anyway, such as reading a socket that is still readable.
    #[inline(always)]
    pub fn is_timer_due(&self) -> bool {
        self.timers_need_the_loop()
    }
}
