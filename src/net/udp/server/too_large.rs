//! Telling sessions that a datagram was too large for their peer's path.

use std::ops::ControlFlow;

use super::id::ServerId;
use super::shard::Shard;
use crate::Context;
use crate::net::udp::datagram::TooLarge;

/// Calls `on_too_large`, one session a step, for every session on this loop whose standing route has the
/// datagram's address. The socket does not know which of them sent it, and they all share the path.
pub(super) fn report_too_large(cx: &mut Context, server: ServerId, refused: TooLarge) {
    let Some(shard) = Shard::find(cx, server) else { return };
    let address = refused.route.peer;
    let size = refused.size;
    let mut next_serial = 0;
    cx.run_in_steps(move |cx| {
        let Some(id) = shard.endpoint.next_at_address(address, next_serial) else {
            return ControlFlow::Break(());
        };
        next_serial = id.serial + 1;
        if let Some(entry) = shard.entries.get(id)
            && !entry.state.is_closing()
        {
            shard.call(cx, &entry, None, |session, peer| session.on_too_large(peer, size));
        }
        ControlFlow::Continue(())
    });
}
