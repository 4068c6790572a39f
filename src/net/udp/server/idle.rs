//! Closing the session of a peer that has gone silent.
//!
//! A datagram does not move the session's timeout, but only notes the time. When the timeout fires, it
//! sets itself again if the peer has been heard since.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::endpoint::Endpoint;
use super::id::PeerId;
use super::mailbox::Mail;
use super::other_shards::after_input_of;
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
    if let Some(earlier) = peer.idle_timeout.replace(Some(timeout)) {
        cx.cancel_timeout(earlier);
    }
}

fn on_timeout(cx: &mut Context, id: PeerId, last_heard: Instant) {
    let Some((shard, entry)) = Shard::find_session(cx, id) else { return };
    if entry.state.last_heard.get() == last_heard {
        let then = move |cx: &mut Context| close_if_still_silent(cx, id, last_heard);
        after_waiting_datagrams(cx, &shard, &entry.state, then);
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

/// Runs `f` on the session's loop, once whatever the peer has sent so far has been delivered. After a stall,
/// that may be behind thousands of other datagrams, and in another loop's socket.
fn after_waiting_datagrams(
    cx: &mut Context,
    shard: &Shard,
    peer: &PeerState,
    f: impl FnOnce(&mut Context) + Send + 'static,
) {
    let mailbox = Arc::clone(&peer.mailbox);
    let after_mail = move |cx: &mut Context| {
        if mailbox.is_clear() {
            f(cx);
        } else {
            // A session that has closed needs no timeout.
            _ = mailbox.push(Mail::Internal(Box::new(f)));
        }
    };
    let received_by = peer.received_by.get();
    if received_by == shard.index && shard.extra_sockets.is_empty() {
        shard.endpoint.socket.after_known_input(cx, after_mail);
        return;
    }
    // The peer may have been steered here since it was last heard, so this loop's socket counts too.
    after_input_of(cx, shard, [received_by, shard.index], after_mail);
}
