//! Passing a session's commands to the machine. The sends are in `write`.

use std::time::Duration;

use super::Driver;
use crate::net::tcp::filter::Filter;
use crate::net::tcp::framing::Framing;
use crate::net::tcp::machine::SessionState;

impl Driver<'_> {
    pub(in crate::net::tcp::connection) fn pause_reading(&mut self) {
        self.machine_mut().pause_reading(self.cx.now());
        self.settle();
    }

    pub(in crate::net::tcp::connection) fn resume_reading(&mut self) {
        let was_paused = self.machine_mut().resume_reading(self.cx.now());
        self.settle();
        if was_paused {
            // The session may be running, so it cannot be offered the held input from here.
            let id = self.conn.id;
            self.cx.defer(move |cx| {
                Driver::with_profiled(cx, id, |mut driver| driver.deliver_held_input());
            });
            self.final_reads_in_steps();
        }
    }

    pub(in crate::net::tcp::connection) fn take_input(&mut self) -> Vec<u8> {
        let input = self.machine_mut().take_input();
        self.settle();
        input
    }

    pub(in crate::net::tcp::connection) fn set_framing(&mut self, framing: Option<Framing>) {
        let follow_up = self.machine_mut().set_framing(framing);
        self.follow_up(follow_up);
    }

    pub(in crate::net::tcp::connection) fn add_filter(&mut self, filter: Box<dyn Filter>) {
        self.machine_mut().add_filter(filter, SessionState::Open, self.cx.now());
        self.conn.owner.note_handshake_begun();
        self.settle();
        // A filter gets its first call even with no input, so that it can start a handshake.
        self.deliver_after_timers();
    }

    pub(in crate::net::tcp::connection) fn set_idle_timeout(&mut self, timeout: Duration) {
        self.machine_mut().set_idle_timeout(timeout, self.cx.now());
        self.settle();
    }

    pub(in crate::net::tcp::connection) fn set_session_memory(&mut self, bytes: usize) {
        self.machine_mut().set_session_memory(bytes);
        self.settle();
    }

    pub(in crate::net::tcp::connection) fn finish_sending(&mut self) {
        self.machine_mut().finish_sending(self);
        self.settle();
    }

    pub(in crate::net::tcp::connection) fn close(&mut self) {
        self.machine_mut().close(self);
        self.settle();
    }

    pub(in crate::net::tcp::connection) fn close_when_done(&mut self) {
        let follow_up = self.machine_mut().close_when_done(self);
        self.follow_up(follow_up);
    }
}
