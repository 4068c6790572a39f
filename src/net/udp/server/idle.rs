//! Closing the session of a peer that has gone silent.
//!
//! A datagram does not move the session's timeout, but only notes the time. When the timeout fires, it
//! sets itself again if the peer has been heard since.

use std::time::{Duration, Instant};

use super::endpoint::Endpoint;
use super::id::PeerId;
use super::peer_state::PeerState;
use super::shard::{Shard, begin_close};
use crate::net::CloseReason;
use crate::{Context, Precision};

/// Lets the timeouts of many sessions share a wake-up.
const TIMEOUT_PRECISION: Precision = Precision::Within(Duration::from_millis(2));

/// Sets a session's timeout, counted from when its peer was last heard.
pub(super) fn set_idle_timeout(cx: &mut Context, endpoint: &Endpoint, peer: &PeerState) {
    let id = peer.id;
    let last_heard = peer.last_heard.get();
    let Some(due) = last_heard.checked_add(endpoint.directory.idle_timeout) else { return };
    let timeout = cx.set_timeout(due, TIMEOUT_PRECISION, move |cx| on_timeout(cx, id, last_heard));
    peer.idle_timeout.set(Some(timeout));
}

fn on_timeout(cx: &mut Context, id: PeerId, last_heard: Instant) {
    let Some((shard, entry)) = Shard::find_session(cx, id) else { return };
    if entry.state.last_heard.get() == last_heard {
        let then = move |cx: &mut Context| close_if_still_silent(cx, id, last_heard);
        after_waiting_datagrams(cx, &shard.endpoint, &entry.state, then);
    } else {
        set_idle_timeout(cx, &shard.endpoint, &entry.state);
    }
}

fn close_if_still_silent(cx: &mut Context, id: PeerId, last_heard: Instant) {
    let Some((shard, entry)) = Shard::find_session(cx, id) else { return };
    if entry.state.last_heard.get() == last_heard {
        begin_close(cx, &entry.state, CloseReason::IdleTimeout);
    } else {
        set_idle_timeout(cx, &shard.endpoint, &entry.state);
    }
}

/// Runs `f` once whatever the peer has sent so far has been delivered. After a stall, that may be
/// behind thousands of other datagrams, and in another loop's socket.
fn after_waiting_datagrams(
    cx: &mut Context,
    endpoint: &Endpoint,
    peer: &PeerState,
    f: impl FnOnce(&mut Context) + 'static,
) {
    let forwarded_by = peer.forwarded_by.borrow().clone();
    let Some(receiving_loop) = forwarded_by else {
        endpoint.socket.after_known_input(cx, f);
        return;
    };
    // Dropping the reply posts `f` to this loop, behind the datagrams that have been forwarded by then.
    // So `f` runs even if the other loop, or its shard, has gone.
    let reply = cx.on_reply::<()>(|cx, _| f(cx));
    let server = peer.id.server;
    _ = receiving_loop.post(move |cx| {
        // A timeout runs only once its loop has caught up with its I/O, and so knows of the socket's input.
        cx.set_timeout(cx.now(), Precision::Standard, move |cx| {
            if let Some(shard) = Shard::find(cx, server) {
                shard.endpoint.socket.after_known_input(cx, |_| drop(reply));
            }
        });
    });
}
