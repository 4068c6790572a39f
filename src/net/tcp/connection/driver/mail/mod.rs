//! Carrying out what other threads have asked of a connection.
//!
//! They leave data and requests in the connection's [`Mailbox`], which posts [`collect`] to the
//! connection's loop.

mod holds;
mod mailbox;
mod send_error;

use std::ops::ControlFlow;
use std::sync::Arc;

pub(in crate::net::tcp::connection) use self::holds::HoldKind;
pub(in crate::net::tcp::connection) use self::mailbox::Mailbox;
use self::mailbox::Request;
pub use self::send_error::SendError;
use super::Driver;
use crate::Context;
use crate::net::tcp::freeing;
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::machine::ConnectionEvent;

impl<'a> Driver<'a> {
    /// The connection's mailbox, which is created if it has none.
    pub(in crate::net::tcp::connection) fn mailbox(&mut self) -> &'a Arc<Mailbox> {
        let conn = self.conn;
        conn.extras().mailbox.get_or_init(|| {
            let machine = self.machine();
            let mailbox = Mailbox::new(
                conn.id,
                self.cx.handle(),
                machine.send_limit(),
                conn.owner.budget().cloned(),
            );
            // The new mailbox must refuse whatever it would be refusing if it had been there all along.
            if machine.is_over() {
                mailbox.close(self.cx);
            } else if !machine.can_send() {
                mailbox.take_last_data();
            }
            mailbox.set_session_state(machine.session_state());
            mailbox.report(machine.queued_bytes(), machine.held_memory());
            mailbox
        })
    }

    /// Takes up the mail that came while the connection was moving, and has later mail wake this loop.
    pub(super) fn collect_mail_after_move(&mut self) {
        if self.conn.existing_mailbox().is_some() {
            collect(self.cx, self.conn.id);
        }
    }

    /// Sends one batch of data from the mailbox, and carries out the request behind it, if any. Returns how
    /// many items that was.
    pub(super) fn take_mail(&mut self) -> usize {
        if self.machine().is_moving() {
            return 0;
        }
        let (buffers, request) = self.mailbox().take_batch();
        let taken = buffers.len() + usize::from(request.is_some());
        let mut buffers = buffers.into_iter();
        while buffers.len() > 0 && self.machine().can_send() {
            // `send_all` drops each buffer that is empty, and the destructor may be the user's code.
            self.cx.contain(|cx| Driver { cx, conn: self.conn }.send_all(&mut buffers));
        }
        for refused in buffers {
            freeing::drop_in_steps(self.cx, refused);
        }
        if let Some(request) = request {
            self.carry_out(request);
        }
        taken
    }

    fn carry_out(&mut self, request: Request) {
        if self.machine().is_over() {
            self.cx.contain(|_| drop(request));
            return;
        }
        match request {
            Request::Call(call) => _ = self.call_session(call),
            Request::Close => self.close(),
            Request::End(reason) => self.end(reason),
            Request::ReviewWork => self.handle(ConnectionEvent::WorkChanged),
            Request::FileRead(result) => self.handle(ConnectionEvent::FileRead(result)),
        }
    }
}

/// Takes as much mail as there is now, in steps. Mail that comes meanwhile posts this again.
fn collect(cx: &mut Context, id: ConnectionId) {
    let waiting =
        Driver::with(cx, id, |mut driver| driver.mailbox().begin_collecting(driver.cx.handle()));
    // A connection that has moved collects its mail when it arrives.
    let Some(mut left @ 1..) = waiting else { return };
    cx.run_in_steps(move |cx| {
        match Driver::with_profiled(cx, id, |mut driver| driver.take_mail()) {
            Some(taken @ 1..) if taken < left => {
                left -= taken;
                ControlFlow::Continue(())
            }
            _ => ControlFlow::Break(()),
        }
    });
}
