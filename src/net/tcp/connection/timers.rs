//! A connection's own timers, as a session arms them.

use std::any::Any;
use std::fmt;
use std::time::{Duration, Instant};

use super::driver::{ConnectionTimer, Driver, TimerCall};
use super::{Connection, Session};
use crate::net::sessions::{TimerOptions, TimerPlan};
use crate::{MissedTicks, Period, Precision, Tick};

/// One of a connection's timers with options, from [`Connection::timer`]. End it with `at`, `after` or
/// `every`.
///
/// ```
/// use punctual::net::{Connection, Session};
/// use punctual::{Period, Precision};
/// use std::time::Duration;
///
/// struct Player {
///     frame: u64,
/// }
///
/// impl Session for Player {
///     fn on_open(&mut self, conn: &mut Connection<'_>) {
///         let period = Period::ticks_per(60, Duration::from_secs(1));
///         conn.timer().precision(Precision::Exact).every(period, |player: &mut Self, conn, tick| {
///             player.frame += 1 + tick.missed;
///             conn.send(&player.frame.to_be_bytes());
///         });
///     }
///
///     fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
///         data.len()
///     }
/// }
/// ```
#[must_use = "no timer is armed until `at`, `after` or `every` is called"]
pub struct ConnectionTimerBuilder<'a> {
    driver: Driver<'a>,
    options: TimerOptions,
}

impl<'a> ConnectionTimerBuilder<'a> {
    pub(super) fn new(driver: Driver<'a>) -> ConnectionTimerBuilder<'a> {
        let options = TimerOptions::new(driver.cx.default_precision());
        ConnectionTimerBuilder { driver, options }
    }

    /// Sets the precision, in place of the default of the loop that the connection is on now.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.options.precision = precision;
        self
    }

    /// Chooses what [`every`](Self::every) does after a stall.
    pub fn on_missed(mut self, rule: MissedTicks) -> Self {
        self.options.on_missed = rule;
        self
    }

    /// Puts the first tick of [`every`](Self::every) at `start`, and makes [`after`](Self::after) count
    /// from it.
    pub fn starting_at(mut self, start: Instant) -> Self {
        self.options.start = Some(start);
        self
    }

    /// Arms it as [`Connection::run_at`] does.
    pub fn at<S: Session>(
        self,
        when: Instant,
        f: impl FnOnce(&mut S, &mut Connection<'_>) + Send + 'static,
    ) -> ConnectionTimer {
        let plan = self.options.at(when);
        self.arm_once(plan, f)
    }

    /// Arms it as [`Connection::run_after`] does.
    pub fn after<S: Session>(
        self,
        delay: Duration,
        f: impl FnOnce(&mut S, &mut Connection<'_>) + Send + 'static,
    ) -> ConnectionTimer {
        let plan = self.options.after(delay, self.driver.cx.now());
        self.arm_once(plan, f)
    }

    /// Arms it as [`Connection::run_every`] does, and gives `f` each [`Tick`].
    ///
    /// With a period of `Duration::MAX`, it fires only when it is [rescheduled](Connection::reschedule).
    pub fn every<S: Session>(
        mut self,
        period: impl Into<Period>,
        f: impl FnMut(&mut S, &mut Connection<'_>, Tick<ConnectionTimer>) + Send + 'static,
    ) -> ConnectionTimer {
        let plan = self.options.every(period.into(), self.driver.cx.now());
        self.driver.add_timer(plan, for_any_session(f))
    }

    fn arm_once<S: Session>(
        mut self,
        plan: TimerPlan,
        f: impl FnOnce(&mut S, &mut Connection<'_>) + Send + 'static,
    ) -> ConnectionTimer {
        let mut f = Some(f);
        let call = for_any_session(move |session, conn, _| {
            if let Some(f) = f.take() {
                f(session, conn);
            }
        });
        self.driver.add_timer(plan, call)
    }
}

/// Wraps a timer's callback so that it takes any session, and panics unless that is an `S`.
fn for_any_session<S: Session>(
    mut f: impl FnMut(&mut S, &mut Connection<'_>, Tick<ConnectionTimer>) + Send + 'static,
) -> TimerCall {
    Box::new(move |session, conn, tick| {
        let session = (session as &mut dyn Any).downcast_mut();
        f(session.expect("a timer was given another session's type"), conn, tick);
    })
}

impl fmt::Debug for ConnectionTimerBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectionTimerBuilder").field("options", &self.options).finish()
    }
}
