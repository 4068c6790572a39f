//! Reaching a session by its id, from another callback on its loop.

use std::any::Any;

use super::id::PeerId;
use super::peer::Peer;
use super::session::UdpSession;
use super::shard::Shard;
use crate::Context;

impl PeerId {
    /// Lends the peer to `f`, from a timer or any other callback on its loop.
    ///
    /// Returns `None` if the session has closed or is on another loop.
    pub fn with<R>(self, cx: &mut Context, f: impl FnOnce(&mut Peer<'_>) -> R) -> Option<R> {
        let (shard, entry) = Shard::find_session(cx, self)?;
        Some(cx.requester_scope(|cx| {
            f(&mut Peer { cx, endpoint: &shard.endpoint, state: &entry.state, current: None })
        }))
    }

    /// Like [`with`](Self::with), but lends the session too. A panic in `f` ends the session.
    ///
    /// It also returns `None` if the session is not an `S`, or is the one that is running.
    pub fn with_session<S: UdpSession, R>(
        self,
        cx: &mut Context,
        f: impl FnOnce(&mut S, &mut Peer<'_>) -> R,
    ) -> Option<R> {
        let (shard, entry) = Shard::find_session(cx, self)?;
        shard.call(cx, &entry, None, |session, peer| {
            let session = (session as &mut dyn Any).downcast_mut()?;
            Some(f(session, peer))
        })?
    }
}
