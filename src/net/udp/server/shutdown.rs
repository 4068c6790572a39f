//! One loop's part in the orderly shutdown of a server.
//!
//! 1. Each shard delivers or forwards the datagrams that have arrived, and stops receiving.
//! 2. It waits until every shard has done so, and the sessions' work has finished. A datagram or a session
//!    that is on its way between loops counts as such work.
//! 3. It closes its sessions, and sends what they have queued.

use std::rc::Rc;
use std::time::Duration;

use super::id::ServerId;
use super::shard::Shard;
use super::stop::{stop_receiving, stop_shard};
use crate::Context;
use crate::event_loop::layer::{Hold, Requester};
use crate::net::sessions::Done;

/// The longest that a shutdown waits for the callbacks of its sessions' work.
const WORK_TIMEOUT: Duration = Duration::from_secs(30);

/// Begins the shutdown on this loop. `all_received` comes true when the second stage is over.
pub(super) fn shut_down_shard(cx: &mut Context, server: ServerId, all_received: Done) {
    let Some(shard) = Shard::find(cx, server) else { return };
    shard.after_all_input(cx, move |cx| wait_for_other_shards(cx, server, &all_received));
}

fn wait_for_other_shards(cx: &mut Context, server: ServerId, all_received: &Done) {
    let Some(shard) = Shard::find(cx, server) else { return };
    stop_receiving(cx, &shard);
    let time_limit = cx.timer().timeout_after(WORK_TIMEOUT, move |cx| stop_shard(cx, server));
    all_received.then(cx, move |cx| {
        cx.cancel(time_limit);
        stop_shard(cx, server);
    });
}

/// The requester of the work that the server's sessions start. Until the work's completion callback has
/// run, it holds a shutdown in the second stage.
pub(super) fn requester_for(server: ServerId) -> Requester {
    fn take_hold(cx: &mut Context, server: u64) -> Option<Hold> {
        let receiving = Shard::find(cx, ServerId(server))?.receiving.borrow().clone()?;
        Some(Rc::new(receiving))
    }
    Requester { id: server.0, take_hold }
}
