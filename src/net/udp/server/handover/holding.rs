//! Reading a shard's sockets without delivering, and delivering what was read once that is allowed.

use std::mem;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::mpsc::Sender;

use crate::Context;
use crate::collections::Deque;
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

/// Dispatches `parcels`, one in each step, and then reads the sockets as usual.
pub(super) fn deliver_and_read(
    cx: &mut Context,
    shard: Rc<Shard>,
    mut parcels: Deque<Parcel>,
    done: Sender<()>,
) {
    cx.run_in_steps(move |cx| {
        if let Some(parcel) = parcels.pop_front() {
            cx.contain(|cx| shard.handle_datagram(cx, parcel.datagram()));
            return ControlFlow::Continue(());
        }
        let is_shutting_down = shard.receiving.borrow().is_none();
        if !is_shutting_down && let Err(error) = start_receiving(cx, shard.server) {
            tracing::error!(%error, "a loop cannot watch its UDP server's socket");
        }
        _ = done.send(());
        ControlFlow::Break(())
    });
}
