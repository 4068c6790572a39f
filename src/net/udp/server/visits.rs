//! Making the calls of `UdpServer::for_each_session`.

use std::rc::Rc;

use super::id::{PeerId, ServerId};
use super::shard::{Entry, Shard};
use crate::Context;
use crate::net::sessions::{Pass, Table};

/// Makes the calls that the server's sessions on this loop are owed, for one session in each step.
pub(super) fn visit_sessions(cx: &mut Context, server: ServerId) {
    if let Some(shard) = Shard::find(cx, server) {
        VisitAll { shard }.start(cx);
    }
}

/// A session that is moving has its calls when it arrives.
pub(super) fn make_owed_visits(cx: &mut Context, entry: &Entry) {
    let peer = &entry.state;
    while !peer.is_moving() && !peer.is_closing() {
        let Some(visit) = peer.visits.borrow_mut().advance() else { break };
        // The last session to have the call drops the user's closure.
        cx.contain(move |cx| visit(cx, peer.id));
    }
}

struct VisitAll {
    shard: Rc<Shard>,
}

impl Pass for VisitAll {
    type Key = PeerId;
    type Entry = Entry;

    fn table(&self) -> &Table<PeerId, Entry> {
        &self.shard.entries
    }

    /// Without this, what many sessions send could overflow the send queue.
    fn make_room(&self, cx: &mut Context) -> bool {
        self.shard.endpoint.socket.flush_full_batch(cx)
    }

    fn visit(&self, cx: &mut Context, entry: Rc<Entry>) {
        make_owed_visits(cx, &entry);
    }
}
