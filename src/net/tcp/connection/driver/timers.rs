//! Running a connection's own timers. The loop has one timer, for the first of them.

use std::time::{Duration, Instant};

use super::{Armed, Driver};
use crate::Context;
use crate::net::tcp::connection::timer_set::ConnectionTimer;
use crate::net::tcp::connection::{Connection, Session};

/// The callback of a connection's timer.
pub(in crate::net::tcp::connection) type TimerCall =
    Box<dyn FnMut(&mut dyn Session, &mut Connection<'_>) + Send>;

impl Driver<'_> {
    /// `when` is `None` for a time that is further off than an `Instant` can hold.
    pub(in crate::net::tcp::connection) fn add_timer(
        &mut self,
        when: Option<Instant>,
        period: Option<Duration>,
        f: TimerCall,
    ) -> ConnectionTimer {
        let timer = self.conn.extras().timers.borrow_mut().add(when, period, f);
        self.arm_timer();
        timer
    }

    pub(in crate::net::tcp::connection) fn cancel_timer(&mut self, timer: ConnectionTimer) -> bool {
        let cancelled = self.conn.extras().timers.borrow_mut().cancel(timer);
        self.arm_timer();
        cancelled.is_some()
    }

    /// Sets the loop's timer for the first of the connection's, or cancels it if there is none.
    pub(super) fn arm_timer(&mut self) {
        let Some(extras) = self.conn.extras.get() else { return };
        let first = extras.timers.borrow().first_deadline();
        if first == extras.timer.get().map(|armed| armed.at) {
            return;
        }
        let old = extras.timer.take();
        if let Some(at) = first {
            let id = self.conn.id;
            let timer = self.cx.run_at(at, move |cx: &mut Context| {
                Driver::with_profiled(cx, id, |mut driver| driver.fire_first_timer());
            });
            extras.timer.set(Some(Armed { id: timer, at }));
        }
        if let Some(old) = old {
            self.cx.cancel(old.id);
        }
    }

    fn fire_first_timer(&mut self) {
        let extras = self.conn.extras();
        let now = self.cx.now();
        extras.timer.set(None);
        // A connection that is moving arms its timer again when it arrives.
        if self.machine().is_over() || self.machine().is_moving() {
            return;
        }
        let fired = extras.timers.borrow_mut().pop_due(now);
        if let Some(mut fired) = fired {
            self.call_session(&mut fired.callback);
            let finished = extras.timers.borrow_mut().put_back(fired, now);
            self.cx.contain(|_| drop(finished));
        }
        self.arm_timer();
    }
}
