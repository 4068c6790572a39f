//! Giving the sessions' claims to the system, a round at a time. This runs on the server's first loop.
//!
//! 1. Every shard closes its gate for the peers that are about to change sockets.
//! 2. Another thread gives the system the new table, since that can take milliseconds.
//! 3. After a pause, every shard reads its socket, so that none has a datagram from before the change.
//! 4. Every shard opens its gate.
//!
//! Rounds do not overlap, so a peer's datagrams are never spread over more than two sockets.
//!
//! A round has up to 128 changes. The table is a classic BPF program, which the kernel compiles whole each
//! time. It must fit in 4,096 instructions and in `net.core.optmem_max`.

use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::id::ServerId;
use super::other_shards::{after_input_of, on_shards};
use super::shard::Shard;
use super::steering::{Change, Request};
use crate::{BlockingPool, Context, Precision};

/// The pause in a round outlasts any datagram that the system had in hand at the change. It grows with the
/// table, as the work of changing it does, so that steering takes only a few percent of a core.
const MIN_PAUSE: Duration = Duration::from_millis(5);
const PAUSE_FOR_EACH_PEER: Duration = Duration::from_micros(20);
const PAUSE_PRECISION: Precision = Precision::Within(Duration::from_millis(1));

/// A server has one job here at a time.
static STEERING_THREAD: LazyLock<BlockingPool> =
    LazyLock::new(|| BlockingPool::with_limits(1, usize::MAX));

pub(super) fn handle_request(cx: &mut Context, server: ServerId, request: Request) {
    let Some(shard) = Shard::find(cx, server) else { return };
    shard.claims.borrow_mut().handle(request);
    begin_round_if_needed(cx, &shard);
}

pub(super) fn begin_round_if_needed(cx: &mut Context, shard: &Shard) {
    let server = shard.server;
    let mut claims = shard.claims.borrow_mut();
    if claims.has_changes() && !claims.is_in_round {
        claims.is_in_round = true;
        // Other requests of this batch can join the round.
        cx.defer(move |cx| begin_round(cx, server));
    }
}

/// Takes the next round's changes, one a step, if there are any.
fn begin_round(cx: &mut Context, server: ServerId) {
    let Some(shard) = Shard::find(cx, server) else { return };
    if has_ended(&shard) || !shard.claims.borrow().has_changes() {
        shard.claims.borrow_mut().is_in_round = false;
        return;
    }
    let mut changes = Vec::new();
    cx.run_in_steps(move |cx| {
        if shard.claims.borrow_mut().take_change(&mut changes).is_continue() {
            return ControlFlow::Continue(());
        }
        if changes.is_empty() {
            // The sweep has reached its end, and the changes are behind it.
            begin_round(cx, server);
        } else {
            close_gates(cx, &shard, changes[..].into());
        }
        ControlFlow::Break(())
    });
}

fn close_gates(cx: &mut Context, shard: &Shard, changes: Arc<[Change]>) {
    let server = shard.server;
    let for_gates = Arc::clone(&changes);
    on_shards(
        cx,
        shard,
        shard.endpoint.directory.every_loop(),
        move |_, shard, _| shard.gate.close(for_gates, shard.index),
        move |cx| change_table(cx, server, changes),
    );
}

fn change_table(cx: &mut Context, server: ServerId, changes: Arc<[Change]>) {
    let Some(shard) = Shard::find(cx, server) else { return };
    if has_ended(&shard) {
        open_gates(cx, server);
        return;
    }
    let table = Arc::clone(shard.claims.borrow().table());
    let socket = Arc::clone(shard.endpoint.socket.platform_socket());
    let busy = shard.busy.clone();
    let steer = move || {
        let result = socket.steer(&table);
        // The server is not done while its port is open.
        drop(socket);
        drop(busy);
        result
    };
    STEERING_THREAD.run(cx, steer, move |cx, result| {
        pause(cx, server, &changes, result.and_then(|result| result));
    });
}

fn pause(cx: &mut Context, server: ServerId, changes: &[Change], result: io::Result<()>) {
    let Some(shard) = Shard::find(cx, server) else { return };
    let directory = &shard.endpoint.directory;
    let mut claims = shard.claims.borrow_mut();
    let peers = claims.table().len();
    match result {
        Ok(()) => directory.counters.steered.set(peers),
        Err(error) => {
            let can_go_on = error.kind() == ErrorKind::OutOfMemory && claims.shrink(changes);
            if !can_go_on {
                tracing::debug!(%error, "a UDP server does without steering");
                directory.end_steering();
            }
        }
    }
    let pause = MIN_PAUSE + PAUSE_FOR_EACH_PEER * peers as u32;
    cx.timer().precision(PAUSE_PRECISION).after(pause, move |cx| {
        if let Some(shard) = Shard::find(cx, server) {
            after_input_of(cx, &shard, shard.endpoint.directory.every_loop(), move |cx| {
                open_gates(cx, server)
            });
        }
    });
}

fn open_gates(cx: &mut Context, server: ServerId) {
    let Some(shard) = Shard::find(cx, server) else { return };
    on_shards(
        cx,
        &shard,
        shard.endpoint.directory.every_loop(),
        |_, shard, busy| shard.gate.open(busy),
        move |cx| begin_round(cx, server),
    );
}

fn has_ended(shard: &Shard) -> bool {
    shard.endpoint.directory.steering.as_ref().is_none_or(|steering| steering.has_ended())
}
