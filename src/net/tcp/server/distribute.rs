//! Spreading a server's new connections over a group of loops.

use std::sync::Arc;

use super::accept::{self, Accepted};
use super::listener::Listener;
use crate::net::tcp::connection::Session;
use crate::net::tcp::id::ConnectionId;
use crate::{Closed, Context, LoopGroup};

pub(super) type MakeSession = dyn Fn(ConnectionId) -> Box<dyn Session> + Send + Sync;

/// Gives connections to a group of loops. The loop that accepts owns this. If that loop shuts down, and so
/// drops this, another loop takes over the accepting.
struct Distributor {
    loops: LoopGroup,
    listener: Arc<Listener>,
    make_session: Arc<MakeSession>,
}

/// Accepts on the first of `loops` that is open, for all of them.
pub(super) fn start(
    loops: &LoopGroup,
    listener: &Arc<Listener>,
    make_session: &Arc<MakeSession>,
) -> Result<(), Closed> {
    for handle in loops.handles() {
        let loops = loops.clone();
        let listener = Arc::clone(listener);
        let make_session = Arc::clone(make_session);
        // The distributor is made on the loop, because dropping one would call this function again.
        let begin = move |cx: &mut Context| {
            let distributor = Distributor { loops, listener: Arc::clone(&listener), make_session };
            accept::start(
                cx,
                listener,
                Box::new(move |cx, accepted| distributor.place(cx, accepted)),
            );
        };
        if handle.post(begin).is_ok() {
            return Ok(());
        }
    }
    Err(Closed)
}

impl Distributor {
    /// Opens the connection on the least loaded loop, or on this one if that refuses it.
    fn place(&self, cx: &mut Context, accepted: Accepted) {
        let make_session = Arc::clone(&self.make_session);
        let open = move |cx: &mut Context| accepted.open(cx, move |id| make_session(id));
        if let Err(refused) = self.loops.pick().try_post(open) {
            cx.defer(refused.into_inner());
        }
    }
}

impl Drop for Distributor {
    fn drop(&mut self) {
        if self.listener.listening.registry.is_accepting() {
            // An error means that no loop is left to accept for.
            _ = start(&self.loops, &self.listener, &self.make_session);
        }
    }
}
