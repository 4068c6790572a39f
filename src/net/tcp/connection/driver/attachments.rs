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

    /// Another process wants the connection. Send it what it is still owed.
    #[cfg(all(feature = "handover", unix))]
    fn catch_up(&mut self, cx: &mut Context) -> CatchUp;

    /// The session is about to close.
    fn on_close(self: Box<Self>, cx: &mut Context);
}

/// Whether a connection has been given all that an attachment has for it. The worst comes last.
#[cfg(all(feature = "handover", unix))]
#[cfg_attr(not(feature = "broadcast"), expect(dead_code))]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CatchUp {
    Done,
    /// It has not, and will not be.
    Impossible,
    /// Ask again soon.
    UnderWay,
}

#[cfg(all(feature = "handover", unix))]
impl super::Attached {
    pub(super) fn has_attachments(&self) -> bool {
        self.extras.get().is_some_and(|extras| !extras.attachments.borrow().is_empty())
    }
}

#[cfg(all(feature = "handover", unix))]
impl Driver<'_> {
    pub(super) fn catch_up_attachments(&mut self) -> CatchUp {
        let mut worst = None;
        self.for_each_attachment(|it, conn| worst = worst.max(Some(it.catch_up(conn.0.cx))));
        worst.unwrap_or(CatchUp::Impossible)
    }

    pub(super) fn set_continues_stream(&mut self, continues: bool) {
        if continues || self.conn.extras.get().is_some() {
            self.conn.extras().continues_stream.set(continues);
        }
    }
}

// For feeds, whatever the features.
#[cfg(feature = "broadcast")]
impl Connection<'_> {
    /// Whether the connection has just come from a process whose channel had nothing more for it.
    pub(crate) fn continues_stream(&self) -> bool {
        self.0.conn.extras.get().is_some_and(|extras| extras.continues_stream.get())
    }

    /// Whether another process is taking the connections of this one's server.
    pub(crate) fn may_be_handed_over(&self) -> bool {
        self.0.conn.owner.registry().is_some_and(|registry| registry.is_departing())
    }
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
