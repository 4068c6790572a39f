//! Passing a session's output to the machine, and waking the connection for output that is held back.

use std::time::Duration;

use bytes::Bytes;

use super::{Armed, Driver};
use crate::net::Rate;
use crate::net::tcp::machine::{ConnectionEvent, FilePart, OutputTime, Sent};
use crate::{Context, Precision};

// Each of these sends returns whether its bytes are on their way.
impl Driver<'_> {
    #[inline(always)]
    pub(in crate::net::tcp::connection) fn send(&mut self, bytes: &[u8]) -> bool {
        let sent = self.machine_mut().send(bytes, self);
        self.after_send(sent)
    }

    pub(in crate::net::tcp::connection) fn send_bytes(&mut self, bytes: Bytes) -> bool {
        let sent = self.machine_mut().send_bytes(bytes, self);
        self.after_send(sent)
    }

    pub(in crate::net::tcp::connection) fn send_all(
        &mut self,
        buffers: impl IntoIterator<Item = Bytes>,
    ) -> bool {
        let mut buffers = buffers.into_iter();
        let sent = self.machine_mut().send_all(&mut buffers, self);
        self.after_send(sent)
    }

    pub(in crate::net::tcp::connection) fn send_file(&mut self, part: FilePart) -> bool {
        let sent = self.machine_mut().send_file(part, self);
        self.after_send(sent)
    }

    #[inline(always)]
    fn after_send(&mut self, sent: Sent) -> bool {
        match sent {
            Sent::Taken => true,
            Sent::Refused => false,
            Sent::Poll => {
                self.settle();
                self.machine().can_send()
            }
        }
    }
}

impl Driver<'_> {
    pub(in crate::net::tcp::connection) fn write_now(&mut self) {
        self.machine_mut().write_now(self);
        self.settle();
    }

    pub(in crate::net::tcp::connection) fn set_merge_delay(&mut self, delay: Duration) {
        self.machine_mut().set_merge_delay(delay, self.conn.id.0, self.cx.now());
        self.settle();
    }

    pub(in crate::net::tcp::connection) fn set_rate_limit(&mut self, rate: Rate) {
        self.machine_mut().set_rate_limit(rate, self.cx.now());
        self.settle();
    }

    /// Sets the loop's timer for the output that the machine holds back, or cancels it if there is none.
    #[inline]
    pub(super) fn arm_output_timer(&mut self, time: Option<OutputTime>) {
        let armed = self.conn.extras.get().and_then(|extras| extras.output_timer.get());
        if time.map(|time| time.at) != armed.map(|armed| armed.at) {
            self.replace_output_timer(time);
        }
    }

    fn replace_output_timer(&mut self, time: Option<OutputTime>) {
        let id = self.conn.id;
        let on_time = move |cx: &mut Context| {
            Driver::with_profiled(cx, id, |mut driver| {
                driver.conn.extras().output_timer.set(None);
                driver.handle(ConnectionEvent::OutputDue);
            });
        };
        let armed = time.map(|OutputTime { at, slack }| Armed {
            id: self.cx.timer().precision(Precision::Within(slack)).at(at, on_time),
            at,
        });
        if let Some(old) = self.conn.extras().output_timer.replace(armed) {
            self.cx.cancel(old.id);
        }
    }
}
