//! Having several of a server's shards do something, and hearing when they all have.

use super::id::LoopIndex;
use super::shard::Shard;
use crate::Context;
use crate::net::sessions::{Busy, Done};

/// Runs `work` on each of `loops`, and `then` on this one once they have all dropped their `Busy`. A loop
/// whose shard has stopped is left out.
pub(super) fn on_shards(
    cx: &mut Context,
    shard: &Shard,
    loops: impl IntoIterator<Item = LoopIndex>,
    work: impl FnOnce(&mut Context, &Shard, Busy) + Clone + Send + 'static,
    then: impl FnOnce(&mut Context) + 'static,
) {
    let server = shard.server;
    let (done, busy) = Done::new();
    for index in loops {
        let work = work.clone();
        let busy = busy.clone();
        _ = shard.endpoint.directory.handle_of(index).post(move |cx| {
            if let Some(shard) = Shard::find(cx, server) {
                work(cx, &shard, busy);
            }
        });
    }
    done.then(cx, then);
}

/// Runs `then` once each of `loops` has dispatched the datagrams that are in its socket now.
pub(super) fn after_input_of(
    cx: &mut Context,
    shard: &Shard,
    loops: impl IntoIterator<Item = LoopIndex>,
    then: impl FnOnce(&mut Context) + 'static,
) {
    let read_socket = |cx: &mut Context, shard: &Shard, busy: Busy| {
        if shard.endpoint.socket.is_receiving() {
            shard.after_all_input(cx, |_| drop(busy));
        }
    };
    on_shards(cx, shard, loops, read_socket, then);
}
