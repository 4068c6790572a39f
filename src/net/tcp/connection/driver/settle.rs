//! Carrying out the machine's actions, and making the loop wait for what the machine waits for.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::{Attached, Driver, files, lifecycle};
use crate::Interest;
use crate::net::CloseReason;
use crate::net::tcp::freeing;
use crate::net::tcp::machine::{Action, FilePart, Wait, WaitFor};

impl Driver<'_> {
    /// Polls the machine until it has nothing more to do. This never calls the session, so it is safe
    /// inside one of the session's methods.
    pub(super) fn settle(&mut self) {
        loop {
            let action = self.machine_mut().poll_action(self);
            match action {
                Action::ReadFile(part) => self.read_file(part),
                Action::Discard(outbox) => {
                    freeing::release_in_steps(self.cx, outbox.into_buffers())
                }
                Action::RelocateInput => self.relocate_input_in_steps(),
                Action::Free(buffer) => freeing::free(self.cx, buffer),
                Action::Finish => {
                    let id = self.conn.id;
                    self.cx.defer(move |cx| lifecycle::finish(cx, id));
                }
                Action::Wait(wait) => {
                    match self.wait(&wait) {
                        Ok(()) => self.report_memory(&wait),
                        Err(error) => self.end(CloseReason::Error(error)),
                    }
                    return;
                }
                Action::Nothing => return,
            }
        }
    }

    fn read_file(&mut self, part: FilePart) {
        // The data comes by mail, because the connection may have moved by then.
        let mailbox = Arc::clone(self.mailbox());
        files::read(self.cx, part, move |result| mailbox.deliver_file_read(result));
    }

    /// Brings the server's figures, the timers and the watch into line with the machine.
    fn wait(&mut self, wait: &Wait) -> io::Result<()> {
        self.conn.report_queue(wait.queued_bytes);
        self.arm_output_timer(wait.output_time);
        if let Some(deadline) = wait.deadline {
            self.arm_timeout(deadline);
        }
        self.update_watch(wait.socket)
    }

    fn update_watch(&mut self, wait_for: WaitFor) -> io::Result<()> {
        let Some(watch) = self.conn.watch.get() else { return Ok(()) };
        if self.conn.watched_for.replace(wait_for) == wait_for {
            return Ok(());
        }
        let interest = match wait_for {
            WaitFor::Input => Interest::READ,
            WaitFor::Room => Interest::WRITE,
            WaitFor::InputAndRoom => Interest::READ | Interest::WRITE,
            WaitFor::Reset => Interest::READ.edge(),
            WaitFor::Nothing => Interest::NONE,
        };
        match self.cx.modify(watch, interest) {
            // Without edge triggering, a reset is found by the next read or write.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.cx.modify(watch, Interest::NONE)
            }
            result => result,
        }
    }
}

impl Attached {
    /// Updates this connection's part of its server's count of queued bytes.
    #[inline]
    pub(super) fn report_queue(&self, queued: usize) {
        let before = self.extras.get().map_or(0, |extras| extras.reported_queue.get());
        if queued != before {
            self.extras().reported_queue.set(queued);
            self.owner.count(|traffic| &traffic.queued, queued.wrapping_sub(before));
        }
    }
}
