//! Running a connection's own timers. The loop has one timer, for the most urgent of them.

use std::sync::atomic::AtomicU64;
use std::time::Instant;

use super::Driver;
use crate::net::sessions::{NextTimer, TimerPlan};
use crate::net::tcp::connection::{Connection, Session};
use crate::{Context, Tick};

/// Identifies one of a connection's timers, for [`Connection::cancel`] and [`Connection::reschedule`].
///
/// It stays valid when the connection moves, and is never reused. Dropping it does not cancel the
/// timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionTimer(u64);

/// The callback of a connection's timer.
pub(in crate::net::tcp::connection) type TimerCall =
    Box<dyn FnMut(&mut dyn Session, &mut Connection<'_>, Tick<ConnectionTimer>) + Send>;

impl Driver<'_> {
    pub(in crate::net::tcp::connection) fn add_timer(
        &mut self,
        plan: TimerPlan,
        f: TimerCall,
    ) -> ConnectionTimer {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let timer = ConnectionTimer(crate::platform::next_id(&NEXT));
        self.conn.extras().timers.borrow_mut().add(timer, plan, f);
        self.arm_timer();
        timer
    }

    pub(in crate::net::tcp::connection) fn cancel_timer(&mut self, timer: ConnectionTimer) -> bool {
        let cancelled = self.conn.extras().timers.borrow_mut().cancel(timer);
        self.arm_timer();
        cancelled.is_some()
    }

    pub(in crate::net::tcp::connection) fn reschedule_timer(
        &mut self,
        timer: ConnectionTimer,
        when: Instant,
    ) -> bool {
        let exists = self.conn.extras().timers.borrow_mut().reschedule(timer, when);
        self.arm_timer();
        exists
    }

    /// Sets the loop's timer for the next of the connection's, or cancels it if there is none.
    pub(super) fn arm_timer(&mut self) {
        let Some(extras) = self.conn.extras.get() else { return };
        let next = extras.timers.borrow().next();
        if next == extras.timer.get().map(|(_, armed)| armed) {
            return;
        }
        let id = self.conn.id;
        let fire = move |cx: &mut Context| {
            Driver::with_profiled(cx, id, |mut driver| driver.fire_next_timer());
        };
        let arm =
            |next: NextTimer| (self.cx.timer().precision(next.precision).at(next.at, fire), next);
        if let Some((old, _)) = extras.timer.replace(next.map(arm)) {
            self.cx.cancel(old);
        }
    }

    fn fire_next_timer(&mut self) {
        let extras = self.conn.extras();
        extras.timer.set(None);
        // A connection that is moving arms its timer again when it arrives.
        if self.machine().is_over() || self.machine().is_moving() {
            return;
        }
        let fired = extras.timers.borrow_mut().pop_due(self.cx.now());
        if let Some(mut fired) = fired {
            self.call_session(|session, conn| (fired.callback)(session, conn, fired.tick));
            let finished = extras.timers.borrow_mut().put_back(fired);
            self.cx.contain(|_| drop(finished));
        }
        self.arm_timer();
    }
}
