//! Moving a live connection to another loop.

use std::any::Any;

use super::lifecycle::Detached;
use super::{Connection, ConnectionId, Session};
use crate::{Context, Handle};

/// A move that has been asked for.
pub(super) struct Move {
    to: Handle,
    depart: fn(&mut Context, ConnectionId, &Handle),
}

impl Connection<'_> {
    /// Moves the connection to another loop when the current batch ends, with its session, its
    /// buffers and its timeouts. No byte is lost, doubled or reordered.
    ///
    /// `S` is the session's type, which must be `Send`: in a session, write `move_to::<Self>`. The
    /// session hears of it in [`on_leave`](Session::on_leave) and [`on_arrive`](Session::on_arrive).
    /// The connection stays if `to` has shut down or is at its task limit.
    ///
    /// ```compile_fail,E0277
    /// # use punctual::net::{Connection, Session};
    /// struct Local(std::rc::Rc<punctual::Handle>);
    ///
    /// impl Session for Local {
    ///     fn on_data(&mut self, conn: &mut Connection<'_>, _: &[u8]) -> usize {
    ///         conn.move_to::<Self>(&self.0);
    ///         0
    ///     }
    /// }
    /// ```
    ///
    /// # Panics
    ///
    /// If the session is not an `S`, that counts as its panic, at the time of the move.
    pub fn move_to<S: Session + Send>(&mut self, to: &Handle) {
        let asked = Move { to: to.clone(), depart: depart::<S> };
        self.link.state.borrow_mut().moving = Some(asked);
        let id = self.id();
        self.cx.defer(move |cx| {
            let asked = id.with(cx, |conn| conn.link.state.borrow_mut().moving.take()).flatten();
            if let Some(Move { to, depart }) = asked.filter(|asked| asked.to != cx.handle()) {
                depart(cx, id, &to);
            }
        });
    }
}

fn depart<S: Session + Send>(cx: &mut Context, id: ConnectionId, to: &Handle) {
    let is_leaving = id.with(cx, |conn| {
        if !conn.link.state.borrow().is_open() {
            return false;
        }
        conn.call(|session, conn| {
            assert!(
                (&*session as &dyn Any).is::<S>(),
                "`move_to` was given another session's type"
            );
            session.on_leave(conn);
        });
        !conn.link.state.borrow().is_over()
    });
    if is_leaving == Some(true)
        && let Some((detached, session)) = Detached::from(cx, id)
        && let Ok(session) = (session as Box<dyn Any>).downcast::<S>()
    {
        let arrive =
            move |cx: &mut Context| detached.attach(cx, session, |it, conn| it.on_arrive(conn));
        if let Err(refused) = to.try_post(arrive) {
            refused.into_inner()(cx);
        }
    }
}
