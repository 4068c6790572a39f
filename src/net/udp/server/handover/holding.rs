//! Reading a shard's sockets without delivering, and delivering what was read once that is allowed.

use std::mem;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use super::ask;
use crate::Context;
use crate::collections::Deque;
use crate::net::udp::server::directory::Directory;
use crate::net::udp::server::id::LoopIndex;
use crate::net::udp::server::parcel::Parcel;
use crate::net::udp::server::shard::Shard;
use crate::net::udp::server::start::start_receiving;

/// Holds the datagrams that are read from now on. Drops `done` once all earlier ones have been dispatched.
pub(super) fn hold(cx: &mut Context, shard: Rc<Shard>, done: Sender<()>) {
    for socket in shard.receiving_sockets().filter(|socket| socket.is_receiving()) {
        let holder = Rc::clone(&shard);
        // If this fails, the datagrams wait in the socket instead.
        _ = socket.receive(cx, move |_, _, datagram| match holder.parcel(datagram, holder.index) {
            Some(parcel) => holder.held.borrow_mut().push_back(parcel),
            None => holder.count_refused(),
        });
        let done = done.clone();
        socket.after_known_input(cx, |_| drop(done));
    }
}

/// Stops reading, and answers with all that the shard has held.
pub(super) fn stop_reading(
    cx: &mut Context,
    shard: Rc<Shard>,
    answer: Sender<(LoopIndex, Deque<Parcel>)>,
) {
    for socket in shard.receiving_sockets() {
        socket.pause_receiving(cx);
    }
    let holder = Rc::clone(&shard);
    shard.after_all_input(cx, move |_| {
        _ = answer.send((holder.index, mem::take(&mut *holder.held.borrow_mut())));
    });
}

/// Has each of these loops dispatch its datagrams, and then read its sockets as usual.
///
/// If the old process had fewer loops, one loop may have the datagrams from another's socket. So none reads
/// until all have dispatched.
pub(super) fn deliver_and_read(directory: &Arc<Directory>, held: Vec<(LoopIndex, Deque<Parcel>)>) {
    let loops: Vec<_> = held.iter().map(|&(index, _)| index).collect();
    let ask_to_deliver = |(index, parcels)| {
        ask(directory, index, move |cx, shard, done| deliver(cx, shard, parcels, done))
    };
    for delivered in held.into_iter().map(ask_to_deliver).collect::<Vec<_>>() {
        _ = delivered.recv();
    }
    for reading in loops.into_iter().map(|index| ask(directory, index, read)).collect::<Vec<_>>() {
        _ = reading.recv();
    }
}

/// Dispatches `parcels`, one in each step.
fn deliver(cx: &mut Context, shard: Rc<Shard>, mut parcels: Deque<Parcel>, done: Sender<()>) {
    cx.run_in_steps(move |cx| {
        let Some(parcel) = parcels.pop_front() else {
            _ = done.send(());
            return ControlFlow::Break(());
        };
        cx.contain(|cx| shard.handle_datagram(cx, parcel.datagram()));
        ControlFlow::Continue(())
    });
}

fn read(cx: &mut Context, shard: Rc<Shard>, done: Sender<()>) {
    let is_shutting_down = shard.receiving.borrow().is_none();
    if !is_shutting_down && let Err(error) = start_receiving(cx, shard.server) {
        tracing::error!(%error, "a loop cannot watch its UDP server's socket");
    }
    _ = done.send(());
}
