//! The loop's timeout for the machine's deadline. The session's own timers are in `timers`.

use std::time::{Duration, Instant};

use super::{Armed, Driver};
use crate::net::tcp::limits::{AfterTimeout, TimeoutKind};
use crate::net::tcp::machine::ConnectionEvent;
use crate::{Context, Precision};

/// Lets the timeouts of connections that opened together share a wake-up.
const SLACK: Precision = Precision::Within(Duration::from_millis(2));

impl Driver<'_> {
    /// Makes sure that `on_timeout` runs by `deadline`. An earlier timeout is left alone, so that traffic,
    /// which only puts deadlines off, costs the loop nothing.
    pub(super) fn arm_timeout(&mut self, deadline: Instant) {
        if self.conn.timeout.get().is_some_and(|armed| armed.at <= deadline) {
            return;
        }
        let id = self.conn.id;
        let timeout = self.cx.set_timeout(deadline, SLACK, move |cx: &mut Context| {
            Driver::with(cx, id, |mut driver| driver.on_timeout());
        });
        if let Some(later) = self.conn.timeout.replace(Some(Armed { id: timeout, at: deadline })) {
            self.cx.cancel_timeout(later.id);
        }
    }

    fn on_timeout(&mut self) {
        self.conn.timeout.set(None);
        // The session's work may have finished, and then the connection closes in order instead.
        self.handle(ConnectionEvent::WorkChanged);
        let expired = self.machine_mut().handle_timeout(self.cx.caught_up(), self);
        if let Some(expired) = expired {
            let kind = expired.kind();
            // A joined connection is paused only until its partner drains, or times out itself.
            let answer = if kind == TimeoutKind::PausedAfterReset && self.partner().is_some() {
                Some(AfterTimeout::Wait)
            } else {
                self.call_session(|session, conn| session.on_timeout(conn, kind))
            };
            let answer = answer.unwrap_or(AfterTimeout::Close);
            self.machine_mut().handle_timeout_answer(expired, answer, self);
        }
        self.settle();
    }
}
