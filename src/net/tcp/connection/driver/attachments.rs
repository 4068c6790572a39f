//! Other layers' state that belongs to a connection: it hears when the connection drains, follows it to
//! another loop, and ends with it.

use super::Driver;
use crate::Context;
use crate::net::tcp::connection::Connection;

/// Something that a later layer keeps with a connection. No method may run the user's code uncontained.
pub(crate) trait Attachment: Send {
    /// Tells it from the connection's other attachments.
    #[cfg_attr(not(feature = "broadcast"), expect(dead_code))]
    fn key(&self) -> u64;

    /// The connection was backed up, and no longer is.
    fn on_drain(&mut self, cx: &mut Context);

    /// The connection is leaving this loop. Take along whatever is kept there.
    fn on_leave(&mut self, cx: &mut Context);

    /// The connection is on a loop again.
    fn on_arrive(&mut self, conn: &mut Connection<'_>);

    /// The session is about to close.
    fn on_close(self: Box<Self>, cx: &mut Context);
}

impl Driver<'_> {
    #[cfg(feature = "broadcast")]
    pub(in crate::net::tcp::connection) fn attach(&mut self, attachment: Box<dyn Attachment>) {
        self.conn.extras().attachments.borrow_mut().push(attachment);
    }

    #[cfg(feature = "broadcast")]
    pub(in crate::net::tcp::connection) fn detach(&mut self, key: u64) {
        self.conn.extras().attachments.borrow_mut().retain(|attachment| attachment.key() != key);
    }

    pub(super) fn for_each_attachment(
        &mut self,
        mut f: impl FnMut(&mut dyn Attachment, &mut Connection<'_>),
    ) {
        let Some(extras) = self.conn.extras.get() else { return };
        for attachment in extras.attachments.borrow_mut().iter_mut() {
            f(&mut **attachment, &mut Connection(Driver { cx: self.cx, conn: self.conn }));
        }
    }
}

pub(super) fn close_all(cx: &mut Context, attachments: Vec<Box<dyn Attachment>>) {
    for attachment in attachments {
        cx.contain(|cx| attachment.on_close(cx));
    }
}
