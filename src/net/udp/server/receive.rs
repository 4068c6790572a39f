//! Taking a datagram from a shard's own socket, and keeping it in order while its peer is being steered.
//!
//! The system handles one peer's datagrams one after another. So once the first has reached the new socket,
//! all the earlier ones are in the old one, or have been read from it. The gate holds that first datagram, and
//! any that follow, until the other loops have forwarded what their sockets have.

use std::ops::ControlFlow;

use super::dispatch::Incoming;
use super::id::ServerId;
use super::other_shards::after_input_of;
use super::shard::Shard;
use super::steering::Caught;
use crate::Context;
use crate::net::udp::datagram::Datagram;

impl Shard {
    #[inline]
    pub(super) fn handle_datagram(&self, cx: &mut Context, datagram: Datagram<'_>) {
        let key = match &self.endpoint.directory.rules.key_by {
            Some(key_of) => key_of(datagram),
            None => Some(datagram.route.peer.into()),
        };
        let Some(key) = key else {
            self.count_refused();
            return;
        };
        let incoming = Incoming { datagram, key, received_by: self.index };
        match self.gate.catches(datagram.route.peer) {
            None => self.dispatch(cx, incoming),
            Some(caught) => self.hold(cx, caught, incoming),
        }
    }

    #[cold]
    fn hold(&self, cx: &mut Context, caught: Caught, incoming: Incoming<'_>) {
        let Some(parcel) = self.parcel(incoming.datagram, self.index) else {
            self.count_refused();
            return;
        };
        self.gate.hold(caught, (incoming.key, parcel));
        self.wait_for_other_sockets(cx);
    }

    /// Starts a wait on behalf of the datagrams that are held, unless one is under way.
    fn wait_for_other_sockets(&self, cx: &mut Context) {
        if self.gate.begin_wait() {
            let server = self.server;
            let others = self.endpoint.directory.every_loop().filter(|&index| index != self.index);
            after_input_of(cx, self, others, move |cx| release(cx, server));
        }
    }
}

/// Dispatches the datagrams that have waited long enough, one a step.
fn release(cx: &mut Context, server: ServerId) {
    let Some(shard) = Shard::find(cx, server) else { return };
    cx.run_in_steps(move |cx| {
        let Some((key, parcel)) = shard.gate.release_next() else {
            shard.wait_for_other_sockets(cx);
            return ControlFlow::Break(());
        };
        let incoming = Incoming { datagram: parcel.datagram(), key, received_by: shard.index };
        cx.contain(|cx| shard.dispatch(cx, incoming));
        ControlFlow::Continue(())
    });
}
